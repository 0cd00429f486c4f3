"""A line chart's geometry, in percent of its area: the chart stretches and its text does not."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

_MARGIN = 5
_TICK_GAP = 11
_WIDE_RANGE = 25
_MAX_DECADES = 6
_LABEL_PLACES = ((-14, -9.5), (22, 9.5))  # in pixels, and in percent of the height in page.css


class Axis(NamedTuple):
    title: str
    label: Callable[[float], str] = "{:,.10g}".format
    logarithmic: bool = True
    goal: float | None = None
    """A value at which a line is drawn across the chart."""


class Point(NamedTuple):
    x: float
    y: float
    text: str
    second_text: str = ""
    mark: str = ""
    """The word that says why the point is ringed."""
    faint: bool = False
    top: float | None = None
    """The end of its whisker."""
    label_offset: int = 0
    """How many pixels below the point its mark's word goes, or 0 if there is no room for it."""


class Plot(NamedTuple):
    x_title: str
    y_title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[list[Point]]
    goal: tuple[float, str] | None


def plot(lines: Sequence[Sequence[Point]], x: Axis, y: Axis) -> Plot:
    """Place the points. A linear y axis becomes logarithmic if one line would lie flat on it."""
    points = [point for line in lines for point in line]
    peaks = [max(point.y for point in line) for line in lines if len(line) > 1] or [1]
    heights = [each for point in points for each in (point.y, point.top, y.goal) if each]
    logarithmic = y.logarithmic or max(peaks) > _WIDE_RANGE * min(peaks)
    steps = _decades(min(heights), max(heights)) if logarithmic else _steps(max(heights))
    up = _scale(steps[0], steps[-1], math.log if logarithmic else float, 100, 0)
    xs = sorted({point.x for point in points})
    across = _scale(xs[0], xs[-1], math.log if x.logarithmic else float, _MARGIN, 100 - _MARGIN)
    x_ticks: list[tuple[float, str]] = []
    for value in xs:
        if not x_ticks or across(value) - x_ticks[-1][0] >= _TICK_GAP:
            x_ticks.append((across(value), x.label(value)))
    placed = [
        [
            each._replace(x=across(each.x), y=up(each.y), top=each.top and up(each.top))
            for each in line
        ]
        for line in lines
    ]
    _keep_labels_apart(placed)
    y_ticks = [(up(step), y.label(step)) for step in steps]
    goal = (up(y.goal), y.label(y.goal)) if y.goal else None
    return Plot(x.title, y.title + ", log scale" * logarithmic, x_ticks, y_ticks, placed, goal)


def _scale(
    low: float, high: float, warp: Callable[[float], float], start: float, end: float
) -> Callable[[float], float]:
    span = warp(high) - warp(low)
    return lambda value: round(
        start + (end - start) * ((warp(value) - warp(low)) / span if span else 0.5), 2
    )


def _steps(high: float) -> list[float]:
    power = 10.0 ** math.floor(math.log10(high / 5))
    step = next(power * each for each in (1, 2, 2.5, 5, 10) if power * each * 5 >= high)
    return [step * each for each in range(math.ceil(high / step) + 1)]


def _decades(low: float, high: float) -> list[float]:
    first, last = math.floor(math.log10(low)), math.floor(math.log10(high)) + 1
    if high / low < 200:
        multiples = (1, 2, 5) if high / low < 20 else (1, 3)
        steps = [each * 10.0**power for power in range(first - 1, last + 1) for each in multiples]
        spans = [pair for pair in pairwise(steps) if pair[1] > low and pair[0] <= high]
        return [spans[0][0], *(upper for _, upper in spans)]
    stride = math.ceil((last - first) / _MAX_DECADES)
    return [10.0**power for power in range(first, last + stride, stride)]


def _keep_labels_apart(lines: list[list[Point]]) -> None:
    """Put each mark's word above its point, or else below it, or leave it out."""
    marked = [(line, at) for line in lines for at, point in enumerate(line) if point.mark]
    taken = [(line[at].x, line[at].y) for line, at in marked]
    for line, at in sorted(marked, key=lambda each: each[0][each[1]].y):
        point = line[at]
        for pixels, percent in _LABEL_PLACES:
            y = point.y + percent
            if y < 97 and all(abs(x - point.x) > 16 or abs(other - y) > 8 for x, other in taken):
                taken.append((point.x, y))
                line[at] = point._replace(label_offset=pixels)
                break
