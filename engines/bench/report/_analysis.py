"""The rows arranged for comparing: by what was timed, then by whose figures they are."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from ..._common.results import MODEL, OK, WALL, Result, engine_kind
from .._cases import BATCH
from . import _words

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
Curve = list[Result]
"""The rows of one task in one series, in order of load."""

SATURATED = 0.9  # the share of its best rate at which an engine has reached its knee
_LEAST_DIFFERENCE = 0.1
_ALL_BUSY = 0.9
_LONGEST_NAME = 40
_BEST_KNOWN = ("rsa2048", "ecdsap256", "aes-128-cbc", "aes-256-gcm")


class Goals(NamedTuple):
    max_p99: float | None = None
    """In seconds."""
    searched: bool = False
    """Whether the offered rates are the steps of a search, of which only one needs to hold."""
    min_ratio: float | None = None


class Series(NamedTuple):
    """Whose figures they are. No line, bar or conclusion joins rows of two series."""

    engine: str
    clock: str
    source: str | None
    modelled: bool
    simulated: str | None
    """The device, in rows that were timed. A metaslot's other rows are a series of their own."""
    extrapolated: bool

    @staticmethod
    def of(row: Result) -> "Series":
        modelled = MODEL in (row.clock, row.source_clock)
        device = None if modelled else row.device
        return Series(row.engine, row.clock, row.source, modelled, device, bool(row.extrapolated))


class Task(NamedTuple):
    """What was timed."""

    algorithm: str
    operation: str
    variant: str | None = None
    bytes: int | None = None
    padding: str | None = None

    @staticmethod
    def of(row: Result) -> "Task":
        return Task(row.algorithm, row.operation, row.variant, row.bytes, row.padding)

    @property
    def details(self) -> list[str]:
        size = _words.size(self.bytes) if self.bytes else None
        return [each for each in ((self.padding or "").upper(), self.variant, size) if each]

    @property
    def part(self) -> str:
        """The words that tell it from its algorithm's other tasks."""
        return ", ".join([_words.operation(self.operation), *self.details])

    def __str__(self) -> str:
        name = _words.algorithm(self.algorithm)
        if not self.bytes or self.operation == "decrypt":
            name += f" {_words.operation(self.operation)}"
        return f"{name} ({', '.join(self.details)})" if self.details else name


class Analysis:
    def __init__(
        self,
        rows: Sequence[Result],
        cores: int,
        baseline: str | None = None,
        goals: Goals | None = None,
    ) -> None:
        self.rows, self.cores, self.goals = rows, cores, goals or Goals()
        self.series = grouped(rows, Series.of)
        self.tasks = set(map(Task.of, rows))
        self.short = _short_names(self.series)
        self.devices = {Series.of(row): row.device for row in rows if row.device}
        rated = [row for row in rows if row.status == OK and row.rate]
        order = list(dict.fromkeys([*_BEST_KNOWN, *(row.algorithm for row in rated)]))
        places = {algorithm: place for place, algorithm in enumerate(order)}
        rated.sort(key=lambda row: (places[row.algorithm], -(row.bytes or 0)))
        self.open_loop = [row for row in rated if row.offered_rate and row.latency]
        rated = [row for row in rated if not row.offered_rate]
        self.all_curves = _curves(rated)
        """Every closed-loop row that has a rate. The best-known algorithms come first."""
        with_rates = set(map(Series.of, rated))
        # A simulator's wall rows show how well this host paced it. Its model speaks for the device.
        models = {(each.engine, each.source) for each in with_rates if each.modelled}
        self.subjects = [
            each
            for each in self.series
            if each in with_rates and (each.modelled or (each.engine, each.source) not in models)
        ]
        """The series that conclusions are drawn about."""
        subjects = set(self.subjects)
        self.curves = _curves(r for r in rated if r.variant == BATCH or Series.of(r) in subjects)
        """The subjects' curves, and every series' batches, for which there is no model."""
        self.singles = {task: each for task, each in self.curves.items() if task.variant != BATCH}
        self.batches = {task: each for task, each in self.curves.items() if task.variant == BATCH}
        simulators = {(each.engine, each.source) for each in self.devices}
        self.baseline = min(
            self.subjects,
            key=lambda s: (
                s.clock != WALL,
                (s.engine, s.source) in simulators,
                s.engine != baseline,
            ),
            default=None,
        )
        """What the others are compared with: a real engine measured here, if there is one."""

    def curves_of(self, series: Series) -> dict[Task, Curve]:
        return {task: each[series] for task, each in self.singles.items() if series in each}

    def name(self, series: Series) -> str:
        """Name a series for a sentence, which has to say where the figures are from."""
        name, device = self.short[series.engine], self.devices.get(series)
        if series.modelled or device:
            kind = f"{'modelled' if series.modelled else 'simulated'} {device or ''}".strip()
            name += f" ({kind}{', extrapolated' * series.extrapolated})"
        return f"{name} in {series.source}" if series.source else name

    def fills_host(self, row: Result) -> bool:
        return row.clock == WALL and (row.busy_cores or 0) >= _ALL_BUSY * self.cores

    def is_still_rising(self, curve: Curve) -> bool:
        """Whether more callers than were tried might get more."""
        last = curve[-1]
        busiest = max(last.unit_utilisation or 0, last.cpu_utilisation or 0)
        return knee(curve) is last and busiest < _ALL_BUSY and not self.fills_host(last)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def by_offered_rate(rows: Iterable[Result]) -> Curve:
    return sorted(rows, key=lambda row: row.offered_rate or 0)


