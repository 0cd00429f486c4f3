"""Finding what `openssl speed` printed, from 0.9.7 to 4.0, in any text.

A paste may wrap its lines or run them together, so the patterns take a line end for a space.
"""

import math
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from . import _speed_names as names

_SIGNATURE = ("sign", "verify", "encrypt", "decrypt")
_KEM = ("keygen", "encaps", "decaps")
_USUAL_SIZES = (16, 64, 256, 1024, 8192, 16384)

_INFINITE = r"(?:[+-]?(?i:inf(?:inity)?|nan)|1\.#\w+)"
_DECIMAL = rf"(?:\d{{1,15}}(?:,\d{{3}}){{0,4}}\.\d{{1,9}}|{_INFINITE})"
_FIGURES = rf"(?P<times>(?:\s{_DECIMAL}s){{1,4}})(?P<rates>(?:\s{_DECIMAL}(?![\w.,])){{1,4}})"
_NAME = r"(?P<name>[A-Za-z][\w/()-]{1,40}(?:\s(?:cbc|ige|ede3|ecb))?)"
_BITS, _OPS, _ALARM = r"(?P<bits>\d{1,6})", r"(?P<ops>\d{1,15})", r"(?P<alarm>\d{1,6})"
_SIZE, _TOOK = r"(?P<size>\d{1,10})", r"(?P<took>\d{1,9}\.\d{1,9})"
_OUTCOME = rf"{_OPS} (?:(?!Doing)[^:]){{1,60}}? in {_TOOK}s"
_CAPTION = re.compile(r"(?i)(?!.*\b(?:pin|pass\w*|secret)\b)\W*(\w.*?) ?:")
_ROW_LIKE = re.compile(r"\d[.,]\d\dk\b|\d[.,]\d{4,6}s\b|\b\d+ bits?(?: \w+ \(\S+\))? \d|\+F\d*:")


class Timed(NamedTuple):
    algorithm: str
    operation: str
    bytes: int | None = None


class Count(NamedTuple):
    """A progress line: so many operations before an alarm, and the time that they were given."""

    timed: Timed
    curve_bits: int | None
    """Set where only the curve's size is known, so that `timed` is a guess."""
    ops: int
    alarm_seconds: int | None
    divided_by: float


class Printed(NamedTuple):
    """A figure in a table."""

    rate: float
    curve_bits: int | None = None
    note: str | None = None


@dataclass
class Transcript:
    """One run of the command."""

    caption: str = ""
    command: str = ""
    ambiguous: bool = False
    """Whether several commands stand above the output, so that none of them describes it."""
    version: str = ""
    engine: str = ""
    elapsed: bool = False
    children: int = 0
    """The processes that -multi forked. Their progress lines cannot be told apart."""
    child_algorithms: list[str] = field(default_factory=list)
    sizes: Sequence[int] = ()
    counts: list[Count] = field(default_factory=list)
    table: dict[Timed, Printed] = field(default_factory=dict)

    def option(self, name: str, value: str = r"[1-9]\d{0,9}") -> str:
        """Return the value of an option in the command, or an empty string."""
        found = re.search(rf" -(?:{name})[ =]({value})\b", self.command)
        return found[1] if found else ""


Handler = Callable[["Scanner", re.Match[str]], None]
_HANDLERS: list[tuple[str, Handler]] = []


def _on(*patterns: str) -> Callable[[Handler], Handler]:
    """Register a method for its patterns, earlier ones first. A space is any white space."""

    def register(handler: Handler) -> Handler:
        _HANDLERS.extend((pattern.replace(" ", r"\s"), handler) for pattern in patterns)
        return handler

    return register


