"""Counting what each engine really served."""

from threading import get_ident
from typing import TypedDict

from ..._concurrency import reset_after_fork


class StatsRow(TypedDict):
    """One row of `Engine.stats`. `count` includes `errors`, and `seconds` is their total time."""

    engine: str
    operation: str
    algorithm: str
    fallback_reason: str | None
    count: int
    errors: int
    seconds: float


class _Totals:
    __slots__ = ("count", "errors", "seconds")

    def __init__(self) -> None:
        self.count = self.errors = 0
        self.seconds = 0.0


class Counter:
    """The calls of one operation and algorithm on one engine, in this process."""

    def __init__(self, operation: str, algorithm: str) -> None:
        self.operation, self.algorithm = operation, algorithm
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        # Each thread has its own totals, so there is no lock for an interrupt to leave held.
        self._by_thread: dict[int, _Totals] = {}

    def add(self, seconds: float, count: int = 1, errors: int = 0) -> None:
        try:
            totals = self._by_thread[get_ident()]
        except KeyError:
            totals = self._by_thread[get_ident()] = _Totals()
        totals.count += count
        totals.seconds += seconds
        if errors:
            totals.errors += errors

    def add_to(self, row: StatsRow) -> None:
        for totals in self._by_thread.copy().values():
            row["count"] += totals.count
            row["errors"] += totals.errors
            row["seconds"] += totals.seconds


class Statistics:
    """The counters behind one engine's `stats`. A metaslot shares its members' counters."""

    def __init__(self) -> None:
        self._entries: list[tuple[str, str | None, Counter]] = []

    def include(self, engine: str, fallback_reason: str | None, counter: Counter) -> None:
        self._entries.append((engine, fallback_reason, counter))

    def rows(self) -> list[StatsRow]:
        rows: dict[tuple[str | None, ...], StatsRow] = {}
        for engine, reason, counter in self._entries[:]:
            empty = StatsRow(
                engine=engine,
                operation=counter.operation,
                algorithm=counter.algorithm,
                fallback_reason=reason,
                count=0,
                errors=0,
                seconds=0.0,
            )
            key = engine, counter.operation, counter.algorithm, reason
            counter.add_to(rows.setdefault(key, empty))
        return [row for row in rows.values() if row["count"]]
