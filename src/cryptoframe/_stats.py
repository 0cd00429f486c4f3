"""Counting what each engine really served."""

import os
import threading
import weakref
from typing import TypedDict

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
        with self._lock:
            self._count += 1
            self._errors += 1
            self._seconds += seconds

    def _fold(self) -> None:
        folded = self._recent[:]
        del self._recent[: len(folded)]
        self._count += len(folded)
        self._seconds += sum(folded)

    def row(self, engine: str) -> StatsRow:
        with self._lock:
            self._fold()
            return StatsRow(
                engine=engine,
                operation=self.operation,
                algorithm=self.algorithm,
                fallback_reason=None,
                count=self._count,
                errors=self._errors,
                seconds=self._seconds,
            )


_counters: weakref.WeakSet[Counter] = weakref.WeakSet()


def _start_afresh() -> None:
    """Statistics are per process, and a lock may have been held by a thread that is now gone."""
    for counter in _counters:
        counter.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
