"""Rows from the output of `openssl speed`, over elapsed time wherever its counts allow."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

import cryptoframe as cf

from ..._common.results import IMPORTED, WALL, Finding, Result, Source
from ..._common.saved_results import left_out
from ..._common.tables import printable
from .._cases import INIT_ONCE
from ._pasted_text import unfold, unpaste
from ._speed_scanner import Count, Printed, Scanner, Timed, Transcript

_MAX_CHARACTERS, _MAX_RUNS, _MAX_FIGURES = 2_000_000, 500, 2000
_COUNT_LIMIT = 2**31 - 1  # At this count, openssl's loop ends before its alarm.
_FEW_OPERATIONS = 20  # With fewer, the last operation may end long after the alarm.
_TICK = 0.005  # Times are printed to a hundredth of a second.
_RECOMPUTED = "recomputed over elapsed time: openssl speed had divided by CPU time"
_GCM_NOTE = "recent releases of openssl speed set GCM up again for each operation"


def read_speed(name: str, text: str) -> Source:
    """Read any text that holds such output, or raise `InvalidInput`."""
    if len(text) > _MAX_CHARACTERS:
        raise cf.InvalidInput(f"it is not JSON or CSV, and has over {_MAX_CHARACTERS:,} characters")
    scanner = max(map(Scanner, dict.fromkeys([unpaste(text), unpaste(unfold(text))])), key=_score)
    runs = scanner.transcripts
    if len(runs) > _MAX_RUNS or any(len(run.table) > _MAX_FIGURES for run in runs):
        raise cf.InvalidInput(f"it has over {_MAX_RUNS} runs, or {_MAX_FIGURES:,} figures in one")
    rows = list(_named([(run, list(_rows(run, name))) for run in runs]))
    results = [row for row in rows if 0 < row.rate < math.inf]
    unread = [repr(line) for line in scanner.unread]
    unread += [
        f"{r.algorithm} {r.operation} at {r.rate}/s" for r in rows if r.rate in (0, math.inf)
    ]
    if not results and unread:
        raise cf.InvalidInput(
            f"it has no complete row of openssl speed with a rate (one is {unread[0]})",
            hint="copy all of its output, and run it with -elapsed",
        )
    if not results:
        raise cf.InvalidInput("it is not the benchmark's JSON or CSV, or output of openssl speed")
    findings = [*_warnings(name, runs, results), *left_out(name, unread)]
    return Source(name, "output of openssl speed", results, findings)


def _score(scanner: Scanner) -> tuple[int, int]:
    """Rate how much of its text a scanner understood. A broken line also tends to split a run."""
    runs = [run for run in scanner.transcripts if run.table or run.counts]
    return sum(len(run.table) + len(run.counts) for run in runs) - len(scanner.unread), -len(runs)


def _rows(run: Transcript, source: str) -> Iterator[Result]:
    processes = max(run.children, int(run.option("multi") or 1))
    elapsed = run.elapsed or bool(re.search(r" -(elapsed|multi)\b", run.command))
    counts = [each for each in run.counts if each.ops and processes == 1 and not run.children]
    figures: dict[Timed, tuple[Printed | None, Count | None]] = {}
    for timed, printed in run.table.items():
        if count := next((each for each in counts if _explains(each, timed, printed)), None):
            counts.remove(count)
        figures[timed] = printed, count
    for count in counts:  # The table that these belong to was cut off.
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
            threads=int(run.option("async_jobs") or 1),
            processes=processes,
            clock=IMPORTED,
            ops=None,
            seconds=None,
            ops_per_second=figure.rate if figure else None,
            cpu_seconds=None,
            source=source,
            source_clock=WALL if elapsed else None,
            notes=notes + [_GCM_NOTE] * algorithm.endswith("gcm"),
        )
        yield _from_count(row, count, elapsed) if count else row


def _explains(count: Count, timed: Timed, printed: Printed) -> bool:
    """Whether the table's figure was made from this count. Curves of one size look alike."""
    same_size = count.curve_bits and count.curve_bits == printed.curve_bits
    if count.timed != timed and not (same_size and count.timed.operation == timed.operation):
        return False
    slowest = count.ops / (count.divided_by + _TICK)
    fastest = count.ops / max(count.divided_by - _TICK, 1e-9)
    agrees = slowest * 0.99 - 0.05 <= printed.rate <= fastest * 1.01 + 0.05
    return agrees or printed.rate == math.inf or bool(printed.note)


