"""The sections that set engines beside one another, and beside published machines."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from ...._common.published import Figure, figures
from ..._catalogue import BATCH, INIT_ONCE
from ..._results import Result
from .. import _words
from .._study import Series, Study, Task, best, grouped, matched, outcome, speed
from ._cards import Bar, Bars, Key, Keys, Section, footnotes, sign

_USUAL_BYTES = 8192
_MOST_TILES = 8


def at_a_glance(study: Study, keys: Keys) -> tuple[str, list[Bar]]:
    """The best-known task that engines can be compared at, and the best rate of each at it."""
    tasks = _at_one_size(study)
    if not tasks:
        return "", []
    task = max(tasks, key=lambda task: (len(tasks[task]) > 1, task.variant != BATCH))
    batched = {} if task.variant else tasks.get(task._replace(variant=BATCH), {})
    # An engine that is built for batches is at its best in them.
    curves = {series: [*curve, *batched.get(series, ())] for series, curve in tasks[task].items()}
    tiles = []
    for series, curve in list(curves.items())[:_MOST_TILES]:
        row, words = best(curve), ""
        if study.baseline and study.baseline in curves and series != study.baseline:
            rivals = curves if series in batched else tasks[task]
            words = _verdict(curve, rivals[study.baseline], keys)
        cells = _rate(row), words, " ".join(footnotes([row]))
        tiles.append(Bar(keys.of(row), speed(row), cells, _load(row)))
    return str(task), tiles


def _verdict(curve: list[Result], rivals: list[Result], keys: Keys) -> str:
    """As the findings give it: one caller there is not set against many here."""
    one, other = matched(curve, rivals)
    words = f"{outcome(one, other).capitalize()} {keys.of(other).name}"
    if one is not best(curve) or other is not best(rivals):
        words += f" with {_load(one if other is best(rivals) else other)}"
    return f"{words}: {_times(one, other)}"


def side_by_side(study: Study, keys: Keys) -> Section:
    tasks = _at_one_size(study)
    shared = {task: curves for task, curves in tasks.items() if len(curves) > 1}
    if not shared or not study.baseline:
        return _throughput(tasks, keys)
    section = Section(
        "engines",
        "Engines side by side",
        "The best rate of each; more is better. "
        f"The ratio is to the best of {study.name(study.baseline)}.",
        shown=4,
    )
    for algorithm, its_tasks in grouped(shared, lambda task: task.algorithm).items():
        groups = {task.part: _ranked(shared[task], study.baseline, keys) for task in its_tasks}
        rows = [best(curve) for task in its_tasks for curve in shared[task].values()]
        title = _words.algorithm(algorithm)
        section.cards.append(Bars(title, ["Rate", "Ratio"], groups, footnotes(rows)))
    return section


def _ranked(curves: Mapping[Series, list[Result]], baseline: Series, keys: Keys) -> list[Bar]:
    rival = best(curves[baseline]) if baseline in curves else None
    return [
        Bar(keys.of(row), speed(row), [_rate(row), _times(row, rival) if rival else ""], _load(row))
        for row in map(best, curves.values())
    ]


def _throughput(tasks: Mapping[Task, Mapping[Series, list[Result]]], keys: Keys) -> Section:
    """With no two engines to compare, the algorithms are compared."""
    section = Section("engines", "Throughput", "The best rate of each algorithm; more is better.")
    rows = [best(curve) for curves in tasks.values() for curve in curves.values()]
    for (series, bulk), own in grouped(rows, lambda row: (Series.of(row), bool(row.bytes))).items():
        key = keys[series]
        groups = {
            part: [
                Bar(
                    replace(key, name=_words.algorithm(row.algorithm), detail=""),
                    speed(row),
                    [_rate(row)],
                    _load(row),
                )
                for row in group
            ]
            for part, group in grouped(own, lambda row: Task.of(row).part).items()
        }
        title = f"{'Ciphers and hashes' if bulk else 'Public keys'} on {key.name}"
        section.cards.append(Bars(title, ["Rate"], groups, footnotes(own), subtitle=key.detail))
    return section


def cpu_use(study: Study, keys: Keys) -> Section:
    section = Section(
        "cpu",
        "CPU use",
        "The callers' CPU time for one operation, at each engine's best rate; less leaves more for "
        "the application. A modelled figure is of the modelled machine's CPU, not of this one's.",
    )
    # What a simulator spends on this host says nothing about its device.
    rows = [
        row
        for curves in _at_one_size(study).values()
        for series, curve in curves.items()
        if (series.modelled or series not in study.devices) and (row := best(curve)).cpu_per_op
    ]
    for algorithm, own in grouped(rows, lambda row: row.algorithm).items():
        groups = {
            task.part: [_cpu_bar(keys, row) for row in group]
            for task, group in grouped(own, Task.of).items()
        }
        title, columns = _words.algorithm(algorithm), ["CPU time", "CPU busy"]
        section.cards.append(Bars(title, columns, groups, footnotes(own)))
    return section


def _cpu_bar(keys: Keys, row: Result) -> Bar:
    busy, remark = f"{row.cores or 0:.2f} cores", _load(row)
    if row.cpu_utilisation is not None:
        busy = f"{row.cpu_utilisation:.0%} of all"
    if row.unit_utilisation is not None and row.queue_wait is not None:
        wait = _words.duration(row.queue_wait)
        remark += f" · units {row.unit_utilisation:.0%} busy · queue wait {wait}"
    seconds = row.cpu_per_op or 0
    return Bar(keys.of(row), seconds, [_words.duration(seconds), busy], remark)


def for_scale(study: Study, keys: Keys) -> Section:
    section = Section(
        "published",
        "Published machines",
        "For scale: what others reported for machines and cards of 2003 to 2009, with the software "
        "of their day, beside the best rates in this report.",
    )
    for task, curves in _at_one_size(study).items():
        if published := list(_published(task)):
            rows = [best(curve) for curve in curves.values()]
            bars = [
                Bar(keys.of(row), speed(row) * (row.bytes or 1), [_rate(row)], _load(row))
                for row in rows
            ]
            bars += map(_published_bar, published)
            bars.sort(key=lambda bar: -bar.value)
            credit = f"Sources: {'; '.join(dict.fromkeys(each.source for each in published))}."
            section.cards.append(Bars(str(task), ["Rate"], {"": bars}, [*footnotes(rows), credit]))
    return section


def _published(task: Task) -> Iterator[Figure]:
    streamed_aes = task.algorithm.startswith("aes-128") and task.variant == INIT_ONCE
    wanted = ("cipher" if streamed_aes else task.algorithm, task.operation)
    if streamed_aes or not task.variant:
        yield from (each for each in figures() if (each.algorithm, each.operation) == wanted)


def _published_bar(figure: Figure) -> Bar:
    facts = [
        figure.clock_mhz and f"{figure.clock_mhz:,} MHz",
        figure.threads and _words.count(figure.threads, "caller"),
        figure.kind != "measured" and figure.kind,
        figure.algorithm == "cipher" and "cipher not stated",
    ]
    rate = _words.rate(figure.value, 1 if figure.unit == "bytes/s" else None)
    remark = ", ".join(each for each in facts if isinstance(each, str))
    return Bar(Key(figure.system, "published"), figure.value, [rate], remark)


def _at_one_size(study: Study) -> dict[Task, dict[Series, list[Result]]]:
    """Of several sizes of message, the one that most series have, or else nearest the usual."""
    return {
        task: study.curves[task]
        for tasks in grouped(study.curves, lambda task: task._replace(bytes=None)).values()
        for task in [
            max(
                tasks,
                key=lambda each: (len(study.curves[each]), -abs((each.bytes or 0) - _USUAL_BYTES)),
            )
        ]
    }


def _times(one: Result, other: Result) -> str:
    return f"{_words.ratio(speed(one) / speed(other))}×"


def _rate(row: Result) -> str:
    return _words.rate(speed(row), row.bytes) + sign(row)


def _load(row: Result) -> str:
    return f"batches of {row.batch:,}" if row.batch else _words.count(row.callers, "caller")
