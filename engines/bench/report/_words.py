"""Numbers, names and rows as people say them. All but a chart's signs are ASCII, for any pipe."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ..._common.results import IMPORTED, Result, engine_kind
from ..pairing import Ratio

_OPERATIONS = {
    "sign": "signing",
    "verify": "verifying",
    "exchange": "key agreement",
    "encrypt": "encryption",
    "decrypt": "decryption",
    "digest": "hashing",
    "handshake": "handshakes",
    "keygen": "key generation",
    "encaps": "encapsulation",
    "decaps": "decapsulation",
}
_ALGORITHMS = (
    (r"(RSA|DSA|FFDH|SHA)(\d+)", r"\1-\2"),
    (r"(ECDSA|ECDH)([PKB])(\d+)", r"\1 \2-\3"),
    (r"ECDH(X\d+)", r"\1"),
    (r"SECP(\d+)K1", r"secp\1k1"),
    (r"ED(\d+)", r"Ed\1"),
)


class Caveat(NamedTuple):
    """A reason not to take a rate at face value: in a chart, in a finding, and in a table."""

    sign: str
    brief: str
    note: str


_HOST_LIMITED = Caveat(
    "\N{DAGGER}",
    "the host's limit, not the device's",
    "the host could not keep up with the simulated device, so this is not its rate",
)
_MAYBE_CPU_TIME = Caveat(
    "\N{DOUBLE DAGGER}", "perhaps over CPU time", "as printed, which may be over CPU time"
)
_EXTRAPOLATED = Caveat(
    "*", "extrapolated", "extrapolated: no measurement supports the model for this"
)
_ON_HOST = Caveat("\N{SECTION SIGN}", "served by software", "served by software, on the host")


def caveats(row: Result) -> list[Caveat]:
    by_software = [*(row.served_by or ())] == ["software"] and not row.fallback_reason
    applies = {
        _HOST_LIMITED: row.kept_up is False,
        _MAYBE_CPU_TIME: row.clock == IMPORTED and row.source_clock is None,
        _EXTRAPOLATED: row.extrapolated,
        _ON_HOST: by_software and engine_kind(row.engine) != "software",
    }
    return [caveat for caveat in applies if applies[caveat]]


def algorithm(name: str) -> str:
    for pattern, spelling in _ALGORITHMS:
        if match := re.fullmatch(pattern, name.upper()):
            return match.expand(spelling)
    return name.upper()


def operation(name: str) -> str:
    return _OPERATIONS.get(name, name)


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def rate(ops_per_second: float, size: int | None = None) -> str:
    return f"{number(ops_per_second * size / 1e6)} MB/s" if size else f"{number(ops_per_second)}/s"


def figure(row: Result, in_bytes: bool = True) -> str:
    """Give the rate with its caveats, since a finding gets quoted without the others."""
    text = rate(row.rate, row.bytes if in_bytes else None) if row.rate else row.status
    return text + "".join(f" ({each.brief})" for each in caveats(row))


def factor(value: float) -> str:
    return f"{value:.2f}" if 0.1 <= value < 10 else number(value)


def interval(ratio: Ratio) -> str:
    """Give a ratio's 95% interval. There is none if neither rate was measured repeatedly."""
    return f"{factor(ratio.low)}-{factor(ratio.high)}" if ratio.low < ratio.high else ""


def times(ratio: Ratio) -> str:
    within = interval(ratio) and f" (95% interval {interval(ratio)})"
    return f"{factor(ratio.value)} times the rate{within}"


def duration(seconds: float) -> str:
    seconds = round(seconds, 10)
    for unit, scale in (("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g}{unit}"
    return f"{number(seconds)}s"


def size(count: int) -> str:
    for unit, scale in (("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= scale and count % scale == 0:
            return f"{count // scale} {unit}"
    return f"{count:,} B"


def count(value: int, noun: str) -> str:
    return f"{value:,} {noun}{'' if value == 1 else 's'}"


def listed(items: Iterable[str], most: int = 6) -> str:
    names = list(dict.fromkeys(items))
    if len(names) > most + 1:
        names[most:] = [f"{len(names) - most} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def load(row: Result) -> str:
    return f"batches of {row.batch:,}" if row.batch else count(row.callers, "caller")


def cause(row: Result) -> str:
    """Say why a row has no rate, without the operation and the engine, which it shows already."""
    reason = row.reason or row.status
    return reason.partition(f" on {row.engine}: ")[2] or reason


def servers(row: Result) -> str:
    shares = row.served_by or {"another engine": 1}
    parts = (f"{name} {n:.{0 if 0.01 <= n <= 0.99 else 2}%}" for name, n in shares.items())
    return listed(parts if len(shares) > 1 else shares)


def fell_back(row: Result) -> str:
    if len(row.served_by or ()) > 1:
        return f"fell back in part (served by {servers(row)})"
    return f"fell back to {servers(row)}"
