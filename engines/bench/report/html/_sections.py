"""The charts of each section of the page. page.html has the sections' titles and words."""

import re
from collections.abc import Callable, Iterable, Iterator

from ...._common.published import Figure, figures
from ...._common.results import IMPORTED, MODEL, PERCENTILES, WALL, Result
from ...._common.tables import counted
from ..._cases import BATCH, INIT_ONCE, INIT_PER_OP
from .. import _words
from .._analysis import Analysis, Series, Task, best, grouped, is_swept, knee, overtaking, ratio
from .._words import algorithm, caveats, duration, load
from ._charts import Axis, Bar, BarChart, LineChart, Style, footnotes

KINDS = {WALL: "measured", MODEL: "modelled", IMPORTED: "imported"}

_COLOURS = 8
_USUAL_BYTES = 8192
_SIZED = re.compile(r"(rsa|dsa|ffdh|ecdsa|ecdh)p?([1-9]\d{0,5})")
_CALLERS = Axis("Callers", lambda row: row.callers)
_BATCH = Axis("Batch size", lambda row: row.batch or 1)
_MESSAGE = Axis("Message", lambda row: row.bytes or 1, lambda x: _words.size(int(x)))
_KEY = Axis("Key bits", lambda row: int(_SIZED.sub(r"\2", row.algorithm)), str)
_OFFERED = Axis("Calls offered per second", lambda row: row.offered_rate or 0)
_OPERATIONS = Axis("Operations per second", lambda row: row.rate)
_MEGABYTES = Axis("MB per second", lambda row: row.rate * (row.bytes or 1) / 1e6)


