"""A row of results, gathered repeat by repeat."""

from dataclasses import asdict, dataclass, field
from math import ceil
from statistics import median
from typing import Any

from ._catalogue import Case
from ._worker import Failure, Sample


@dataclass(eq=False)
class Row:
    engine: str
    case: Case
    threads: int
    processes: int
    clock: str = "wall"
    failure: Failure | None = None
    checked_by: str | None = None
    ops: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    repeats: list[float] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)

    def add(self, samples: list[Sample]) -> None:
        """One repeat, which lasted from the first process's start to the last one's end."""
        ops = sum(each.ops for each in samples)
        seconds = max(each.end for each in samples) - min(each.start for each in samples)
        self.ops += ops
        self.seconds += seconds
        self.cpu_seconds += sum(each.cpu_seconds for each in samples)
        self.repeats.append(ops / seconds)
        self.latencies += [latency for each in samples for latency in each.latencies]

    def fail(self, failure: Failure) -> None:
        """A row that failed has no rate, however well it began."""
        self.failure, self.checked_by = failure, None
        self.ops, self.seconds, self.cpu_seconds = 0, 0.0, 0.0
        self.repeats, self.latencies = [], []

    @property
    def status(self) -> str:
        return self.failure.status if self.failure else "ok"

    @property
    def rate(self) -> float | None:
        """Over elapsed time. CPU time would flatter any engine whose callers wait for a device."""
        return self.ops / self.seconds if self.ops else None

    @property
    def spread(self) -> float | None:
        if len(self.repeats) < 2:
            return None
        return (max(self.repeats) - min(self.repeats)) / median(self.repeats)

    @property
    def latency(self) -> dict[str, float] | None:
        """Percentiles by nearest rank."""
        self.latencies.sort()
        count = len(self.latencies)
        if not count:
            return None
        return {f"p{rank}": self.latencies[ceil(count * rank / 100) - 1] for rank in (50, 95, 99)}

    def as_json(self) -> dict[str, Any]:
        return {
            "engine": self.engine,
            **asdict(self.case),
            "threads": self.threads,
            "processes": self.processes,
            "clock": self.clock,
            "status": self.status,
            "reason": self.failure.reason if self.failure else None,
            "errors": int(self.status == "error"),
            "ops": self.ops,
            "seconds": self.seconds,
            "ops_per_second": self.rate,
            "cpu_seconds": self.cpu_seconds,
            "latency": self.latency,
            "repeats": self.repeats,
            "spread": self.spread,
            "checked_by": self.checked_by,
        }
