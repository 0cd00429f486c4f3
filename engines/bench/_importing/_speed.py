"""Rows from the output of `openssl speed`, over elapsed time wherever its counts allow."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

from .._catalogue import INIT_ONCE
from .._results import IMPORTED, WALL, Finding, Result, Source
from ._speed_scanner import Count, Printed, Scanner, Timed, Transcript
from ._text import Unreadable, printable, unfold, unpaste

_MOST_CHARACTERS = 2_000_000
_MOST_RUNS, _MOST_FIGURES_IN_A_RUN = 500, 2000
_COUNT_LIMIT = 2**31 - 1  # at which its loop ends before the alarm
_TICK = 0.005  # times are printed to a hundredth of a second
_NOTABLE_EXCESS = 1.05
_RECOMPUTED = "recomputed over elapsed time: openssl speed had divided by CPU time"
_GCM_NOTE = "recent releases of openssl speed set GCM up again for each operation"


def read_speed(name: str, text: str) -> Source:
    """Raises `Unreadable` if the text has no figure."""
    if len(text) > _MOST_CHARACTERS:
        raise Unreadable(
            f"it is no JSON or CSV of the benchmark's, and over {_MOST_CHARACTERS:,} characters"
        )
    readings = dict.fromkeys([unpaste(text), unpaste(unfold(text))])
    scanner = max(map(Scanner, readings), key=_sense)
    largest = max(len(run.table) for run in scanner.transcripts)
    if len(scanner.transcripts) > _MOST_RUNS or largest > _MOST_FIGURES_IN_A_RUN:
        raise Unreadable(
            f"it has over {_MOST_RUNS} runs, or one of over {_MOST_FIGURES_IN_A_RUN:,} figures"
        )
    runs = [(run, list(_results(run, name))) for run in scanner.transcripts]
    results = list(_named(runs))
    unread = [printable(line) for line in scanner.unread] + [
        f"{timed.algorithm} {timed.operation} at an infinite rate"
        for run, rows in runs
        for timed, printed in run.table.items()
        if printed.rate == math.inf and not any(row.algorithm == timed.algorithm for row in rows)
    ]
    if not results and unread:
        raise Unreadable(
            f"no row of openssl speed's in it is whole and has a rate, such as {unread[0]!r}; "
            "copy all of its output, and run it with -elapsed"
        )
    if not results:
        raise Unreadable("it is neither the benchmark's JSON or CSV nor output of openssl speed")
    return Source(name, "output of openssl speed", results, list(_findings(name, results, unread)))


def _sense(scanner: Scanner) -> tuple[int, int]:
    """How much of its text a reading understood. A broken line also tends to split a run."""
    runs = [run for run in scanner.transcripts if run.table or run.counts]
    return sum(len(run.table) + len(run.counts) for run in runs) - len(scanner.unread), -len(runs)


def _results(run: Transcript, source: str) -> Iterator[Result]:
    counts = [each for each in run.counts if each.ops and run.processes == 1 and not run.mixed]
    jobs = re.search(r"-async_jobs ([1-9]\d{0,5})\b", run.command)
    figures: dict[Timed, tuple[Printed | None, Count | None]] = {}
    for timed, printed in run.table.items():
        count = next((each for each in counts if _is_behind(each, timed, printed)), None)
        if count:
            counts.remove(count)
        figures[timed] = printed, count
    for count in counts:  # their table was cut off
        figures.setdefault(count.timed, (None, count))
    for (algorithm, operation, size), (figure, count) in figures.items():
        cipher = bool(size) and operation == "encrypt"
        notes = [figure.note] if figure and figure.note and not count else []
        row = Result(
            engine="",
            algorithm=algorithm,
            operation="decrypt" if cipher and "-decrypt" in run.command else operation,
            variant=INIT_ONCE if cipher else None,
            bytes=size,
            threads=int(jobs[1]) if jobs else 1,
            processes=run.processes,
            clock=IMPORTED,
            ops=None,
            seconds=None,
            ops_per_second=figure.rate if figure else None,
            cpu_seconds=None,
            source=source,
            source_clock=WALL if run.elapsed else None,
            notes=notes + [_GCM_NOTE] * algorithm.endswith("gcm"),
        )
        row = _counted(row, count, run.elapsed) if count else row
        if 0 < (row.ops_per_second or 0) < math.inf:
            yield row


def _is_behind(count: Count, timed: Timed, printed: Printed) -> bool:
    """Whether the table's figure was made from this count. Curves of one size look alike."""
    same_size = count.curve_bits and count.curve_bits == printed.curve_bits
    if count.timed != timed and not (same_size and count.timed.operation == timed.operation):
        return False
    if printed.rate == math.inf or printed.note:
        return True
    slowest = count.ops / (count.divided_by + _TICK)
    fastest = count.ops / max(count.divided_by - _TICK, 1e-9)
    return slowest * 0.99 - 0.05 <= printed.rate <= fastest * 1.01 + 0.05


