"""The rows arranged for comparing: by what was timed, then by whose figures they are."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from .._catalogue import BATCH
from .._results import IMPORTED, MODEL, OK, WALL, Result
from . import _words

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

KINDS = {WALL: "measured", MODEL: "modelled", IMPORTED: "imported"}
SATURATED = 0.9
"""The share of its best rate at which an engine has reached its knee."""
_LEAST_DIFFERENCE = 0.1
_ALL_BUSY = 0.9
_LONGEST_NAME = 40
_BEST_KNOWN = ("rsa2048", "ecdsap256", "aes-128-cbc", "aes-256-gcm")


class Series(NamedTuple):
    """Whose figures they are. No line, bar or conclusion joins rows of two series."""

    engine: str
    clock: str
    source: str | None
    modelled: bool
    simulated: str | None
    """The device, in rows that were timed. A metaslot's other rows are a series of their own."""

    @staticmethod
    def of(row: Result) -> Series:
        modelled = MODEL in (row.clock, row.source_clock)
        return Series(row.engine, row.clock, row.source, modelled, None if modelled else row.device)


class Task(NamedTuple):
    """What was timed."""

    algorithm: str
    operation: str
    variant: str | None
    bytes: int | None

    @staticmethod
    def of(row: Result) -> Task:
        return Task(row.algorithm, row.operation, row.variant, row.bytes)

    @property
    def detail(self) -> str:
        size = _words.size(self.bytes) if self.bytes else None
        return ", ".join(filter(None, [self.variant, size]))

    @property
    def part(self) -> str:
        """What tells it from its algorithm's other tasks."""
        return ", ".join(filter(None, [_words.operation(self.operation), self.detail]))

    def __str__(self) -> str:
        name = _words.algorithm(self.algorithm)
        if not self.bytes or self.operation == "decrypt":
            name += f" {_words.operation(self.operation)}"
        return f"{name} ({self.detail})" if self.detail else name


class Study:
    def __init__(self, rows: Sequence[Result], cores: int, baseline: str | None = None) -> None:
        self.rows, self.cores = rows, cores
        self.series = list(dict.fromkeys(map(Series.of, rows)))
        self.short = _short_names(self.series)
        self.devices = {Series.of(row): row.device for row in rows if row.device}
        ok = [row for row in rows if row.status == OK and row.ops_per_second]
        order = list(dict.fromkeys([*_BEST_KNOWN, *(row.algorithm for row in ok)]))
        places = {algorithm: place for place, algorithm in enumerate(order)}
        ok.sort(key=lambda row: (places[row.algorithm], -(row.bytes or 0)))
        self.all_curves = {
            task: {
                series: sorted(curve, key=lambda row: (row.batch or 0, row.callers))
                for series, curve in grouped(of_task, Series.of).items()
            }
            for task, of_task in grouped(ok, Task.of).items()
        }
        """The rows that have a rate, in order of load. The best-known algorithms come first."""
        rated = set(map(Series.of, ok))
        # A simulator's wall rows show how well this host paced it. Its model speaks for the device.
        models = {(each.engine, each.source) for each in rated if each.modelled}
        self.subjects = [
            each
            for each in self.series
            if each in rated and (each.modelled or (each.engine, each.source) not in models)
        ]
        """The series that conclusions are drawn about."""
        self.singles = {
            task: kept
            for task, curves in self.all_curves.items()
            if task.variant != BATCH
            and (kept := {each: curves[each] for each in self.subjects if each in curves})
        }
        self.batches = {
            task: each for task, each in self.all_curves.items() if task.variant == BATCH
        }
        """Of every series, since no model speaks for them."""
        both = self.singles | self.batches
        self.curves = {task: both[task] for task in self.all_curves if task in both}
        simulators = {(each.engine, each.source) for each in self.devices}
        self.baseline = min(
            self.subjects,
            key=lambda each: (
                each.clock != WALL,
                (each.engine, each.source) in simulators,
                each.engine != baseline,
            ),
            default=None,
        )
        """What the others are compared with: a real engine measured here, if there is one."""

    def curves_of(self, series: Series) -> dict[Task, list[Result]]:
        return {task: each[series] for task, each in self.singles.items() if series in each}

    def name(self, series: Series) -> str:
        """For a sentence, so it says where the figures are from."""
        name, device = self.short[series.engine], self.devices.get(series)
        if series.modelled:
            name += f" (modelled {device})" if device else " (modelled)"
        elif device:
            name += f" (simulated {device})"
        return f"{name} in {series.source}" if series.source else name

    def fills_host(self, row: Result) -> bool:
        return row.clock == WALL and (row.cores or 0) >= _ALL_BUSY * self.cores

    def is_still_rising(self, curve: Sequence[Result]) -> bool:
        """Whether more callers than were tried might get more."""
        last = curve[-1]
        busiest = max(last.unit_utilisation or 0, last.cpu_utilisation or 0)
        return knee(curve) is last and busiest < _ALL_BUSY and not self.fills_host(last)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def speed(row: Result) -> float:
    return row.ops_per_second or 0.0