def _from_count(row: Result, count: Count, elapsed: bool) -> Result:
    """Use the alarm, which runs on the wall clock whichever time openssl divided by."""
    ops, took = count.ops, count.divided_by
    alarm = count.alarm_seconds if ops != _COUNT_LIMIT else None
    printed = ops / took if took else None
    row = replace(row, ops=ops, ops_per_second=printed)
    too_short = bool(alarm and took < alarm / 1.05)  # Then it is CPU time, whatever is said.
    # A time that is much over the alarm may be the CPU time of many threads.
    if (elapsed and not too_short) or (alarm and alarm <= took <= alarm * 1.25):
        return replace(row, seconds=took, source_clock=WALL)
    if not alarm or ops < _FEW_OPERATIONS:
        rate = ops / max(took, alarm) if alarm else printed
        return replace(row, ops_per_second=rate, source_clock=None)
    return replace(
        row,
        seconds=float(alarm),
        ops_per_second=ops / alarm,
        cpu_seconds=took,
        source_clock=WALL,
        printed_ops_per_second=printed,
        notes=[*row.notes, _RECOMPUTED] if too_short or took > alarm else row.notes,
    )


def _named(runs: list[tuple[Transcript, list[Result]]]) -> Iterator[Result]:
    """Name each run by its version, engine and caption. Runs that repeat a case are numbered."""
    captioned = sum(bool(run.caption) for run, rows in runs if rows) > 1
    taken: dict[str, set[tuple[object, ...]]] = {}
    version, caption = "openssl", ""
    for run, rows in runs:
        version, caption = run.version or version, run.caption or caption
        engine = run.engine or run.option("engine|provider", r"[\w.-]+")
        stem = f"{version} with {engine}" if engine else version
        name = stem = f'{stem} "{caption}"' if captioned and caption else stem
        cases, number = {(row.algorithm, row.operation, row.bytes, row.callers) for row in rows}, 1
        while cases & taken.setdefault(name, set()):
            name = f"{stem} #{(number := number + 1)}"
        taken[name] |= cases
        yield from (replace(row, engine=printable(name)) for row in rows)


def _warnings(name: str, runs: list[Transcript], results: list[Result]) -> Iterator[Finding]:
    if recomputed := [row for row in results if row.cpu_seconds is not None]:
        row = next((row for row in recomputed if _RECOMPUTED in row.notes), recomputed[0])
        claim = f"{rate:,.1f}/s" if (rate := row.printed_ops_per_second) else "infinite rate"
        text = f"{name} divided by CPU time, not elapsed time, so its rates were recomputed."
        why = f"By its own counts, the printed {claim} for {row.algorithm} {row.operation} was"
        yield Finding(text, IMPORTED, _RECOMPUTED in row.notes, f"{why} {row.rate:,.1f}/s.")
    if any(row.source_clock is None for row in results):
        text = f"{name} may have divided by CPU time, which flatters an accelerator."
        why = "It shows no -elapsed, and some rates have no counts behind them, or too few."
        yield Finding(text, IMPORTED, True, why)
    if any(run.ambiguous for run in runs) or any(re.search(r" #\d+$", r.engine) for r in results):
        text = f"{name} does not show which command or setup each of its runs belongs to."
        why = "Put each command, or a caption that ends in a colon, directly above its output."
        yield Finding(text, IMPORTED, True, why)