def _counted(row: Result, count: Count, elapsed: bool) -> Result:
    """The alarm that ends a count runs on the wall clock, whichever time was divided by."""
    ops, took, alarm = count.ops, count.divided_by, count.alarm_seconds
    printed = ops / took if took else None
    if alarm and ops != _COUNT_LIMIT and took < alarm / _NOTABLE_EXCESS:
        elapsed = False  # whatever the text around it says
    if not elapsed and (alarm is None or ops == _COUNT_LIMIT):
        return replace(row, ops=ops, ops_per_second=printed)
    row = replace(row, ops=ops, source_clock=WALL)
    # The last operation ends after the alarm. Much more than that is the CPU time of many threads.
    if elapsed or alarm is None or alarm <= took <= alarm * (1.25 + 2 / ops):
        return replace(row, seconds=took, ops_per_second=printed)
    notes = list(row.notes)
    if not alarm / _NOTABLE_EXCESS < took < alarm:
        notes.append(_RECOMPUTED)
    return replace(
        row,
        seconds=float(alarm),
        ops_per_second=ops / alarm,
        cpu_seconds=took,
        printed_ops_per_second=printed,
        notes=notes,
    )


def _named(runs: list[tuple[Transcript, list[Result]]]) -> Iterator[Result]:
    """Runs share a name unless the text sets them apart, or they time the same thing."""
    captioned = sum(bool(run.caption) for run, rows in runs if rows) > 1
    taken: dict[str, set[tuple[object, ...]]] = {}
    version, caption = "openssl", ""
    for run, rows in runs:
        version = run.version or version
        caption = (run.caption or caption) if captioned else ""
        if not rows:
            continue
        timed = {(row.algorithm, row.operation, row.bytes, row.callers) for row in rows}
        name = stem = _name(version, run.engine, caption)
        if timed & taken.get(name, set()):
            name = stem = _name(version, run.engine, run.caption or run.command or caption)
        number = 1
        while timed & taken.get(name, set()):
            name = f"{stem} #{(number := number + 1)}"
        taken.setdefault(name, set()).update(timed)
        yield from (replace(row, engine=name) for row in rows)


def _name(version: str, engine: str, caption: str) -> str:
    name = f"{version} with {engine}" if engine else version
    return printable(f'{name} "{caption}"' if caption else name)


def _findings(name: str, results: list[Result], unread: list[str]) -> Iterator[Finding]:
    if recomputed := [row for row in results if row.cpu_seconds is not None]:
        shown = next((row for row in recomputed if _RECOMPUTED in row.notes), recomputed[0])
        printed, rate = shown.printed_ops_per_second, shown.ops_per_second
        claim = f"{printed:,.1f}/s" if printed else "infinite rate"
        yield Finding(
            f"{name} divided by CPU time, not elapsed time, so its rates were recomputed.",
            IMPORTED,
            warning=_RECOMPUTED in shown.notes,
            evidence=f"By its own counts, the printed {claim} for {shown.algorithm} "
            f"{shown.operation} was {rate:,.1f}/s.",
        )
    if any(row.source_clock is None for row in results):
        yield Finding(
            f"{name} may have divided by CPU time, which flatters an accelerator.",
            IMPORTED,
            warning=True,
            evidence="It has rates with no counts behind them and no sign of -elapsed. "
            "Those are shown as printed.",
        )
    if unread:
        more = f", and {len(unread) - 1} more" if len(unread) > 1 else ""
        text = f"{name} has a row that could not be read and is left out: {unread[0]!r}{more}."
        yield Finding(text, IMPORTED, warning=True)
