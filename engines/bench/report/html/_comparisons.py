"""The sections that set engines beside one another, and beside published machines."""

from collections.abc import Callable, Iterable

from ...._common.published import Figure, figures
from ...._common.results import Result
from ..._cases import BATCH, INIT_ONCE
from .. import _words
from .._analysis import Analysis, Curve, Series, Task, best, grouped, matched, outcome, ratio
from .._words import load
from ._cards import Bar, BarChart, Section, Style, Styles, compared, footnotes, sign

_USUAL_BYTES = 8192
_MAX_TILES = 8


def at_a_glance(analysis: Analysis, styles: Styles) -> tuple[str, list[Bar]]:
    """Return the best-known task that engines can be compared at, and each one's best rate."""
    if not (tasks := _at_one_size(analysis)):
        return "", []
    task = max(tasks, key=lambda task: (len(tasks[task]) > 1, task.variant != BATCH))
    batched = {} if task.variant else tasks.get(task._replace(variant=BATCH), {})
    # An engine that is built for batches is at its best in them.
    curves = {series: [*curve, *batched.get(series, ())] for series, curve in tasks[task].items()}
    tiles, baseline = [], analysis.baseline
    for series, curve in list(curves.items())[:_MAX_TILES]:
        row, words = best(curve), ""
        if baseline and baseline in curves and series != baseline:
            theirs = (curves if series in batched else tasks[task])[baseline]
            one, other = matched(curve, theirs)  # as in the findings: at the same load
            words = f"{outcome(one, other).capitalize()} {styles.of(other).name}"
            if one is not row or other is not best(theirs):
                words += f" with {load(one if other is best(theirs) else other)}"
            words += f": {_words.times(ratio(one, other))}"
        tiles.append(_rate_bar(styles.of(row), row, words, " ".join(footnotes([row]))))
    return str(task), tiles


def side_by_side(analysis: Analysis, styles: Styles) -> Section:
    shared = {task: curves for task, curves in _at_one_size(analysis).items() if len(curves) > 1}
    if not shared or not (baseline := analysis.baseline):
        return _throughput(analysis, styles)

    def bar(row: Result) -> Bar:
        theirs = shared[Task.of(row)].get(baseline)
        if not theirs or Series.of(row) == baseline:
            return _rate_bar(styles.of(row), row, "", "")
        times = ratio(row, best(theirs))
        return _rate_bar(styles.of(row), row, _words.factor(times.value), _words.interval(times))

    rows = [row for row in _best_rows(analysis) if Task.of(row) in shared]
    lead = f"The best rate of each, and its ratio to the best of {analysis.name(baseline)}."
    return Section(
        "engines",
        "Engines side by side",
        lead,
        by_algorithm(rows, ["Rate", "Ratio", "95%"], bar),
        4,
    )


def _throughput(analysis: Analysis, styles: Styles) -> Section:
    """With no two engines to compare, compare the algorithms."""

    def bar(row: Result) -> Bar:
        return _rate_bar(
            styles.of(row)._replace(name=_words.algorithm(row.algorithm), detail=""), row
        )

    cards, rows = [], _best_rows(analysis)
    for (style, bulk), own in grouped(rows, lambda row: (styles.of(row), bool(row.bytes))).items():
        title = f"{'Ciphers and hashes' if bulk else 'Public keys'} on {style.name}"
        cards.append(BarChart(title, ["Rate"], _by_part(own, bar), footnotes(own), style.detail))
    return Section(
        "engines", "Throughput", "The best rate of each algorithm; more is better.", cards
    )


