"""A route is one operation on one key with one mechanism, which is checked only once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar, TypeVarTuple

from ..._algorithms.base import Mechanism
from ..._concurrency import ThreadPool
from ..._util.arguments import MAX_CALL_BYTES
from ..calls import bulk
from ..calls.deadline import Deadline
from ..calls.statistics import Statistics

R = TypeVar("R")
Args = TypeVarTuple("Args")


@dataclass(frozen=True)
class Explanation:
    """Where an operation would run, from `Engine.explain`. It is false if no engine would do it."""

    engine: str | None
    """The name that `stats` would give, or None if no engine would do it."""
    fallback_reason: str | None
    """Why a metaslot's earlier members would not serve or, if `engine` is None, why none would."""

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


@dataclass(eq=False)
class Route(Generic[R, *Args]):
    """The route of single calls. To add a step to one, `dataclasses.replace` its `run`."""

    run: Callable[[*Args], R]
    """Does the operation. The caller has checked the arguments."""
    explain: Callable[[], Explanation]
    mechanism: Mechanism | None = None
    """The mechanism, with its defaults filled in."""
    max_bytes: int = MAX_CALL_BYTES
    """The most data that one call may have."""

    def mechanism_for(self, given: Mechanism | None) -> Mechanism | None:
        """Return what to pass to `run` for the caller's mechanism."""
        return given if given is not None and given._has_call_data else self.mechanism


@dataclass(eq=False, kw_only=True)
class BulkRoute(Route[list[Any], list[Any], Mechanism | None]):
    """The route that signs or verifies lists. It says how much work fills the engine."""

    workers: ThreadPool
    batch_size: int = 1
    concurrency: int = 1
    window: int = 0
    """If this is set, `run` fills the engine by itself, and takes this many items at a time."""

    def run_all(self, items: Iterator[Any], mechanism: Mechanism | None) -> list[Any]:
        """Return the results of any number of items, keeping the engine full."""
        if not self.window:
            return bulk.run_all(self, items, mechanism)
        results = []
        while window := bulk.take(items, self.window):
            results += self.run(window, mechanism)
        return results


AnyRoute = Route[Any, *tuple[Any, ...]]
