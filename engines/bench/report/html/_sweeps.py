"""The sections that follow a figure as the load, the key or the message grows."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ...._common.results import PERCENTILES, Result
from ..._cases import INIT_ONCE, INIT_PER_OP
from ..._measurement import SATURATED
from .. import _words
from .._analysis import (
    Analysis,
    Curve,
    Series,
    Task,
    best,
    grouped,
    is_swept,
    knee,
    overtaking,
)
from ._cards import Bar, BarChart, LineChart, Section, Style, Styles, compared, footnotes, sign
from ._comparisons import by_algorithm
from ._plot import Axis, Point, plot

_SIZED = re.compile(r"(rsa|dsa|ffdh|ecdsa|ecdh)p?([1-9]\d{0,5})")


class Sweep(NamedTuple):
    """What grows along the x axis."""

    axis: Axis
    value: Callable[[Result], float]


_CALLERS = Sweep(Axis("Callers"), lambda row: row.callers)
_BATCH_SIZE = Sweep(Axis("Batch size"), lambda row: row.batch or 1)
_MESSAGE_SIZE = Sweep(Axis("Message", lambda x: _words.size(int(x))), lambda row: row.bytes or 1)
_KEY_SIZE = Sweep(Axis("Key bits", str), lambda row: int(_SIZED.sub(r"\2", row.algorithm)))


def offered_load(analysis: Analysis, styles: Styles) -> Section:
    def point(row: Result) -> Point:
        p50, _, p99 = ((row.latency or {})[rank] for rank in PERCENTILES)
        texts = _words.duration(p99) + sign(row), _words.duration(p50)
        return Point(row.offered_rate or 0, p99 or 1e-9, *texts, "behind" * row.fell_behind)

    cards, y = [], Axis("p99", _words.duration, goal=analysis.goals.max_p99)
    for (task, _), rows in grouped(analysis.open_loop, lambda r: (Task.of(r), r.callers)).items():
        offered = [row.offered_rate or 0 for row in rows]
        x = Axis("Calls offered per second", logarithmic=max(offered) > 25 * min(offered))
        card = _chart(str(task), grouped(rows, styles.of), point, x, y)
        notes = ["The table gives p99, with p50 below it.", *card.notes]
        cards.append(card._replace(subtitle=_words.load(rows[0]), notes=notes))
    lead = (
        "Calls arrive at a steady rate, and latency counts from when each was due. A ring marks a "
        "rate at which the engine fell behind: there, latency grows for as long as the load lasts."
    )
    return Section("offered", "Latency against offered load", lead, cards, shown=4)


def callers(analysis: Analysis, styles: Styles) -> Section:
    cards = []
    for task, curves in compared(analysis, batches=False).items():
        swept = filter(is_swept, curves.values())
        if marks := [
            (knee(c), "still rising" if analysis.is_still_rising(c) else "knee") for c in swept
        ]:
            rows = _rows(analysis.curves[task])
            cards.append(_rates(str(task), grouped(rows, styles.of), _CALLERS, marks))
    lead = (
        "Each thread, or caller, waits for its answer before it asks again. The knee is the fewest "
        f"callers that get {SATURATED:.0%} of the best rate, or come within the noise of it: "
        "past it, more callers only queue."
    )
    return Section("callers", "Throughput against threads", lead, cards, shown=4)


def batch_sizes(analysis: Analysis, styles: Styles) -> Section:
    cards = []
    for task, curves in compared(analysis, batches=True).items():
        theirs = curves.get(analysis.baseline, []) if analysis.baseline else []
        marks = [
            (row, "overtakes") for each in curves.values() if (row := overtaking(each, theirs))
        ]
        name = task._replace(variant=None)
        cards.append(_rates(str(name), grouped(_rows(curves), styles.of), _BATCH_SIZE, marks))
        if timed := grouped(filter(_has_latency, _rows(curves)), styles.of):
            cards.append(_latencies(f"{name}: time for a batch", timed, _BATCH_SIZE))
    lead = (
        "Operations per second when the messages are handed over a batch at a time. "
        "A ring marks the size from which an engine stays ahead of the baseline."
    )
    return Section("batches", "Batch size", lead, cards)


def latency(analysis: Analysis, styles: Styles) -> Section:
    def bar(row: Result) -> Bar:
        times = [(row.latency or {})[rank] for rank in PERCENTILES]
        median, *others = map(_words.duration, times)
        return Bar(styles.of(row), times[0], [median + sign(row), *others])

    cards, unswept = [], []
    for task, curves in compared(analysis, batches=False).items():
        timed = grouped(filter(_has_latency, _rows(curves)), styles.of)
        if any(map(is_swept, timed.values())):
            cards.append(_latencies(str(task), timed, _CALLERS))
        else:
            unswept += [curve[0] for curve in timed.values()]
    lead = (
        "How long one call takes; less is better. Half of the calls are done within p50, and "
        "99 in 100 within p99."
    )
    bars = by_algorithm(unswept, list(PERCENTILES), bar)
    return Section("latency", "Latency", lead, [*cards, *bars])


def key_sizes(analysis: Analysis, styles: Styles) -> Section:
    def family(row: Result) -> Task:
        return Task.of(row)._replace(algorithm=_SIZED.sub(r"\1", row.algorithm), bytes=None)

    cards, sized = [], [row for row in _best_singles(analysis) if _SIZED.fullmatch(row.algorithm)]
    for task, rows in grouped(sized, family).items():
        lines = grouped(rows, styles.of)
        if any(len(line) > 1 for line in lines.values()):
            cards.append(_rates(str(task), lines, _KEY_SIZE))
    lead = "The best rate at each size of key that an engine was given and could do."
    return Section("keys", "Key size", lead, cards)


def message_sizes(analysis: Analysis, styles: Styles) -> Section:
    def bar(row: Result) -> Bar:
        return Bar(styles.of(row), row.rate, [_words.number(_height(row)) + sign(row)])

    def variant_style(row: Result) -> Style:
        name, kind, colour, _ = styles.of(row)
        return Style(row.variant or name, kind, None if row.variant == INIT_PER_OP else colour)

    cards: list[BarChart | LineChart] = []
    bulk = [row for row in _best_singles(analysis) if row.bytes]
    for title, rows in grouped(bulk, lambda row: _words.algorithm(row.algorithm)).items():
        both_variants = {row.variant for row in rows} >= {INIT_PER_OP, INIT_ONCE}
        if len({row.bytes for row in rows}) == 1:
            cards += by_algorithm(rows, ["MB/s"], bar, one_scale=True) if both_variants else []
        elif not both_variants:
            cards.append(_rates(title, grouped(rows, styles.of), _MESSAGE_SIZE))
        else:
            for style, own in grouped(rows, styles.of).items():
                card = _rates(
                    f"{title} on {style.name}", grouped(own, variant_style), _MESSAGE_SIZE
                )
                cards.append(card._replace(subtitle=style.detail))
    lead = (
        "The best rate at each size. init-per-op sets the cipher up for every message. init-once "
        "sets it up once and streams, as openssl speed does. The gap is the cost of setting up, "
        "which weighs on small messages."
    )
    return Section("messages", "Message size and AES variants", lead, cards)


def _rows(curves: dict[Series, Curve]) -> list[Result]:
    return [row for curve in curves.values() for row in curve]


def _best_singles(analysis: Analysis) -> list[Result]:
    return [
        best(curve)
        for curves in compared(analysis, batches=False).values()
        for curve in curves.values()
    ]


def _has_latency(row: Result) -> bool:
    return bool(row.latency and row.latency["p50"])


def _height(row: Result) -> float:
    return row.rate * (row.bytes / 1e6 if row.bytes else 1)


def _rates(
    title: str, lines: dict[Style, Curve], x: Sweep, marks: Iterable[tuple[Result, str]] = ()
) -> LineChart:
    def point(row: Result) -> Point:
        faint, text = row.kept_up is False, _words.number(_height(row)) + sign(row)
        mark = next((word for marked, word in marks if marked is row and not faint), "")
        return Point(x.value(row), _height(row), text, mark=mark, faint=faint)

    unit = "MB per second" if next(iter(lines.values()))[0].bytes else "Operations per second"
    return _chart(title, lines, point, x.axis, Axis(unit, _compact, logarithmic=x is not _CALLERS))


def _latencies(title: str, lines: dict[Style, Curve], x: Sweep) -> LineChart:
    def point(row: Result) -> Point:
        median, _, slow = ((row.latency or {})[rank] for rank in PERCENTILES)
        texts = _words.duration(median) + sign(row), _words.duration(slow)
        return Point(x.value(row), median, *texts, faint=row.kept_up is False, top=slow or None)

    card = _chart(title, lines, point, x.axis, Axis("p50, with a whisker to p99", _words.duration))
    return card._replace(notes=["The table gives p50, with p99 below it.", *card.notes])


def _chart(
    title: str, lines: dict[Style, Curve], point: Callable[[Result], Point], x: Axis, y: Axis
) -> LineChart:
    points = [
        {each.x: each for each in sorted(map(point, line), key=lambda p: p.x)}
        for line in lines.values()
    ]
    values = sorted({value for line in points for value in line})
    table = {x.label(value): [line.get(value) for line in points] for value in values}
    chart = plot([list(line.values()) for line in points], x, y)
    notes = footnotes(row for line in lines.values() for row in line)
    return LineChart(title, chart, list(lines), table, notes)


def _compact(value: float) -> str:
    scale, suffix = (1e6, "M") if value >= 1e6 else (1e3, "k") if value >= 1e3 else (1, "")
    return f"{value / scale:,g}{suffix}"
