"""Every row as a line of text cells, for the terminal and the page alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .._catalogue import BATCH, INIT_ONCE, INIT_PER_OP
from .._results import IMPORTED, MODEL, WALL, Result
from ._notes import notes
from ._study import Series, Study, Task, grouped, speed
from ._words import duration, number

Line = dict[str, str]

TEXT_COLUMNS = ("algorithm", "operation", "engine", "clock", "notes")
_LEGENDS = {
    WALL: "clock wall: measured here. CPU: 100% is one core. Latency: p50 to p99.",
    MODEL: "clock model: virtual time. units, CPU: how busy, of all that the modelled machine has. "
    "wait: for a unit.",
    IMPORTED: "clock imported: read from the file.",
}


@dataclass(frozen=True)
class Listing:
    """The rows of one clock, or of one imported file."""

    clock: str
    source: str | None
    lines: list[Line]
    legend: list[str]
    notes: list[str]
    """Numbered from 1 in the lines."""

    @property
    def columns(self) -> list[str]:
        return [name for name in self.lines[0] if any(line[name] for line in self.lines)]


def listings(study: Study) -> Iterator[Listing]:
    for (clock, source), rows in grouped(study.rows, lambda row: (row.clock, row.source)).items():
        rows = _together(rows)
        # An imported rate is there to be compared with this run's. A modelled one stands apart.
        first = _owner(study.rows[0] if clock == IMPORTED else rows[0])
        first = _owner(rows[0]) if first.modelled else first
        base = {_load(row): speed(row) for row in study.rows if _owner(row) == first}
        compared = any(_owner(row) != first and _load(row) in base for row in rows)
        remarks = dict.fromkeys(note for row in rows for note in _notes(row, study))
        numbered = {note: number for number, note in enumerate(remarks, 1)}
        lines = [
            _line(row, study, base.get(_load(row)) if compared else None, numbered) for row in rows
        ]
        legend = list(dict.fromkeys(_aliases(rows, study)))
        if compared:
            where = "" if first.source == source else f" in {first.source or 'this run'}"
            legend.append(f"ratio: to {study.short[first.engine]}{where}")
        yield Listing(clock, source, lines, [*legend, _LEGENDS[clock]], list(numbered))


def heading(row: Result, study: Study) -> Line:
    implied = row.variant in (INIT_PER_OP, INIT_ONCE) and row.operation == "encrypt"
    words = [None if implied else row.operation, None if row.variant == BATCH else row.variant]
    return {
        "algorithm": row.algorithm,
        "operation": " ".join(filter(None, words)),
        "bytes": str(row.bytes or ""),
        "batch": str(row.batch or ""),
        "engine": study.short[row.engine],
        "processes": str(row.processes),
        "threads": str(row.threads),
    }


def _line(row: Result, study: Study, base: float | None, numbered: dict[str, int]) -> Line:
    rate = speed(row)
    cpu = row.cores if row.cpu_utilisation is None else row.cpu_utilisation
    latency = row.latency or {}
    return heading(row, study) | {
        "ops/s": number(rate) if rate else row.status,
        "MB/s": number(rate * row.bytes / 1e6) if rate and row.bytes else "",
        "ratio": _ratio(rate / base) if rate and base else "",
        "spread": _share(row.spread),
        "units": _share(row.unit_utilisation),
        "CPU": _share(cpu),
        "wait": "" if row.queue_wait is None else duration(row.queue_wait),
        **{rank: duration(latency[rank]) if latency else "" for rank in ("p50", "p95", "p99")},
        "clock": row.clock,
        "notes": "".join(f"[{numbered[note]}]" for note in _notes(row, study)),
    }


def _together(rows: list[Result]) -> list[Result]:
    """With those that are to be compared next to one another."""
    groups = grouped(rows, lambda row: (Task.of(row), row.batch))
    return [row for group in groups.values() for row in group]


def _owner(row: Result) -> Series:
    """Whichever of a metaslot's members served the row."""
    return Series.of(row)._replace(simulated=None)


def _load(row: Result) -> tuple[object, ...]:
    return Task.of(row), row.batch, row.callers


def _notes(row: Result, study: Study) -> list[str]:
    whose = "" if row.ops_per_second else f"{study.short[row.engine]}: "
    return [whose + note for note in notes(row)]


def _aliases(rows: Sequence[Result], study: Study) -> Iterator[str]:
    for series in dict.fromkeys(map(Series.of, rows)):
        short, device = study.short[series.engine], study.devices.get(series)
        if short != series.engine:
            yield f"{short} is {series.engine}"
        if device and series.modelled:
            yield f"{short} models the {device}"


def _ratio(value: float) -> str:
    return f"{value:.2f}" if value >= 0.01 else f"{value:.1g}"


def _share(value: float | None) -> str:
    return "" if value is None else f"{value:.0%}"
