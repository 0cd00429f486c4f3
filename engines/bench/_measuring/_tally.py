"""A row of results, gathered repeat by repeat."""

from collections import Counter
from dataclasses import asdict, dataclass, field, replace

from .._catalogue import Case
from .._results import ERROR, Result, percentiles, spread
from ._worker import Failure, Sample, Server


@dataclass(eq=False)
class Tally:
    engine: str
    case: Case
    threads: int
    processes: int
    failure: Failure | None = None
    checked_by: str | None = None
    ops: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    repeats: list[float] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)
    served: Counter[Server] = field(default_factory=Counter)

    def add(self, samples: list[Sample]) -> None:
        """One repeat, which lasted from the first process's start to the last one's end."""
        ops = sum(each.calls for each in samples) * (self.case.batch or 1)
        seconds = max(each.end for each in samples) - min(each.start for each in samples)
        self.ops += ops
        self.seconds += seconds
        self.cpu_seconds += sum(each.cpu_seconds for each in samples)
        self.repeats.append(ops / seconds)
        self.latencies += [latency for each in samples for latency in each.latencies]
        for each in samples:
            self.served.update(each.served)

    def result(self) -> Result:
        row = Result(
            engine=self.engine, **asdict(self.case), threads=self.threads, processes=self.processes
        )
        if self.failure:  # it has no rate, however well it began
            status, reason = self.failure.status, self.failure.reason
            return replace(row, status=status, reason=reason, errors=int(status == ERROR))
        served = self.served.most_common()
        engines = Counter[str]()
        for (engine, _), count in served:
            engines[engine] += count
        shares = {engine: count / engines.total() for engine, count in engines.most_common()}
        reasons = dict.fromkeys(reason for (_, reason), _ in served if reason)
        return replace(
            row,
            ops=self.ops,
            seconds=self.seconds,
            # Not over CPU time, which would flatter any engine whose callers wait for a device.
            ops_per_second=self.ops / self.seconds,
            cpu_seconds=self.cpu_seconds,
            latency=percentiles(self.latencies),
            repeats=self.repeats,
            spread=spread(self.repeats),
            checked_by=self.checked_by,
            served_by=shares or {self.engine: 1.0},
            fallback_reason="; ".join(reasons) or None,
        )
