"""Routes. A route is one operation on one key, checked once so that each call does little else."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar, TypeVarTuple

from ..._algorithms.base import Mechanism
from ..._util.threads import ThreadPool
from ..calls import bulk
from ..calls.deadline import Deadline
from ..calls.statistics import Statistics

R = TypeVar("R")
Args = TypeVarTuple("Args")
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Explanation:
    """Where an operation would run. It is false if the operation would not."""

    engine: str | None
    """The name that `stats` would give, or None if no engine would do it."""
    fallback_reason: str | None
    """Why the members before that one would not serve; with no engine, why none would."""

    def __bool__(self) -> bool:
        return self.engine is not None

    def __str__(self) -> str:
        outcome = f"runs on {self.engine}" if self.engine else "is unsupported"
        return f"{outcome} ({self.fallback_reason})" if self.fallback_reason else outcome


class Hop(NamedTuple):
    """One metaslot that a call passes through, and what it asks of the engine at the end."""

    statistics: Statistics
    member: str
    fallback_reason: str | None
    deadline: Deadline | None
    observed: bool


Hops = tuple[Hop, ...]
"""From the outermost metaslot inwards."""


def fallback_reasons(hops: Hops) -> str | None:
    return "; ".join(hop.fallback_reason for hop in hops if hop.fallback_reason) or None


class Route(ABC, Generic[R, *Args]):
    mechanism: Mechanism | None = None
    """With its defaults filled in."""
    batch_size = 1
    concurrency = 1
    workers: ThreadPool

    @abstractmethod
    def run(self, *arguments: *Args) -> R:
        """Do the operation. The arguments have been checked."""

    @abstractmethod
    def explain(self) -> Explanation: ...

    def mechanism_for(self, given: Mechanism | None) -> Mechanism | None:
        """Return what to pass to `run` for the caller's mechanism."""
        return given if given is not None and given._has_call_data else self.mechanism

    def run_all(
        self: Route[list[Result], list[Item], Mechanism | None],
        items: Iterator[Item],
        mechanism: Mechanism | None,
    ) -> list[Result]:
        """Do a bulk operation on any number of items, keeping the engine full."""
        return bulk.run_all(self, items, mechanism)


AnyRoute = Route[Any, *tuple[Any, ...]]


class WrappedRoute(Route[R, *Args]):
    """Another route, with `run` replaced by a function that does more around it."""

    def __init__(self, inner: Route[R, *Args], run: Callable[[*Args], R]) -> None:
        self._inner, self._run = inner, run
        self.mechanism, self.workers = inner.mechanism, inner.workers
        self.batch_size, self.concurrency = inner.batch_size, inner.concurrency

    def run(self, *arguments: *Args) -> R:
        return self._run(*arguments)

    def explain(self) -> Explanation:
        return self._inner.explain()
