"""From timed samples to a row of results."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import pairwise
from math import ceil
from statistics import median
from typing import Any, NamedTuple

import cryptoframe as cf

from .._common.results import PERCENTILES, Failure, Result

REPEATS = 5
"""The consecutive parts of a row's slices whose rates give its spread."""
SATURATED = 0.9
"""The share of its best rate at which an engine has reached its knee."""

Served = Counter[tuple[str, str | None]]
"""Counts of operations, by the engine that served them and the reason for any fallback to it."""


class Sample(NamedTuple):
    """One process's share of one slice. The clock is the same in every process."""

    calls: int
    start: float
    end: float
    latencies: list[float]
    cpu_seconds: float = 0.0


class Slice(NamedTuple):
    ops: int
    seconds: float


@dataclass
class Measurement:
    """A row that is gathered slice by slice. `row` says what is timed, and has no figures."""

    row: Result
    failure: Failure | None = None
    cpu_seconds: float = 0.0
    slices: list[Slice] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)
    served: Served = field(default_factory=Served)

    def add(self, samples: Sequence[Sample]) -> None:
        """Add one slice, which lasted from the first process's start to the last one's end."""
        ops = sum(each.calls for each in samples) * (self.row.batch or 1)
        seconds = max(each.end for each in samples) - min(each.start for each in samples)
        if self.row.offered_rate:  # Answers that come in a bunch are no faster than the calls.
            seconds = max(seconds, ops / self.row.offered_rate)
        self.slices.append(Slice(ops, seconds))
        self.cpu_seconds += sum(each.cpu_seconds for each in samples)
        self.latencies += [latency for each in samples for latency in each.latencies]

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        try:
            yield
        except (Failure, cf.Error) as error:
            self.row = replace(self.row, checked_by=None)
            self.failure = error if isinstance(error, Failure) else Failure(str(error))

    def result(self) -> Result:
        if self.failure:
            return self.row.failed(self.failure)
        engines = by_engine(self.served)
        reasons = dict.fromkeys(reason for (_, reason), _ in self.served.most_common())
        cuts = sorted({ceil(n * len(self.slices) / REPEATS) for n in range(REPEATS + 1)})
        repeats = [_rate(self.slices[start:end]) for start, end in pairwise(cuts)]
        return replace(
            self.row,
            ops=sum(each.ops for each in self.slices),
            seconds=sum(each.seconds for each in self.slices),
            ops_per_second=_rate(self.slices),
            cpu_seconds=None if self.row.cpu_seconds is None else self.cpu_seconds,
            latency=percentiles(self.latencies),
            repeats=repeats,
            spread=(max(repeats) - min(repeats)) / median(repeats) if repeats[1:] else None,
            slices=[_rate([each]) for each in self.slices],
            served_by={name: n / engines.total() for name, n in engines.most_common()} or None,
            fallback_reason="; ".join(filter(None, reasons)) or None,
        )


def _rate(slices: Sequence[Slice]) -> float:
    """Divide by elapsed time. CPU time would flatter an engine whose callers wait for a device."""
    return sum(each.ops for each in slices) / sum(each.seconds for each in slices)


def count_served(stats: Iterable[Mapping[str, Any]]) -> Served:
    served = Served()
    for row in stats:
        served[row["engine"], row["fallback_reason"]] += row["count"] - row["errors"]
    return served


def by_engine(served: Served) -> Counter[str]:
    return sum((Counter({engine: count}) for (engine, _), count in served.items()), Counter())


def percentiles(latencies: Sequence[float]) -> dict[str, float] | None:
    """Return the percentiles by nearest rank."""
    if not (ordered := sorted(latencies)):
        return None
    return {name: ordered[ceil(len(ordered) * int(name[1:]) / 100) - 1] for name in PERCENTILES}