def best(curve: Iterable[Result]) -> Result:
    """Of equals, the first."""
    return max(curve, key=lambda row: float(f"{speed(row):.6g}"))


def knee(curve: Sequence[Result]) -> Result:
    """The lightest load that comes close to the best rate, or within the noise of it."""
    top = best(curve)
    return next(
        row for row in curve if speed(row) >= SATURATED * speed(top) or not verdict(top, row)
    )


def is_swept(curve: Sequence[Result]) -> bool:
    return len({row.callers for row in curve}) > 1


def matched(ours: Sequence[Result], theirs: Sequence[Result]) -> tuple[Result, Result]:
    """The best of each, among the numbers of callers that both have if there are any."""
    shared = {row.callers for row in ours} & {row.callers for row in theirs}
    one, other = (
        best(row for row in curve if row.callers in shared or not shared)
        for curve in (ours, theirs)
    )
    return one, other


def verdict(ours: Result, theirs: Result) -> int:
    """1 for faster, -1 for slower, and 0 if the difference is small or within the noise."""
    noise = ((ours.spread or 0) + (theirs.spread or 0)) / 4
    margin = 1 + max(_LEAST_DIFFERENCE, noise)
    return (speed(ours) > speed(theirs) * margin) - (speed(theirs) > speed(ours) * margin)


def outcome(ours: Result, theirs: Result) -> str:
    """The verdict in words, to go between their names."""
    if sign := verdict(ours, theirs):
        return "faster than" if sign > 0 else "slower than"
    slower, faster = sorted([speed(ours), speed(theirs)])
    close = faster <= slower * (1 + _LEAST_DIFFERENCE)
    return "about as fast as" if close else "within the noise of"


def overtaking(ours: Sequence[Result], theirs: Sequence[Result]) -> Result | None:
    """The lightest load from which `ours` is faster at each that both have, if there is one."""
    rivals = {(row.batch, row.callers): row for row in theirs}
    found = None
    for row in ours:
        if rival := rivals.get((row.batch, row.callers)):
            found = (found or row) if verdict(row, rival) > 0 else None
    return found


def _short_names(series: Sequence[Series]) -> dict[str, str]:
    """A token's name is a whole URI, so its kind stands for it where that is clear."""
    kinds = {each.engine: re.sub(r"(?s)^([\w.-]+):.*", r"\1", each.engine) for each in series}
    owners = grouped(series, lambda each: each.engine)
    sources = {name: {each.source for each in own} for name, own in owners.items()}
    of_kind = grouped(kinds, kinds.__getitem__)
    short = {}
    for number, (name, kind) in enumerate(kinds.items(), 1):
        alike = [other for other in of_kind[kind] if other != name]
        if alike and len(name) <= _LONGEST_NAME:
            short[name] = name
        elif any(sources[name] & sources[other] for other in alike):
            short[name] = f"{kind}#{number}"
        else:  # if there are others, their files tell them apart
            short[name] = kind
    return short