def best(curve: Iterable[Result]) -> Result:
    """Return the fastest row, or the first of several equals."""
    return max(curve, key=lambda row: float(f"{row.rate:.6g}"))


def knee(curve: Curve) -> Result:
    """Return the lightest load that comes close to the best rate, or within the noise of it."""
    top = best(curve)
    return next(row for row in curve if row.rate >= SATURATED * top.rate or not verdict(top, row))


def is_swept(curve: Curve) -> bool:
    return len({row.callers for row in curve}) > 1


def matched(ours: Curve, theirs: Curve) -> tuple[Result, Result]:
    """Return the best of each, among the numbers of callers that both have if there are any."""
    shared = {row.callers for row in ours} & {row.callers for row in theirs}
    one, other = (
        best(r for r in rows if r.callers in shared or not shared) for rows in (ours, theirs)
    )
    return one, other


def noise(one: Result, other: Result) -> float:
    """Return the share by which two rates may differ by chance: half their mean spread."""
    return ((one.spread or 0) + (other.spread or 0)) / 4


def verdict(ours: Result, theirs: Result) -> int:
    """Return 1 for faster, -1 for slower, and 0 if the difference is small or within the noise."""
    margin = 1 + max(_LEAST_DIFFERENCE, noise(ours, theirs))
    return (ours.rate > theirs.rate * margin) - (theirs.rate > ours.rate * margin)


def outcome(ours: Result, theirs: Result) -> str:
    """Return the verdict in words, to go between their names."""
    close = max(ours.rate, theirs.rate) <= min(ours.rate, theirs.rate) * (1 + _LEAST_DIFFERENCE)
    neither = "about as fast as" if close else "within the noise of"
    return {1: "faster than", -1: "slower than", 0: neither}[verdict(ours, theirs)]


def overtaking(ours: Curve, theirs: Curve) -> Result | None:
    """Return the lightest load from which `ours` is faster at every load that both have."""
    others, found = {(row.batch, row.callers): row for row in theirs}, None
    for row in ours:
        if other := others.get((row.batch, row.callers)):
            found = (found or row) if verdict(row, other) > 0 else None
    return found


def _curves(rows: Iterable[Result]) -> dict[Task, dict[Series, Curve]]:
    return {
        task: {
            series: sorted(curve, key=lambda row: (row.batch or 0, row.callers))
            for series, curve in grouped(of_task, Series.of).items()
        }
        for task, of_task in grouped(rows, Task.of).items()
    }


def _short_names(series: Iterable[Series]) -> dict[str, str]:
    """A token's name is a whole URI, so its kind stands for it where that is clear."""
    owners = grouped(series, lambda each: each.engine)
    kinds = {name: engine_kind(name) if re.match(r"[\w.-]+:", name) else name for name in owners}
    sources = {name: {each.source for each in own} for name, own in owners.items()}
    of_kind, short = grouped(kinds, kinds.__getitem__), {}
    for number, (name, kind) in enumerate(kinds.items(), 1):
        alike = [other for other in of_kind[kind] if other != name]
        if alike and len(name) <= _LONGEST_NAME:
            short[name] = name
        else:  # namesakes from different files are told apart by those
            clash = any(sources[name] & sources[other] for other in alike)
            short[name] = f"{kind}#{number}" if clash else kind
    return short
