"""Counting what each engine really served."""

from collections import defaultdict
from dataclasses import dataclass
from threading import get_ident
from typing import TypedDict

from ..._concurrency import reset_after_fork

RowName = tuple[str, str, str, str | None]
"""The engine, operation, algorithm and fallback reason."""


class StatsRow(TypedDict):
    """One row of `Engine.stats`. `count` includes `errors`, and `seconds` is their total time."""

    engine: str
    operation: str
    algorithm: str
    fallback_reason: str | None
    count: int
    errors: int
    seconds: float


@dataclass(slots=True)
class _Totals:
    count: int = 0
    errors: int = 0
    seconds: float = 0.0


class Counter:
    """The calls of one operation and algorithm on one engine, in this process."""

    def __init__(self) -> None:
        # Each thread has its own totals, so there is no lock for an interrupt to leave held.
        self.by_thread = defaultdict[int, _Totals](_Totals)
        reset_after_fork(self)

    def reset(self) -> None:
        self.by_thread.clear()

    def add(self, seconds: float, count: int = 1, errors: int = 0) -> None:
        totals = self.by_thread[get_ident()]
        totals.count += count
        totals.errors += errors
        totals.seconds += seconds


class Statistics:
    """The counters behind one engine's `stats`. A metaslot shares its members' counters."""

    def __init__(self) -> None:
        self._counters: dict[object, Counter] = {}
        self._row_names: dict[Counter, RowName] = {}

    def counter(self, name: RowName, *shared: tuple["Statistics", RowName]) -> Counter:
        """Return the counter that adds to this row, and to the `shared` rows of metaslots."""
        counter = self._counters.setdefault((name, *shared), Counter())
        for statistics, row_name in ((self, name), *shared):
            statistics._row_names[counter] = row_name
        return counter

    def rows(self) -> list[StatsRow]:
        rows = defaultdict[RowName, list[_Totals]](list)
        for counter, name in self._row_names.copy().items():
            rows[name] += counter.by_thread.copy().values()
        return [
            StatsRow(
                engine=engine,
                operation=operation,
                algorithm=algorithm,
                fallback_reason=reason,
                count=count,
                errors=sum(each.errors for each in totals),
                seconds=sum(each.seconds for each in totals),
            )
            for (engine, operation, algorithm, reason), totals in rows.items()
            if (count := sum(each.count for each in totals))
        ]
