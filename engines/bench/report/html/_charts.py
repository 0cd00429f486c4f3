"""The two kinds of chart. Places are in percent, so a chart stretches and its text does not."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ...._common.results import Result
from .._words import caveats, fell_back, number, sentence

_MARGIN, _TICK_GAP = 5, 11
_MAX_STEPS = 5
_WIDE_RANGE = 15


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


class BarChart(NamedTuple):
    title: str
    columns: Sequence[str]
    groups: dict[str, list[Bar]]
    notes: Sequence[str]

    def width(self, bar: Bar, group: list[Bar]) -> float:
        """Scale a bar to the longest of its group, or of the chart if every bar stands alone."""
        bars = [each for bars in self.groups.values() for each in bars]
        among = bars if len(bars) == len(self.groups) else group
        return round(100 * bar.value / (max(each.value for each in among) or 1), 2)


class Axis(NamedTuple):
    """What is drawn along one side of a chart. It is logarithmic if its range is wide."""

    title: str
    value: Callable[[Result], float]
    label: Callable[[float], str] = number
    goal: float | None = None
    """A value at which a line is drawn across the chart."""


class Point(NamedTuple):
    x: float
    y: float
    text: str
    mark: str
    """The word that says why the point is ringed, if it is."""


class LineChart:
    """A line for each style. `marks` has the rows that are ringed, by their `id`."""

    def __init__(
        self, title: str, lines: dict[Style, list[Result]], x: Axis, y: Axis, marks: dict[int, str]
    ) -> None:
        rows = [row for line in lines.values() for row in line]
        self.title, self.notes = title, footnotes(rows)
        xs = sorted(set(map(x.value, rows)))
        heights = [*map(y.value, rows), *filter(None, [y.goal])]
        logarithmic = _is_wide(heights)
        steps = _decades(min(heights), max(heights)) if logarithmic else _steps(max(heights))
        up = _scale(steps, logarithmic, 100, 0)
        across = _scale(xs, _is_wide(xs), _MARGIN, 100 - _MARGIN)
        self.x_title, self.y_title = x.title, y.title + ", log scale" * logarithmic
        self.y_ticks = [(up(step), y.label(step)) for step in steps]
        self.goal = (up(y.goal), y.label(y.goal)) if y.goal else None
        self.x_labels = {across(value): x.label(value) for value in xs}
        self.x_ticks: list[float] = []
        for place in self.x_labels:
            if not self.x_ticks or place - self.x_ticks[-1] >= _TICK_GAP:
                self.x_ticks.append(place)

        def point(row: Result) -> Point:
            text = y.label(y.value(row)) + "".join(caveats(row))
            return Point(across(x.value(row)), up(y.value(row)), text, marks.get(id(row), ""))

        self.lines = {style: sorted(map(point, line)) for style, line in lines.items()}


def footnotes(rows: Iterable[Result]) -> list[str]:
    notes = []
    for row in rows:
        notes += [f"{sign} {sentence(text)}." for sign, text in caveats(row).items()]
        if row.fallback_reason:
            notes.append(f"{row.engine} {fell_back(row)}.")
    return list(dict.fromkeys(notes))


def _is_wide(values: list[float]) -> bool:
    return max(values) > _WIDE_RANGE * min(values)


def _scale(
    values: list[float], logarithmic: bool, start: float, end: float
) -> Callable[[float], float]:
    """Return a function that places the first value at `start`, and the last at `end`."""
    warp: Callable[[float], float] = math.log if logarithmic else float
    low, span = warp(values[0]), warp(values[-1]) - warp(values[0])
    return lambda at: round(start + (end - start) * ((warp(at) - low) / span if span else 0.5), 2)


def _steps(high: float) -> list[float]:
    power = 10.0 ** math.floor(math.log10(high / _MAX_STEPS))
    step = next(power * each for each in (1, 2, 2.5, 5, 10) if power * each * _MAX_STEPS >= high)
    return [step * each for each in range(math.ceil(high / step) + 1)]


def _decades(low: float, high: float) -> list[float]:
    first, last = math.floor(math.log10(low)), math.floor(math.log10(high)) + 1
    stride = math.ceil((last - first) / _MAX_STEPS)
    return [10.0**power for power in range(first, last + stride, stride)]
