"""The parts that findings are put together from."""

from collections.abc import Iterable, Sequence

from ..._results import IMPORTED, MODEL, WALL, Result
from .. import _words
from .._study import Series, Task, grouped, speed


def tasks(rows: Iterable[Result], among: Iterable[Task]) -> str:
    """An algorithm's name alone stands for all of its tasks."""
    everything = grouped(among, lambda task: task.algorithm)
    ours = dict.fromkeys(map(Task.of, rows))
    names = []
    for algorithm, some in grouped(ours, lambda task: task.algorithm).items():
        every = everything[algorithm]
        if len(some) == len(every) > 1:
            names.append(_words.algorithm(algorithm))
        elif len(some) > 2:
            names.append(f"{_words.algorithm(algorithm)} ({len(some)} of its {len(every)} cases)")
        else:
            names += map(str, some)
    return _words.listed(names)


def example(rows: Sequence[Result]) -> str:
    """What follows is about the first row, which needs naming if there are others."""
    task = Task.of(rows[0])
    if len({row.algorithm for row in rows}) > 1:
        return f"For {task}: "
    return f"For {task.part}: " if len(rows) > 1 else ""


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def rate(row: Result) -> str:
    """With its caveat, since a finding gets quoted without the others."""
    text = _words.rate(speed(row), row.bytes)
    if row.kept_up is False:
        return f"{text} (the host's limit, not the device's)"
    if row.clock == IMPORTED and row.source_clock is None:
        return f"{text} (perhaps over CPU time)"
    return text


def loaded(row: Result) -> str:
    return f"{rate(row)} with {_words.count(row.callers, 'caller')}"


def times(one: Result, other: Result) -> str:
    return f"{_words.ratio(speed(one) / speed(other))} times"


def clock(*series: Series) -> str:
    """That of the least direct figures."""
    if any(each.modelled for each in series):
        return MODEL
    return IMPORTED if any(each.clock == IMPORTED for each in series) else WALL
