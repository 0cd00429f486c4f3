"""From timed samples to a row of results."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from statistics import median
from typing import Any

from .._common.results import PERCENTILES, Failure, Result

Served = Counter[tuple[str, str | None]]
"""Counts of operations, by the engine that served them and the reason for any fallback to it."""


@dataclass(frozen=True)
class Sample:
    """One process's share of one repeat. The clock is the same in every process."""

    ops: int
    start: float
    end: float
    latencies: list[float]
    cpu_seconds: float = 0.0


@dataclass
class Measurement:
    """A row that is gathered repeat by repeat. `row` says what is timed, and has no figures."""

    row: Result
    failure: Failure | None = None
    ops: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    rates: list[float] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)
    served: Served = field(default_factory=Served)

    def add(self, samples: Sequence[Sample]) -> None:
        """Add one repeat, which lasted from the first process's start to the last one's end."""
        ops = sum(each.ops for each in samples)
        seconds = max(each.end for each in samples) - min(each.start for each in samples)
        if self.row.offered_rate:  # answers that come in a bunch are no faster than the calls
            seconds = max(seconds, ops / self.row.offered_rate)
        self.ops += ops
        self.seconds += seconds
        self.cpu_seconds += sum(each.cpu_seconds for each in samples)
        self.rates.append(ops / seconds)
        self.latencies += [latency for each in samples for latency in each.latencies]

    def result(self) -> Result:
        if self.failure:
            return self.row.failed(self.failure)
        engines = by_engine(self.served)
        return replace(
            self.row,
            ops=self.ops,
            seconds=self.seconds,
            # Dividing by CPU time would flatter any engine whose callers wait for a device.
            ops_per_second=self.ops / self.seconds,
            cpu_seconds=None if self.row.cpu_seconds is None else self.cpu_seconds,
            latency=percentiles(self.latencies),
            repeats=self.rates,
            spread=spread(self.rates),
            served_by={name: n / engines.total() for name, n in engines.most_common()} or None,
            fallback_reason="; ".join(fallback_reasons(self.served)) or None,
        )


def count_served(stats: Iterable[Mapping[str, Any]]) -> Served:
    served = Served()
    for row in stats:
        served[row["engine"], row["fallback_reason"]] += row["count"] - row["errors"]
    return served


def by_engine(served: Served) -> Counter[str]:
    return sum((Counter({engine: count}) for (engine, _), count in served.items()), Counter())


def fallback_reasons(served: Served) -> list[str]:
    return list(dict.fromkeys(reason for (_, reason), _ in served.most_common() if reason))


def percentiles(latencies: Sequence[float]) -> dict[str, float] | None:
    """Return the percentiles by nearest rank."""
    if not (ordered := sorted(latencies)):
        return None
    return {name: ordered[ceil(len(ordered) * int(name[1:]) / 100) - 1] for name in PERCENTILES}


def spread(rates: Sequence[float]) -> float | None:
    """Return the range of the rates over their median."""
    return (max(rates) - min(rates)) / median(rates) if len(rates) > 1 else None