class Scanner:
    def __init__(self, text: str) -> None:
        self.transcripts = [Transcript()]
        self.unread: list[str] = []
        """Rows that were cut short or altered."""
        self._operations: Sequence[str] = _KEM
        text, position = re.sub(r"\n\n+", "\n", text), 0
        # One search finds any pattern, by a numbered group. The pattern itself then takes it apart.
        unnamed = (re.sub(r"\(\?P<[a-z]+>", "(?:", pattern) for pattern, _ in _HANDLERS)
        anything = "|".join(f"(?P<_{number}>{pattern})" for number, pattern in enumerate(unnamed))
        for found in re.finditer(rf"(?<![\w-])(?:{anything})", text):
            pattern, handle = _HANDLERS[int(str(found.lastgroup)[1:])]
            gap = text[position : found.start()]
            # Before a command on its line are a prompt, and variables that may be secret.
            gap = gap.rpartition("\n")[0] if handle is Scanner.command else gap
            self._between(gap if position else f"\n{gap}")
            if match := re.compile(pattern).match(text, found.start()):
                handle(self, match)
            position = found.end()
        self._between(text[position:])

    @property
    def _run(self) -> Transcript:
        return self.transcripts[-1]

    def _begin(self) -> Transcript:
        self.transcripts.append(Transcript())
        return self._run

    def _preamble(self) -> Transcript:
        """Return the run for something that is printed before the tables."""
        return self._begin() if self._run.table else self._run

    def _between(self, text: str) -> None:
        """Look in the text between two matches for damaged rows, and for the next run's caption."""
        lines = text.split("\n")
        self.unread += [line.strip()[:100] for line in lines if _ROW_LIKE.search(line)]
        # The first line is the rest of a row, where a remark would be about that row.
        captions = [found[1] for line in lines[1:] if (found := _CAPTION.fullmatch(line[:200]))]
        if captions and (self._run.table or self._run == Transcript(caption=self._run.caption)):
            self._preamble().caption = textwrap.shorten(captions[-1], 60, placeholder="...")

    @_on(
        r"openssl(?:\.exe)? speed(?=\n|\x20(?:\S*\d|[rd]sa|ec|aes)|.{0,80}\x20-\w)"  # not prose
        r"(?:\x20(?!Doing|You|Forked|without|not?\b)[\w=.+-]+)*"
    )
    def command(self, match: re.Match[str]) -> None:
        run = self._begin() if self._run.table or self._run.counts else self._run
        run.ambiguous |= run.command not in ("", match[0])
        run.command = "" if run.ambiguous else match[0]

    @_on(
        r"(?:(?P<product>OpenSSL|LibreSSL)|version:) (?P<number>\d\.\d\.\d[\w.-]{0,20})"
        r"(?: (?:\d\d? \w{3}|\w{3} \d\d?) \d{4})?"
    )
    def version(self, match: re.Match[str]) -> None:
        self._preamble().version = f"{(match['product'] or 'openssl').lower()} {match['number']}"

    @_on(r'[Ee]ngine "(?P<name>[\w.-]{1,40})" set\.?')
    def engine(self, match: re.Match[str]) -> None:
        self._preamble().engine = match["name"]

    @_on(r"You have chosen to measure elapsed time|timing function used: (?:ftime|gettimeofday)")
    def elapsed(self, match: re.Match[str]) -> None:
        self._preamble().elapsed = True

    @_on(
        r"(?:Forked child|Got: \+\S{1,300}(?: \S{1,300})?? from) (?P<number>\d{1,6})",
        r"Got: \+\S{1,300}|\+DTP?:[\w:()/\x20-]{1,60}(?= \+DT)",
    )
    def child(self, match: re.Match[str]) -> None:
        run = self._preamble()
        run.elapsed = True  # -multi implies -elapsed
        run.children = max(run.children, int(match.groupdict().get("number", 0)) + 1)
        if sizes := re.search(r"\+H((?::\d{1,10})+)", match[0]):
            run.sizes = _integers(sizes[1])
        run.child_algorithms += re.findall(r"\+F:\d+:([^:]+)", match[0])

    @_on(r"type(?: \d{1,10} bytes){1,12}|\+H(?::\d{1,10}){1,12}")
    def sizes(self, match: re.Match[str]) -> None:
        if any(timed.bytes for timed in self._run.table):
            self._begin()
        self._run.sizes = _integers(match[0])

    @_on(r"keygens/s (?:encaps|sign)/s")
    def columns(self, match: re.Match[str]) -> None:
        self._operations = _KEM if "encaps" in match[0] else ("keygen", "sign", "verify")

    @_on(
        rf"Doing {_NAME}(?: ops)? (?:for {_ALARM}s|\d+ times) on {_SIZE} size blocks: {_OUTCOME}",
        rf"\+DT:{_NAME}:{_ALARM}:{_SIZE} \+R:{_OPS}:[^:]{{1,50}}:{_TOOK}",
    )
    def bulk_count(self, match: re.Match[str]) -> None:
        self._count(Timed(*names.bulk(match["name"]), int(match["size"])), None, match)

    @_on(
        rf"Doing (?P<words>[^:]{{1,50}}?) for {_ALARM}s: {_OUTCOME}",
        rf"\+DTP:(?P<words>[^+]{{1,50}}):{_ALARM} \+R\d+:{_OPS}(?::[\w-]{{1,40}}){{1,2}}:{_TOOK}",
    )
    def key_count(self, match: re.Match[str]) -> None:
        words = re.findall(r"[\w-]+", match["words"].lower().replace("'s", ""))
        words = [{"signs": "sign"}.get(word, word) for word in words if word != "ops"]
        named = [word for word in words if word in _SIGNATURE + _KEM]
        usual = "sign" if "private" in words else "verify" if "public" in words else "exchange"
        operation = named[0] if named else usual
        rest = [word for word in words if word not in (*named, "private", "public", "bit", "bits")]
        if len(rest) == 1:  # a key encapsulation or signature scheme, from 3.2
            self._count(Timed(rest[0], operation), None, match, repeatable=True)
        elif len(rest) == 2 and rest[0].isdecimal():
            bits, family = int(rest[0]), rest[1]
            if family in ("rsa", "dsa", "ffdh"):
                self._count(Timed(f"{family}{bits}", operation), None, match)
            elif family in ("ecdsa", "ecdh"):
                curve = names.curve_at(None, bits, operation)
                timed = Timed(names.on_curve(curve, operation), operation)
                self._count(timed, bits, match, repeatable=True)
            else:
                self._count(Timed(names.on_curve(family, operation), operation), None, match)

    def _count(
        self, timed: Timed, bits: int | None, match: re.Match[str], repeatable: bool = False
    ) -> None:
        run = self._preamble()
        if match[0].startswith("+"):
            repeatable = True  # With -mr, each child of -multi prints the same lines.
        elif run.option("multi") and not run.children:
            run.command = ""  # -multi prints no such line, so this output is not that command's
        if not repeatable and any(each.timed == timed for each in run.counts):
            run = self._begin()
        alarm = int(match["alarm"] or 0) or None
        run.counts.append(Count(timed, bits, int(match["ops"]), alarm, float(match["took"])))

    @_on(
        rf"(?P<family>(?i:[rd]sa)) {_BITS} bits{_FIGURES}",
        rf"{_BITS} bits? (?:(?P<family>ffdh)|\w{{2,5}} \((?P<curve>[\w-]{{1,30}})\)){_FIGURES}",
        rf"(?P<scheme>[A-Za-z][\w-]{{2,40}})(?=(?: {_DECIMAL}s){{3}} ){_FIGURES}",
    )
    def key_row(self, match: re.Match[str]) -> None:
        row = match.groupdict()
        rates, times = _decimals(row["rates"]), _decimals(row["times"].replace("s", ""))
        if len(rates) != len(times):
            self.damaged(match)
            return
        # A rate has one decimal place, so for a very slow operation the time says more.
        rates = [1 / t if 4 < t < math.inf else r for r, t in zip(rates, times, strict=True)]
        if scheme := row.get("scheme"):
            # Its RSA and DSA rows repeat what the classic table has, which takes precedence.
            for operation, rate in zip(self._operations, rates, strict=False):
                self._run.table.setdefault(Timed(scheme.lower(), operation), Printed(rate))
        else:
            self._key_rates(row.get("family") or "", int(row["bits"]), row.get("curve"), rates)

    @_on(
        rf"\+F(?P<table>[2-8]):(?P<index>\d{{1,3}}):{_BITS}(?::(?P<curve>[A-Z]\w{{1,20}}))?"
        rf"(?P<values>(?::{_DECIMAL}){{2,4}})(?![\w:])"
    )
    def machine_key_row(self, match: re.Match[str]) -> None:
        table, bits, values = int(match["table"]), int(match["bits"]), _decimals(match["values"])
        # Up to 1.1.0 these are seconds for one operation, and no verification takes a second.
        in_seconds, note = 0 < values[1] < 1, None
        if table == 5 or (table > 6 and not match["curve"]):  # a rate and a time, in either order
            rates = [max(values)]
        elif in_seconds:
            rates = [1 / each if each else math.inf for each in values]
            if min(values) < 1e-4:
                note = "-mr printed its time to two digits or fewer, so the rate is rough"
        else:
            rates = values
        family = {2: "rsa", 3: "dsa", 4: "", 5: ""}.get(table, "ffdh")
        operation = "exchange" if len(rates) == 1 else "sign"
        curve = None if family else names.curve_at(int(match["index"]), bits, operation)
        self._key_rates(family, bits, match["curve"] or curve, rates, note)

    def _key_rates(
        self, family: str, bits: int, curve: str | None, rates: list[float], note: str | None = None
    ) -> None:
        operations = ("exchange",) if len(rates) == 1 else _SIGNATURE
        name = names.on_curve(curve, operations[0]) if curve else f"{family.lower()}{bits}"
        figures = (Printed(rate, bits if curve else None, note) for rate in rates)
        self._add(zip((Timed(name, each) for each in operations), figures, strict=False))

    @_on(
        rf"\+F:\d+:{_NAME}(?P<values>(?::{_DECIMAL}){{1,12}})(?![\w:])",
        rf"{_NAME}(?P<values>(?: {_DECIMAL}k?(?![\w.,])){{1,12}})",
    )
    def bulk_row(self, match: re.Match[str]) -> None:
        cells = match["values"].replace(":", " ").split()
        run, note = self._run, None
        algorithm, operation = names.bulk(_true_name(match["name"], run))
        counted = [each.timed.bytes for each in run.counts if each.timed.algorithm == algorithm]
        sizes = run.sizes or counted or _integers(run.option("bytes"))
        if not sizes and len(cells) in (5, 6):
            sizes = _USUAL_SIZES[: len(cells)]
            note = "the table's heading is missing, so its usual sizes are assumed"
        in_thousands = [cell.endswith("k") for cell in cells]
        machine = match[0].startswith("+")
        if not (any(in_thousands) or machine or len(cells) == len(run.sizes) > 1):
            return  # This is only a word and a number in the prose.
        # Only a rate under 10,000 bytes goes without its k, and never after one of 100 times that.
        lost_k = not machine and re.search(r"\d{5}\.\d+$|\d{4}\.\d+k \d+\.\d+$", " ".join(cells))
        if len(cells) != len(sizes) or not all(sizes) or lost_k:
            self.damaged(match)
            return
        values = _decimals(" ".join(cell.removesuffix("k") for cell in cells))
        self._add(
            (Timed(algorithm, operation, size), Printed(value * 1000**kilo / size, note=note))
            for size, value, kilo in zip(sizes, values, in_thousands, strict=True)
            if size
        )

    def _add(self, row: Iterable[tuple[Timed, Printed]]) -> None:
        earlier, figures = self._run, dict(row)
        if figures.keys() & earlier.table.keys():
            self._begin()
        # Rows of several runs are often pasted under one heading.
        self._run.table |= figures
        self._run.sizes = self._run.sizes or earlier.sizes

    @_on(r"\+F(?:8|9|10):\d{1,3}:\d+\.\S{0,80}")
    def unnamed_row(self, match: re.Match[str]) -> None:
        """-mr does not name the schemes in its table, so only their progress lines can be used."""
        if not self._run.counts:
            self.damaged(match)

    def damaged(self, match: re.Match[str]) -> None:
        self.unread.append(" ".join(match[0].split()))


def _true_name(name: str, run: Transcript) -> str:
    """Resolve the placeholder that -multi prints for what only its children set up."""
    if name not in ("evp", "hmac", "cmac"):
        return name
    seen = {timed.algorithm for timed in run.table}
    unseen = [each for each in run.child_algorithms if names.bulk(each)[0] not in seen]
    asked = re.findall(r"-evp[ =](\S+)", run.command) if name == "evp" else []
    return [*unseen, *asked, name if name == "evp" else f"{name}(unknown)"][0]


def _integers(text: str) -> list[int]:
    return [int(each) for each in re.findall(r"\d+", text)]


def _decimals(text: str) -> list[float]:
    cells = text.replace(",", "").replace(":", " ").split()
    return [float(cell) if re.fullmatch(r"[\d.]+", cell) else math.inf for cell in cells]