class Sections:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._owners = list(dict.fromkeys((each.engine, each.source) for each in analysis.series))
        self.kinds = {self._style(rows[0]).kind for rows in analysis.series.values()}
        self._curves = [
            curve
            for task, curves in analysis.curves.items()
            for series, curve in curves.items()
            if series in analysis.subjects or task.variant == BATCH  # A batch has no model.
        ]
        self._best = list(map(best, self._curves))
        # Of several sizes of message, keep the one that most series have, or nearest the usual.
        self._at_one_size = [
            row
            for rows in grouped(self._best, lambda r: Task.of(r)._replace(bytes=None)).values()
            for row in max(grouped(rows, Task.of).values(), key=_how_comparable)
        ]

    def glance(self) -> Iterator[BarChart]:
        """Chart the best-known task that engines share, in batches too."""
        tasks = grouped(self._at_one_size, Task.of)
        if task := max(tasks, key=lambda t: (len(tasks[t]) > 1, t.variant != BATCH), default=None):
            batched = [] if task.variant else tasks.get(task._replace(variant=BATCH), [])
            rows = list(map(best, grouped(tasks[task] + batched, Series.of).values()))
            yield BarChart(str(task), ["Rate"], {"": list(map(self._bar, rows))}, footnotes(rows))

    def offered(self) -> Iterator[LineChart]:
        p99 = _latency("p99", "p99")._replace(goal=self._analysis.goals.max_p99)
        for rows in grouped(self._analysis.open_loop, lambda r: (Task.of(r), r.callers)).values():
            marks = {id(row): "behind" for row in rows if row.fell_behind}
            title = f"{Task.of(rows[0])} with {load(rows[0])}"
            yield LineChart(title, grouped(rows, self._style), _OFFERED, p99, marks)

    def engines(self) -> list[BarChart]:
        baseline = self._analysis.baseline
        bases = {Task.of(row): row for row in self._at_one_size if Series.of(row) == baseline}

        def bar(row: Result) -> Bar:
            if (base := bases.get(Task.of(row), row)) is row:
                return self._bar(row)
            times = ratio(row, base)
            return self._bar(row, _words.factor(times.value), _words.interval(times))

        columns = ["Rate", "Ratio", "95%"] if self._analysis.subjects[1:] else ["Rate"]
        return _by_algorithm(self._at_one_size, columns, bar)

    def callers(self) -> Iterator[LineChart]:
        swept = (curve for curve in self._curves if is_swept(curve) and not curve[0].batch)
        for task, curves in grouped(swept, lambda curve: Task.of(curve[0])).items():
            rising = self._analysis.is_still_rising
            marks = {id(knee(each)): "still rising" if rising(each) else "knee" for each in curves}
            rows = [row for curve in self._analysis.curves[task].values() for row in curve]
            yield self._rates(str(task), rows, _CALLERS, marks)

    def batches(self) -> Iterator[LineChart]:
        batched = (curve for curve in self._curves if curve[0].batch)
        for task, curves in grouped(batched, lambda curve: Task.of(curve[0])).items():
            theirs = next((c for c in curves if Series.of(c[0]) == self._analysis.baseline), [])
            marks = {id(overtaking(each, theirs)): "overtakes" for each in curves}
            title, rows = str(task._replace(variant=None)), [row for c in curves for row in c]
            yield self._rates(title, rows, _BATCH, marks)
            if timed := grouped((row for row in rows if row.latency), self._style):
                yield LineChart(title, timed, _BATCH, _latency("Time for a batch", "p50"), {})

    def latency(self) -> list[BarChart]:
        def bar(row: Result) -> Bar:
            times = [(row.latency or {})[rank] for rank in PERCENTILES]
            cells = [duration(each) + "".join(caveats(row)) for each in times]
            return Bar(self._style(row), times[0], cells, load(row))

        rows = {id(row): row for curve in self._curves for row in (curve[0], knee(curve))}.values()
        return _by_algorithm([r for r in rows if r.latency and not r.batch], PERCENTILES, bar)

    def keys(self) -> Iterator[LineChart]:
        def family(row: Result) -> Task:
            return Task.of(row)._replace(algorithm=_SIZED.sub(r"\1", row.algorithm), bytes=None)

        sized = (row for row in self._best if _SIZED.fullmatch(row.algorithm) and not row.batch)
        for task, rows in grouped(sized, family).items():
            if any(line[1:] for line in grouped(rows, Series.of).values()):
                yield self._rates(str(task), rows, _KEY, {})

    def messages(self) -> Iterator[BarChart | LineChart]:
        def variant(row: Result) -> Style:
            name, kind, colour, detail = self._style(row)
            colour = None if row.variant == INIT_PER_OP else colour
            return Style(f"{name} {row.variant or ''}".strip(), kind, colour, detail)

        bulk = (row for row in self._best if row.bytes)
        for rows in grouped(bulk, lambda r: (r.algorithm, r.variant and Series.of(r))).values():
            title, lines = algorithm(rows[0].algorithm), grouped(rows, variant)
            if len({row.bytes for row in rows}) > 1:
                yield LineChart(title, lines, _MESSAGE, _MEGABYTES, {})
            elif rows[0].variant:
                bars = [self._bar(row)._replace(style=variant(row)) for row in rows]
                yield BarChart(title, ["Rate"], {"": bars}, footnotes(rows))

    def cpu(self) -> list[BarChart]:
        def bar(row: Result) -> Bar:
            busy, remark, time = f"{row.busy_cores or 0:.2f} cores", load(row), row.cpu_per_op or 0
            if row.cpu_utilisation is not None:
                busy = f"{row.cpu_utilisation:.0%} of all"
                remark += f" · units {row.unit_utilisation or 0:.0%} busy"
                remark += f" · queue wait {duration(row.queue_wait or 0)}"
            return Bar(self._style(row), time, [duration(time), busy], remark)

        # What a simulator spends on this host says nothing about its device.
        rows = [
            r for r in self._at_one_size if r.cpu_per_op and (r.cpu_utilisation or not r.device)
        ]
        return _by_algorithm(rows, ["CPU time", "CPU busy"], bar)

    def published(self) -> Iterator[BarChart]:
        for task, rows in grouped(self._at_one_size, Task.of).items():
            streamed_aes = task.algorithm.startswith("aes-128") and task.variant == INIT_ONCE
            wanted = ("cipher" if streamed_aes else task.algorithm, task.operation)
            found = [each for each in figures() if (each.algorithm, each.operation) == wanted]
            if found and (streamed_aes or not (task.variant or task.padding)):
                bars = [*map(self._bar, rows), *map(_published_bar, found)]
                bars.sort(key=lambda bar: -bar.value)
                credit = f"Sources: {'; '.join(dict.fromkeys(each.source for each in found))}."
                yield BarChart(str(task), ["Rate"], {"": bars}, [*footnotes(rows), credit])

    def _style(self, row: Result) -> Style:
        """An engine has one colour, whether it was measured or modelled."""
        series = Series.of(row)
        kind = "modelled" if series.modelled else "simulated" if row.device else KINDS[row.clock]
        details = row.device, "extrapolated" * series.extrapolated, row.source
        colour = self._owners.index((row.engine, row.source)) % _COLOURS
        name = self._analysis.short[row.engine]
        return Style(name, kind, colour, ", ".join(filter(None, details)))

    def _bar(self, row: Result, *cells: str) -> Bar:
        rate = _words.rate(row.rate, row.bytes) + "".join(caveats(row))
        return Bar(self._style(row), row.rate * (row.bytes or 1), [rate, *cells], load(row))

    def _rates(self, title: str, rows: list[Result], x: Axis, marks: dict[int, str]) -> LineChart:
        y = _MEGABYTES if rows[0].bytes else _OPERATIONS
        return LineChart(title, grouped(rows, self._style), x, y, marks)


def _how_comparable(rows: list[Result]) -> tuple[int, int]:
    return len(rows), -abs((rows[0].bytes or 0) - _USUAL_BYTES)


def _latency(title: str, rank: str) -> Axis:
    return Axis(title, lambda row: (row.latency or {})[rank] or 1e-9, duration)


def _by_algorithm(
    rows: Iterable[Result], columns: Iterable[str], bar: Callable[[Result], Bar]
) -> list[BarChart]:
    """Return a chart for each algorithm, with a group of bars for each of its tasks."""
    charts = []
    for name, own in grouped(rows, lambda row: row.algorithm).items():
        groups = {str(task): list(map(bar, some)) for task, some in grouped(own, Task.of).items()}
        charts.append(BarChart(algorithm(name), list(columns), groups, footnotes(own)))
    return charts


def _published_bar(figure: Figure) -> Bar:
    facts = [
        figure.clock_mhz and f"{figure.clock_mhz:,} MHz",
        figure.threads and counted(figure.threads, "caller"),
        figure.kind != "measured" and figure.kind,
        figure.algorithm == "cipher" and "cipher not stated",
    ]
    rate = _words.rate(figure.value, 1 if figure.unit == "bytes/s" else None)
    remark = ", ".join(each for each in facts if isinstance(each, str))
    return Bar(Style(figure.system, "published"), figure.value, [rate], remark)
