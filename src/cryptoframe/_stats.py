"""Counting what each engine really served."""

from __future__ import annotations

import os
import threading
import weakref
from typing import NamedTuple, TypedDict

_MOST_RECENT = 512


class StatsRow(TypedDict):
    engine: str
    operation: str
    algorithm: str
    fallback_reason: str | None
    count: int
    errors: int
    seconds: float


class Counter:
    """The calls of one operation and algorithm on one engine."""

    def __init__(self, operation: str, algorithm: str) -> None:
        self.operation = operation
        self.algorithm = algorithm
        self.reset()
        _counters.add(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._count = self._errors = 0
        self._seconds = 0.0
        self._recent: list[float] = []

    def add(self, seconds: float) -> None:
        """Never waits, so a finaliser may call it. Appending is atomic, and beats a lock."""
        self._recent.append(seconds)
        if len(self._recent) > _MOST_RECENT and self._lock.acquire(blocking=False):
            try:
                self._fold()
            finally:
                self._lock.release()

    def add_failure(self, seconds: float) -> None:
        self.add_batch(seconds, 1, failed=True)

    def add_batch(self, seconds: float, count: int, *, failed: bool) -> None:
        with self._lock:
            self._count += count
            self._errors += count * failed
            self._seconds += seconds

    def _fold(self) -> None:
        folded = self._recent[:]
        del self._recent[: len(folded)]
        self._count += len(folded)
        self._seconds += sum(folded)

    def totals(self) -> tuple[int, int, float]:
        with self._lock:
            self._fold()
            return self._count, self._errors, self._seconds


class Ledger:
    """The counters behind one engine's `stats`. A metaslot's are in its members' ledgers too."""

    def __init__(self) -> None:
        self._entries: list[tuple[str, str | None, Counter]] = []

    def enter(self, engine: str, fallback_reason: str | None, counter: Counter) -> None:
        self._entries.append((engine, fallback_reason, counter))

    def rows(self) -> list[StatsRow]:
        rows: dict[tuple[str | None, ...], StatsRow] = {}
        for engine, reason, counter in self._entries[:]:
            count, errors, seconds = counter.totals()
            empty = StatsRow(
                engine=engine,
                operation=counter.operation,
                algorithm=counter.algorithm,
                fallback_reason=reason,
                count=0,
                errors=0,
                seconds=0.0,
            )
            row = rows.setdefault((engine, counter.operation, counter.algorithm, reason), empty)
            row["count"] += count
            row["errors"] += errors
            row["seconds"] += seconds
        return [row for row in rows.values() if row["count"]]


class Referral(NamedTuple):
    """A metaslot's note on the work that it sends to a member."""

    ledger: Ledger
    member: str
    fallback_reason: str | None


Referrals = tuple[Referral, ...]
"""From the outermost metaslot inwards."""


def reasons(referrals: Referrals) -> str | None:
    return "; ".join(each.fallback_reason for each in referrals if each.fallback_reason) or None


_counters: weakref.WeakSet[Counter] = weakref.WeakSet()


def _start_afresh() -> None:
    """Statistics are per process, and a lock may have been held by a thread that is now gone."""
    for counter in _counters:
        counter.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
