"""What operations have lately taken on each member."""

from collections import defaultdict, deque
from collections.abc import Sequence
from math import inf
from statistics import median_low

from ..members import Member

_MIN_SAMPLES, _MAX_SAMPLES = 3, 7
_SAMPLING_SHARE = 0.005
"""The share of working time for calls that test whether a slower member has become faster."""
_BEST_TIME_DRIFT = 1.02


class _Record:
    def __init__(self) -> None:
        self.samples: deque[tuple[float, float]] = deque(maxlen=_MAX_SAMPLES)
        self.seconds, self.cpu_seconds = inf, 0.0
        """Medians, once there are enough samples."""
        self.best = inf
        self.last_call = 0.0
        self.next_sample = 0.0
        """When to time the member again, measured in the seconds that all members have worked."""


class Costs:
    """The times of one operation, algorithm and size. A race between threads can lose a sample."""

    def __init__(self) -> None:
        self._records = defaultdict[Member, _Record](_Record)
        self._worked = 0.0

    def of(self, member: Member) -> float:
        return self._records[member].seconds

    def least(self, member: Member) -> float:
        """Return the member's quickest recent call, which did not wait for other callers."""
        return self._records[member].best

    def ranking(self, members: Sequence[Member]) -> list[Member]:
        return sorted(members, key=lambda member: (self._overloads_host(member), self.of(member)))

    def claim_sample(self, ranking: Sequence[Member]) -> Member | None:
        """Return the member that the next call should go to for timing, if any is due."""
        for member in ranking:
            if self.of(member) == inf:
                return member
        for member in ranking[1:]:
            if (record := self._records[member]).next_sample <= self._worked:
                record.next_sample = self._worked + record.last_call / _SAMPLING_SHARE
                return member
        return None

    def add_untimed(self, seconds: float) -> None:
        self._worked += seconds

    def add(self, member: Member, seconds: float, cpu_seconds: float, operations: int = 1) -> None:
        record, each = self._records[member], max(seconds, 1e-9) / operations
        promising = all(each < other.seconds for other in self._records.copy().values())
        record.samples.append((each, cpu_seconds / operations))
        record.best, record.last_call = min(each, record.best * _BEST_TIME_DRIFT), seconds
        if len(samples := record.samples.copy()) >= _MIN_SAMPLES:
            record.seconds, record.cpu_seconds = map(median_low, zip(*samples, strict=True))
        self._worked += seconds
        soon = promising and not self._overloads_host(member)
        record.next_sample = self._worked + (0 if soon else seconds / _SAMPLING_SHARE)

    def _overloads_host(self, member: Member) -> bool:
        """Return whether the member's CPU time on this host exceeds another's total time.

        Such a member may answer one call sooner, but would be slower with all the callers on it.
        """
        others = (r.best for each, r in self._records.copy().items() if each is not member)
        return self._records[member].cpu_seconds > min(others, default=inf)
