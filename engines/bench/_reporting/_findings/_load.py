"""Findings on how an engine must be used: with how many callers, in batches, as a stream."""

from collections.abc import Iterator

from ..._catalogue import BATCH, INIT_ONCE, INIT_PER_OP
from ..._results import WALL, Finding, Result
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
    matched,
    speed,
    verdict,
)
from ._phrases import clock, example, loaded, rate, sentence, tasks, times

_COLLAPSED = 0.6
_MOSTLY_IDLE = 0.5


def draw(study: Study) -> Iterator[Finding]:
    for topic in (_knees, _idle, _collapses, _batching, _variants):
        for series in study.subjects:
            yield from topic(study, series)


def _knees(study: Study, series: Series) -> Iterator[Finding]:
    curves = study.curves_of(series)

    def need(curve: list[Result]) -> str:
        if knee(curve) is curve[0]:
            flat = speed(curve[0]) >= SATURATED * speed(best(curve))
            return f"{'gains nothing' if flat else 'shows no clear gain'} from more callers"
        more = " or more" if study.is_still_rising(curve) else ""
        return f"needs {knee(curve).callers} callers{more} to saturate"

    swept = [each for each in curves.values() if is_swept(each) and not _held_back(each)]
    for claim, group in grouped(swept, need).items():
        rows, curve = [each[0] for each in group], group[0]
        first, bend = curve[0], knee(curve)
        if bend is first:
            evidence = f"{loaded(first)}, and {loaded(curve[-1])}."
        else:
            evidence = f"{loaded(bend)}, {times(bend, first)} its rate with {first.callers}."
        if bend.unit_utilisation is not None and bend.cpu_utilisation is not None:
            evidence += (
                f" With {bend.callers}, its units are {bend.unit_utilisation:.0%} busy "
                f"and its CPU {bend.cpu_utilisation:.0%}."
            )
        elif study.fills_host(bend):
            evidence += f" That fills this host's {_words.count(study.cores, 'core')}."
        if study.is_still_rising(curve):
            evidence += " No more were tried."
        elif bend is not first:
            fewer = curve[curve.index(bend) - 1].callers
            if bend.callers > 2 * fewer:
                evidence += f" Fewer may do: nothing between {fewer} and {bend.callers} was tried."
        yield Finding(
            f"{study.name(series)} {claim} for {tasks(rows, curves)}.",
            clock(series),
            evidence=example(rows) + evidence,
        )


def _held_back(curve: list[Result]) -> bool:
    """If so, its shape is the host's, and says nothing about the simulated device."""
    return any(row.kept_up is False for row in curve)


def _idle(study: Study, series: Series) -> Iterator[Finding]:
    """With one number of callers there is no knee, but idle hardware shows that it lies ahead."""
    curves = study.curves_of(series)
    rows = [curve[0] for curve in curves.values() if not (is_swept(curve) or _held_back(curve))]
    if idle := [(row, why) for row in rows if (why := _idleness(row, study.cores))]:
        rows, (first, why) = [row for row, _ in idle], idle[0]
        yield Finding(
            f"{study.name(series)} may do more with more callers for {tasks(rows, curves)}.",
            clock(series),
            evidence=sentence(
                f"{example(rows)}{why} with {_words.count(first.callers, 'caller')}. "
            )
            + "Try several numbers of threads to find its best.",
        )


def _idleness(row: Result, cores: int) -> str | None:
    if row.unit_utilisation is not None:
        if max(row.unit_utilisation, row.cpu_utilisation or 0) < _MOSTLY_IDLE:
            return f"only {row.unit_utilisation:.0%} of its units' time is used"
    # Python's threads mostly take turns, so a process that fills one core is not waiting.
    elif row.clock == WALL and row.cores and row.cores < _MOSTLY_IDLE * min(row.processes, cores):
        return f"only {row.cores:.0%} of one core is used"
    return None


def _collapses(study: Study, series: Series) -> Iterator[Finding]:
    curves = study.curves_of(series)
    fallen = [
        (best(each), each[-1])
        for each in curves.values()
        if verdict(best(each), each[-1]) and speed(each[-1]) < _COLLAPSED * speed(best(each))
        if not _held_back(each)
    ]
    if fallen:
        rows, (top, last) = [row for row, _ in fallen], fallen[0]
        yield Finding(
            f"{study.name(series)} slows down with too many callers for {tasks(rows, curves)}.",
            clock(series),
            evidence=f"{example(rows)}{loaded(top)} falls to {loaded(last)}.",
        )


def _batching(study: Study, series: Series) -> Iterator[Finding]:
    for task, curve in study.curves_of(series).items():
        batches = study.curves.get(task._replace(variant=BATCH), {}).get(series)
        if batches and task.variant is None:
            single = curve[0]
            helps = verdict(best(batches), single) > 0
            batch = knee(batches) if helps else best(batches)
            size = f"batches of {batch.batch or 1:,}"
            claim = f"needs {size} to come near its best" if helps else "gains little from batches"
            yield Finding(
                f"{study.name(series)} {claim} for {Task.of(single)}.",
                clock(series),
                evidence=f"{rate(batch)} in {size}, against {loaded(single)} and no batches.",
            )
            return  # the best-known algorithm stands for the rest


def _variants(study: Study, series: Series) -> Iterator[Finding]:
    curves = study.curves_of(series)
    pairs = [
        matched(curves[streamed], curve)
        for task, curve in curves.items()
        if task.variant == INIT_PER_OP and (streamed := task._replace(variant=INIT_ONCE)) in curves
    ]
    if not pairs:
        return
    algorithm = pairs[0][0].algorithm
    by_size = {once.bytes or 0: (once, each) for once, each in pairs if once.algorithm == algorithm}
    gains = [
        f"{times(*by_size[size])} the rate at {_words.size(size)}"
        for size in (min(by_size), max(by_size))
    ]
    outcome = {1: "is faster than", -1: "is slower than", 0: "is much the same as"}
    small, large = (verdict(*by_size[size]) for size in (min(by_size), max(by_size)))
    only = "" if small == large else f" of {_words.size(min(by_size))}"
    yield Finding(
        f"On {study.name(series)}, setting {_words.algorithm(algorithm)} up once "
        f"{outcome[small]} setting it up for each message{only}.",
        clock(series),
        evidence=f"{INIT_ONCE} gives {_words.listed(gains)}.",
    )
