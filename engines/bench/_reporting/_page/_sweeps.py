"""The sections that follow a figure as the load, the key or the message grows."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from ..._catalogue import INIT_ONCE, INIT_PER_OP
from ..._results import Result
from .. import _words
from .._study import (
    SATURATED,
    Series,
    Study,
    Task,
    best,
    grouped,
    is_swept,
    knee,
    overtaking,
    speed,
)
from ._cards import Bar, Bars, Key, Keys, Lines, Section, footnotes, sign
from ._plot import Point, plot

Curves = Mapping[Key, Mapping[int, Result]]
"""For each line, its row at each value of x."""

_SIZED = re.compile(r"(rsa|dsa|ffdh|ecdsa|ecdh)p?([1-9]\d{0,5})")
_PERCENTILES = ("p50", "p95", "p99")


def callers(study: Study, keys: Keys) -> Section:
    section = Section(
        "callers",
        "Throughput against threads",
        "Each thread, or caller, waits for its answer before it asks again. The knee is the fewest "
        f"callers that get {SATURATED:.0%} of the best rate, or come within the noise of it: "
        "past it, more callers only queue.",
        shown=4,
    )
    for task in study.singles:
        curves = study.all_curves[task]
        if swept := [each for each in study.singles[task].values() if is_swept(each)]:
            marks = [
                (knee(each), "still rising" if study.is_still_rising(each) else "knee")
                for each in swept
            ]
            lines = _lines(keys, curves, lambda row: row.callers)
            section.cards.append(_rates(str(task), lines, "Callers", marks=marks))
    return section


def batch_sizes(study: Study, keys: Keys) -> Section:
    section = Section(
        "batches",
        "Batch size",
        "Signatures per second when the messages are handed over a batch at a time. "
        "A ring marks the size from which an engine stays ahead of the baseline.",
    )
    for task, curves in study.batches.items():
        rival = curves.get(study.baseline, []) if study.baseline else []
        marks = [(row, "overtakes") for each in curves.values() if (row := overtaking(each, rival))]
        lines, name = _lines(keys, curves, lambda row: row.batch or 1), task._replace(variant=None)
        section.cards.append(_rates(str(name), lines, "Batch size", marks=marks, logarithmic=True))
        if timed := _with_latency(curves):
            lines = _lines(keys, timed, lambda row: row.batch or 1)
            section.cards.append(_latencies(f"{name}: time for a batch", lines, "Batch size"))
    return section


def latency(study: Study, keys: Keys) -> Section:
    section = Section(
        "latency",
        "Latency",
        "How long one call takes; less is better. Half of the calls are done within p50, and "
        "99 in 100 within p99.",
    )
    unswept: dict[Task, list[Result]] = {}
    for task, curves in study.singles.items():
        timed = _with_latency(curves)
        if any(map(is_swept, timed.values())):
            lines = _lines(keys, timed, lambda row: row.callers)
            section.cards.append(_latencies(str(task), lines, "Callers"))
        elif timed:
            unswept[task] = [curve[0] for curve in timed.values()]
    for algorithm, tasks in grouped(unswept, lambda task: task.algorithm).items():
        groups = {task.part: [_latency_bar(keys, row) for row in unswept[task]] for task in tasks}
        notes = footnotes(row for task in tasks for row in unswept[task])
        section.cards.append(Bars(_words.algorithm(algorithm), _PERCENTILES, groups, notes))
    return section


def key_sizes(study: Study, keys: Keys) -> Section:
    section = Section(
        "keys",
        "Key size",
        "The best rate at each size of key that an engine was given and could do.",
    )
    families: dict[tuple[str, str, str | None], dict[Key, dict[int, Result]]] = {}
    for task, curves in study.singles.items():
        if sized := _SIZED.fullmatch(task.algorithm):
            lines = families.setdefault((sized[1], task.operation, task.variant), {})
            for series, curve in curves.items():
                lines.setdefault(keys[series], {})[int(sized[2])] = best(curve)
    for (family, operation, variant), lines in families.items():
        if any(len(line) > 1 for line in lines.values()):
            title = str(Task(family, operation, variant, None))
            section.cards.append(_rates(title, lines, "Key bits", str, logarithmic=True))
    return section


def message_sizes(study: Study, keys: Keys) -> Section:
    section = Section(
        "messages",
        "Message size and AES variants",
        "The best rate at each size. init-per-op sets the cipher up for every message. init-once "
        "sets it up once and streams, as openssl speed does. The gap is the cost of setting up, "
        "which weighs on small messages.",
    )
    bulk = [task for task in study.singles if task.bytes]
    for algorithm, tasks in grouped(bulk, lambda task: task.algorithm).items():
        rows = [best(curve) for task in tasks for curve in study.singles[task].values()]
        section.cards.extend(_by_message_size(_words.algorithm(algorithm), rows, keys))
    return section


def _by_message_size(title: str, rows: list[Result], keys: Keys) -> Iterator[Bars | Lines]:
    variants = {row.variant for row in rows} >= {INIT_PER_OP, INIT_ONCE}
    of_series = grouped(rows, Series.of)
    if len({row.bytes for row in rows}) == 1:
        if variants:
            groups = {
                task.part: [
                    Bar(keys.of(row), speed(row), [_words.number(_height(row)) + sign(row)])
                    for row in group
                ]
                for task, group in grouped(rows, Task.of).items()
            }
            yield Bars(title, ["MB/s"], groups, footnotes(rows), one_scale=True)
    elif not variants:
        lines = _lines(keys, of_series, lambda row: row.bytes or 1)
        yield _rates(title, lines, "Message", _words.size, logarithmic=True)
    else:
        for series, own in of_series.items():
            key = keys[series]
            lines = {
                _variant_key(key, variant): {row.bytes or 1: row for row in curve}
                for variant, curve in grouped(own, lambda row: row.variant).items()
            }
            card = _rates(f"{title} on {key.name}", lines, "Message", _words.size, logarithmic=True)
            yield replace(card, subtitle=key.detail)


def _variant_key(key: Key, variant: str | None) -> Key:
    return Key(variant or key.name, key.kind, None if variant == INIT_PER_OP else key.colour)


def _lines(
    keys: Keys, curves: Mapping[Series, Sequence[Result]], x: Callable[[Result], int]
) -> dict[Key, dict[int, Result]]:
    return {keys[series]: {x(row): row for row in curve} for series, curve in curves.items()}


def _with_latency(curves: Mapping[Series, Sequence[Result]]) -> dict[Series, list[Result]]:
    rows = (row for curve in curves.values() for row in curve)
    return grouped((row for row in rows if row.latency and row.latency["p50"]), Series.of)


def _latency_bar(keys: Keys, row: Result) -> Bar:
    times = [(row.latency or {})[rank] for rank in _PERCENTILES]
    median, *others = map(_words.duration, times)
    return Bar(keys.of(row), times[0], [median + sign(row), *others])


def _height(row: Result) -> float:
    return speed(row) * (row.bytes / 1e6 if row.bytes else 1)


def _rates(
    title: str,
    curves: Curves,
    x_title: str,
    x_label: Callable[[int], str] = "{:,}".format,
    *,
    marks: Sequence[tuple[Result, str]] = (),
    logarithmic: bool = False,
) -> Lines:
    def point(x: int, row: Result) -> Point:
        mark = next((word for marked, word in marks if marked is row), "")
        faint = row.kept_up is False
        text = _words.number(_height(row)) + sign(row)
        return Point(x, _height(row), text, mark="" if faint else mark, faint=faint)

    row = next(row for curve in curves.values() for row in curve.values())
    unit = "MB per second" if row.bytes else "Operations per second"
    return _card(title, curves, point, (x_title, unit), (x_label, _compact), logarithmic)


def _latencies(title: str, curves: Curves, x_title: str) -> Lines:
    def point(x: int, row: Result) -> Point:
        median, _, slow = ((row.latency or {})[rank] for rank in _PERCENTILES)
        texts = _words.duration(median) + sign(row), _words.duration(slow)
        return Point(x, median, *texts, faint=row.kept_up is False, top=slow or None)

    titles = x_title, "p50, with a whisker to p99"
    card = _card(title, curves, point, titles, ("{:,}".format, _words.duration), True)
    return replace(card, notes=["The table gives p50, with p99 below it.", *card.notes])


def _card(
    title: str,
    curves: Curves,
    point: Callable[[int, Result], Point],
    titles: tuple[str, str],
    labels: tuple[Callable[[int], str], Callable[[float], str]],
    logarithmic: bool,
) -> Lines:
    points = [{x: point(x, curve[x]) for x in sorted(curve)} for curve in curves.values()]
    table = {
        labels[0](x): [line.get(x) for line in points]
        for x in sorted({x for line in points for x in line})
    }
    chart = plot(
        [list(line.values()) for line in points], *titles, *labels, logarithmic=logarithmic
    )
    notes = footnotes(row for curve in curves.values() for row in curve.values())
    return Lines(title, chart, list(curves), table, notes)


def _compact(value: float) -> str:
    for suffix, scale in (("M", 1e6), ("k", 1e3)):
        if value >= scale:
            return f"{value / scale:,g}{suffix}"
    return f"{value:g}"