def cpu_use(analysis: Analysis, styles: Styles) -> Section:
    def bar(row: Result) -> Bar:
        busy, remark, seconds = f"{row.busy_cores or 0:.2f} cores", load(row), row.cpu_per_op or 0
        if row.cpu_utilisation is not None:
            busy = f"{row.cpu_utilisation:.0%} of all"
        if row.unit_utilisation is not None and row.queue_wait is not None:
            wait = _words.duration(row.queue_wait)
            remark += f" · units {row.unit_utilisation:.0%} busy · queue wait {wait}"
        return Bar(styles.of(row), seconds, [_words.duration(seconds), busy], remark)

    # What a simulator spends on this host says nothing about its device.
    rows = [row for row in _best_rows(analysis) if row.cpu_per_op and not Series.of(row).simulated]
    lead = (
        "The callers' CPU time for one operation, at each engine's best rate; less leaves more for "
        "the application. A modelled figure is of the modelled machine's CPU, not of this one's."
    )
    return Section("cpu", "CPU use", lead, by_algorithm(rows, ["CPU time", "CPU busy"], bar))


def published_machines(analysis: Analysis, styles: Styles) -> Section:
    cards = []
    for task, rows in grouped(_best_rows(analysis), Task.of).items():
        streamed_aes = task.algorithm.startswith("aes-128") and task.variant == INIT_ONCE
        wanted = ("cipher" if streamed_aes else task.algorithm, task.operation)
        published = [each for each in figures() if (each.algorithm, each.operation) == wanted]
        if published and (streamed_aes or not (task.variant or task.padding)):
            bars = [*(_rate_bar(styles.of(row), row) for row in rows), *map(_published, published)]
            bars.sort(key=lambda bar: -bar.value)
            credit = f"Sources: {'; '.join(dict.fromkeys(each.source for each in published))}."
            cards.append(BarChart(str(task), ["Rate"], {"": bars}, [*footnotes(rows), credit]))
    lead = (
        "For scale: what others reported for machines and cards of 2003 to 2009, with the software "
        "of their day, beside the best rates in this report."
    )
    return Section("published", "Published machines", lead, cards)


def by_algorithm(
    rows: Iterable[Result],
    columns: list[str],
    bar: Callable[[Result], Bar],
    one_scale: bool = False,
) -> list[BarChart]:
    """Return a chart for each algorithm, with a group of bars for each of its tasks."""
    return [
        BarChart(_words.algorithm(name), columns, _by_part(own, bar), footnotes(own), "", one_scale)
        for name, own in grouped(rows, lambda row: row.algorithm).items()
    ]


def _by_part(rows: list[Result], bar: Callable[[Result], Bar]) -> dict[str, list[Bar]]:
    groups = grouped(rows, lambda row: Task.of(row).part)
    return {part: list(map(bar, group)) for part, group in groups.items()}


def _rate_bar(style: Style, row: Result, *cells: str) -> Bar:
    rate = _words.rate(row.rate, row.bytes) + sign(row)
    return Bar(style, row.rate * (row.bytes or 1), [rate, *cells], load(row))


def _published(figure: Figure) -> Bar:
    facts = [
        figure.clock_mhz and f"{figure.clock_mhz:,} MHz",
        figure.threads and _words.count(figure.threads, "caller"),
        figure.kind != "measured" and figure.kind,
        figure.algorithm == "cipher" and "cipher not stated",
    ]
    rate = _words.rate(figure.value, 1 if figure.unit == "bytes/s" else None)
    remark = ", ".join(each for each in facts if isinstance(each, str))
    return Bar(Style(figure.system, "published"), figure.value, [rate], remark)


def _best_rows(analysis: Analysis) -> list[Result]:
    return [best(curve) for curves in _at_one_size(analysis).values() for curve in curves.values()]


def _at_one_size(analysis: Analysis) -> dict[Task, dict[Series, Curve]]:
    """Of several sizes of message, keep the one that most series have, or nearest the usual."""

    curves = {task: each for task, each in compared(analysis).items() if each}

    def rank(task: Task) -> tuple[int, int]:
        return len(curves[task]), -abs((task.bytes or 0) - _USUAL_BYTES)

    sized = grouped(curves, lambda task: task._replace(bytes=None)).values()
    return {task: curves[task] for task in (max(tasks, key=rank) for tasks in sized)}
