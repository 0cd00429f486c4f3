"""What the templates draw: sections of cards, each a chart with the table behind it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...._common.results import IMPORTED, MODEL, WALL, Result
from ..._cases import BATCH
from .._analysis import Analysis, Curve, Series, Task
from .._words import caveats, fell_back, sentence
from ._plot import Plot, Point

KINDS = {WALL: "measured", MODEL: "modelled", IMPORTED: "imported"}
_COLOURS = 8


class Style(NamedTuple):
    """How a line or bar is told from the others. Its kind shows as a pattern and as a word."""

    name: str
    kind: str
    colour: int | None = None
    detail: str = ""


class Bar(NamedTuple):
    style: Style
    value: float
    cells: Sequence[str]
    remark: str = ""


@dataclass(frozen=True)
class BarChart:
    title: str
    columns: Sequence[str]
    groups: dict[str, list[Bar]]
    notes: Sequence[str] = ()
    subtitle: str = ""
    one_scale: bool = False

    def width(self, bar: Bar, group: list[Bar]) -> float:
        """Return the bar's length in percent of the longest that it is compared with."""
        among = self.groups.values() if self.one_scale else [group]
        return round(100 * bar.value / max(each.value for bars in among for each in bars), 2)


class LineChart(NamedTuple):
    title: str
    plot: Plot
    styles: Sequence[Style]
    table: dict[str, list[Point | None]]
    """For each value of x, a cell for each line."""
    notes: Sequence[str] = ()
    subtitle: str = ""


class Section(NamedTuple):
    anchor: str
    title: str
    lead: str
    cards: Sequence[BarChart | LineChart]
    shown: int = 2
    """How many of the cards stay in view, if there are many."""


class Styles(dict[Series, Style]):
    """The style of each series. An engine has one colour, whether measured or modelled."""

    def __init__(self, analysis: Analysis) -> None:
        owners = list(dict.fromkeys((each.engine, each.source) for each in analysis.series))
        for series in analysis.series:
            device = analysis.devices.get(series)
            kind = "simulated" if device and series.clock == WALL else KINDS[series.clock]
            if series.simulated and series.source:
                device = f"simulated {device}"
            self[series] = Style(
                analysis.short[series.engine],
                "modelled" if series.modelled else kind,
                owners.index((series.engine, series.source)) % _COLOURS,
                ", ".join(
                    filter(None, [device, "extrapolated" * series.extrapolated, series.source])
                ),
            )

    def of(self, row: Result) -> Style:
        return self[Series.of(row)]


def compared(analysis: Analysis, *, batches: bool | None = None) -> dict[Task, dict[Series, Curve]]:
    """Return the subjects' curves, and every series' batches, for which there is no model."""
    return {
        task: {s: c for s, c in curves.items() if task.variant == BATCH or s in analysis.subjects}
        for task, curves in analysis.curves.items()
        if batches in (None, task.variant == BATCH)
    }


def sign(row: Result) -> str:
    """Return the marks that follow a figure with caveats."""
    return "".join(each.sign for each in caveats(row))


def footnotes(rows: Iterable[Result]) -> list[str]:
    notes = []
    for row in rows:
        notes += [f"{each.sign} {sentence(each.note)}." for each in caveats(row)]
        if row.fallback_reason:
            notes.append(f"{row.engine} {fell_back(row)}.")
    return list(dict.fromkeys(notes))
