"""The rows arranged for comparing: by what was timed, then by whose figures they are."""

import math
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from ..._common.results import MODEL, OK, WALL, Result, engine_kind
from .._cases import BATCH, DEFAULT
from .._measurement import SATURATED
from ..pairing import FEWEST_PAIRS, Ratio, paired_ratio
from . import _words

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
Curve = list[Result]
"""The rows of one task in one series, in order of load."""

_LEAST_DIFFERENCE, _ABOUT_EQUAL = 1.05, 1.1
# Two processes that do the same work can differ by this factor in every slice, for as long as they
# live. Pairing cannot see that, so each interval is widened by it.
_PROCESS_BIAS = 1.02
# Lord's range test: the mean of n repeats is within this share of their range, 19 times in 20.
_RANGE_FACTORS = {2: 6.35, 3: 1.3, 4: 0.72}
_ALL_BUSY = 0.9
_LONGEST_NAME = 40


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
    device: str | None
    """The simulated device. The rows that a metaslot's other members served have none."""
    extrapolated: bool

    @staticmethod
    def of(row: Result) -> "Series":
        modelled = MODEL in (row.clock, row.source_clock)
        return Series(
            row.engine, row.clock, row.source, modelled, row.device, bool(row.extrapolated)
        )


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

    def __str__(self) -> str:
        name = _words.algorithm(self.algorithm)
        if not self.bytes or self.operation == "decrypt":
            name += f" {_words.OPERATIONS.get(self.operation, self.operation)}"
        size = _words.size(self.bytes) if self.bytes else None
        details = ", ".join(filter(None, [(self.padding or "").upper(), self.variant, size]))
        return f"{name} ({details})" if details else name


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
        """The name that stands for each engine in tables and sentences."""
        rated = [row for row in rows if row.status == OK and row.rate]
        order = list(dict.fromkeys([*DEFAULT, *(row.algorithm for row in rated)]))
        places = {algorithm: place for place, algorithm in enumerate(order)}
        rated.sort(key=lambda row: (places[row.algorithm], -(row.bytes or 0)))
        self.open_loop = [row for row in rated if row.offered_rate and row.latency]
        rated = [row for row in rated if not row.offered_rate]
        with_rates = set(map(Series.of, rated))
        # A simulator's wall rows show how well this host paced it. Its model speaks for the device.
        models = {(each.engine, each.source) for each in with_rates if each.modelled}
        self.subjects = [
            each
            for each in self.series
            if each in with_rates and (each.modelled or (each.engine, each.source) not in models)
        ]
        """The series that conclusions are drawn about."""
        self.curves = {
            task: {
                series: sorted(curve, key=lambda row: (row.batch or 0, row.callers))
                for series, curve in grouped(of_task, Series.of).items()
            }
            for task, of_task in grouped(rated, Task.of).items()
        }
        """Every closed-loop row that has a rate. The best-known algorithms come first."""
        simulators = {(each.engine, each.source) for each in self.series if each.device}
        ranked = sorted(self.subjects, key=lambda each: each.engine != baseline)
        ranked.sort(key=lambda each: (each.clock != WALL, (each.engine, each.source) in simulators))
        self.baseline = next(iter(ranked), None)
        """What the others are compared with: a real engine measured here, if there is one."""

    def curves_of(self, series: Series, *, batches: bool = False) -> dict[Task, Curve]:
        """Return a series' curves of single calls, or else those of batches."""
        own = {task: each[series] for task, each in self.curves.items() if series in each}
        return {task: curve for task, curve in own.items() if (task.variant == BATCH) == batches}

    def identities(self, rows: Iterable[Result]) -> list[str]:
        """Return lines that give these rows' engines in full, and name their devices."""
        lines = []
        for row in rows:
            short = self.short[row.engine]
            if short != row.engine:
                lines.append(f"{short} is {row.engine}")
            if row.device:
                lines.append(f"{short} simulates the {row.device}")
            elif row.device_info:
                facts = ", ".join(f"{name} {fact}" for name, fact in row.device_info.items())
                lines.append(f"{short}{f' in {row.source}' if row.source else ''}: {facts}")
        return list(dict.fromkeys(lines))

    def name(self, series: Series) -> str:
        """Name a series for a sentence, which has to say where the figures are from."""
        name, device = self.short[series.engine], series.device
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
    """Return the best of each. Unless one run swept both, keep to the callers that both have."""
    shared = {row.callers for row in ours} & {row.callers for row in theirs}
    if not shared or (ours[0].source == theirs[0].source and is_swept(ours) and is_swept(theirs)):
        return best(ours), best(theirs)
    one, other = (best(row for row in rows if row.callers in shared) for rows in (ours, theirs))
    return one, other


def ratio(ours: Result, theirs: Result) -> Ratio:
    """Compare two rates: slice by slice if they took turns, or else by their repeats."""
    took_turns = ours.source == theirs.source and len(ours.slices) == len(theirs.slices)
    if took_turns and len(ours.slices) >= FEWEST_PAIRS and all(theirs.slices):
        value, low, high = paired_ratio(ours.slices, theirs.slices)
        return Ratio(value, low / _PROCESS_BIAS, high * _PROCESS_BIAS)
    margins = (_RANGE_FACTORS.get(len(r.repeats), 0.51) * (r.spread or 0) for r in (ours, theirs))
    value, margin = ours.rate / theirs.rate, 1 + math.hypot(*margins)
    return Ratio(value, value / margin, value * margin)


def verdict(ours: Result, theirs: Result) -> int:
    """Return 1 for faster, -1 for slower, and 0 if the difference is small or within the noise."""
    value, low, high = ratio(ours, theirs)
    timed_once = any(row.spread is None and not Series.of(row).modelled for row in (ours, theirs))
    least = _ABOUT_EQUAL if timed_once else _LEAST_DIFFERENCE
    return (low > 1 and value > least) - (high < 1 and value < 1 / least)


def outcome(ours: Result, theirs: Result) -> str:
    """Return the verdict in words, to go between their names."""
    _, low, high = ratio(ours, theirs)
    close = low >= 1 / _ABOUT_EQUAL and high <= _ABOUT_EQUAL
    neither = "about as fast as" if close else "within the noise of"
    return {1: "faster than", -1: "slower than", 0: neither}[verdict(ours, theirs)]


def overtaking(ours: Curve, theirs: Curve) -> Result | None:
    """Return the lightest load from which `ours` is faster at every load that both have."""
    others, found = {(row.batch, row.callers): row for row in theirs}, None
    for row in ours:
        if other := others.get((row.batch, row.callers)):
            found = (found or row) if verdict(row, other) > 0 else None
    return found


def _short_names(series: Collection[Series]) -> dict[str, str]:
    """Shorten a token's name, which is a whole URI, to its kind wherever that is clear."""
    kinds = {s.engine: engine_kind(s.engine) for s in series if re.match(r"[\w.-]+:", s.engine)}
    short = {each.engine: each.engine for each in series}
    for number, (name, kind) in enumerate(kinds.items(), 1):
        alike = [s for s in series if s.engine != name and kinds.get(s.engine, s.engine) == kind]
        if not alike or len(name) > _LONGEST_NAME:
            # Namesakes from different files are told apart by the files' names.
            clash = {s.source for s in alike} & {s.source for s in series if s.engine == name}
            short[name] = f"{kind}#{number}" if clash else kind
    return short
