"""Every row as a line of text cells with its notes, for the terminal and the page alike."""

from collections.abc import Iterator
from typing import NamedTuple

from ..._common.results import IMPORTED, MODEL, OK, PERCENTILES, UNSUPPORTED, WALL, Result
from .._cases import BATCH, INIT_ONCE, INIT_PER_OP
from ._analysis import Analysis, Series, Task, grouped, ratio
from ._words import cause, caveats, duration, factor, fell_back, interval, number, servers

Line = dict[str, str]

TEXT_COLUMNS = ("algorithm", "operation", "engine", "clock", "notes")
_LEGENDS = {
    WALL: "clock wall: measured here. CPU: 100% is one core. Latency: p50 to p99.",
    MODEL: "clock model: virtual time. units, CPU: how busy, of all that the modelled machine has. "
    "wait: for a unit.",
    IMPORTED: "clock imported: read from the file.",
}


class Listing(NamedTuple):
    """The rows of one clock, or of one imported file."""

    clock: str
    source: str | None
    lines: list[Line]
    footnotes: list[str]


def listings(analysis: Analysis) -> Iterator[Listing]:
    """Yield the tables. They leave out unsupported rows, which one finding lists."""
    bases, shown = ratio_bases(analysis), (r for r in analysis.rows if r.status != UNSUPPORTED)
    for (clock, source), rows in grouped(shown, lambda row: (row.clock, row.source)).items():
        footnotes = analysis.identities(rows)
        if base := next((bases[id(row)] for row in rows if id(row) in bases), None):
            where = "" if base.source == source else f" in {base.source or 'this run'}"
            footnotes.append(f"ratio: to {analysis.short[base.engine]}{where}. 95%: its interval.")
        marks: dict[str, str] = {}
        lines = [_line(row, analysis, bases.get(id(row)), marks) for row in _in_order(rows)]
        footnotes += [_LEGENDS[clock], *(f"{mark} {note}" for note, mark in marks.items())]
        yield Listing(clock, source, without_empty_columns(lines), footnotes)


def ratio_bases(analysis: Analysis) -> dict[int, Result]:
    """Map each row, by its `id`, to the first engine's row of the same case and load."""
    bases: dict[int, Result] = {}
    rated = [row for row in analysis.rows if row.rate and not row.offered_rate]
    for (clock, _), rows in grouped(rated, lambda row: (row.clock, row.source)).items():
        # An imported rate is there to be compared with this run's. A modelled one stands apart.
        first = _owner(rated[0] if clock == IMPORTED else rows[0])
        first = _owner(rows[0]) if first.modelled else first
        by_load = {_load(row): row for row in rated if _owner(row) == first}
        others = (row for row in rows if _owner(row) != first and _load(row) in by_load)
        bases |= {id(row): by_load[_load(row)] for row in others}
    return bases


def _in_order(rows: list[Result]) -> Iterator[Result]:
    """Put the rows that are to be compared next to one another."""
    for of_case in grouped(rows, lambda row: (Task.of(row), row.batch)).values():
        for of_engine in grouped(of_case, lambda row: (row.engine, row.callers)).values():
            yield from sorted(of_engine, key=lambda row: row.offered_rate or 0)


def without_empty_columns(lines: list[Line]) -> list[Line]:
    columns = [name for name in lines[0] if any(line[name] for line in lines)]
    return [{name: line[name] for name in columns} for line in lines]


def _line(row: Result, analysis: Analysis, base: Result | None, marks: dict[str, str]) -> Line:
    """Return the row's cells. Notes that are new are numbered and added to `marks`."""
    whose = "" if row.rate else f"{analysis.short[row.engine]}: "
    notes = [marks.setdefault(whose + note, f"[{len(marks) + 1}]") for note in _notes(row)]
    implied = row.variant in (INIT_PER_OP, INIT_ONCE) and row.operation == "encrypt"
    words = [None if implied else row.operation, None if row.variant == BATCH else row.variant]
    return {
        "algorithm": row.algorithm,
        "operation": " ".join(filter(None, [*words, row.padding])),
        "bytes": str(row.bytes or ""),
        "batch": str(row.batch or ""),
        "engine": analysis.short[row.engine],
        "processes": str(row.processes),
        "threads": str(row.threads),
        "offered": number(row.offered_rate) if row.offered_rate else "",
        "ops/s": number(row.rate) if row.rate else row.status,
        "MB/s": number(row.rate * row.bytes / 1e6) if row.rate and row.bytes else "",
        "ratio": factor(ratio(row, base).value) if base else "",
        "95%": interval(ratio(row, base)) if base else "",
        "spread": _percent(row.spread),
        "units": _percent(row.unit_utilisation),
        "CPU": _percent(row.busy_cores if row.cpu_utilisation is None else row.cpu_utilisation),
        "wait": "" if row.queue_wait is None else duration(row.queue_wait),
        **{rank: duration(row.latency[rank]) if row.latency else "" for rank in PERCENTILES},
        "clock": row.clock,
        "notes": "".join(notes),
    }


def _notes(row: Result) -> Iterator[str]:
    """Leave out what the row itself shows, so that rows with one cause share a note."""
    if row.status != OK:
        yield cause(row)
    if row.fallback_reason:
        yield f"{fell_back(row)}: {row.fallback_reason}"
    elif not all(row.engine.startswith(each) for each in set(row.served_by or ()) - {"software"}):
        yield f"served by {servers(row)}"
    yield from caveats(row).values()
    if row.source_clock == MODEL:
        yield "modelled, not measured"
    elif row.rate and row.device and row.clock != MODEL:
        yield f"a simulated {row.device}, {'not ' * (row.kept_up is None)}paced like the real one"
    yield from row.notes


def _owner(row: Result) -> Series:
    """Return the row's series, whichever member served it and whatever its model rests on."""
    return Series.of(row)._replace(device=None, extrapolated=False)


def _load(row: Result) -> tuple[object, ...]:
    return Task.of(row), row.batch, row.callers


def _percent(value: float | None) -> str:
    return "" if value is None else f"{value:.0%}"
