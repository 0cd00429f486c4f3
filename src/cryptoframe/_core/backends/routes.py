"""A route is one operation on one key with one mechanism, which is checked only once."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from time import perf_counter
from typing import Any, Generic, NamedTuple, TypeVar

from ..._algorithms.base import Mechanism
from ..._concurrency import Task, ThreadPool
from ..._util.arguments import MAX_CALL_BYTES
from ..calls.deadline import Deadline
from ..calls.statistics import Statistics

T = TypeVar("T")
R = TypeVar("R")

# An engine without batches gets chunks that take about this long. That hides the cost of waking a
# thread, and still lets all the threads finish at about the same time.
_CHUNK_SECONDS = 0.01
_MAX_CHUNK_BYTES = 1 << 24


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
"""The metaslots that a call passes through, from the outermost inwards."""


@dataclass(eq=False)
class Route(Generic[T, R]):
    """The route of single calls. To add a step to one, `dataclasses.replace` its `run`."""

    run: Callable[[T, Any], R]
    """Does the operation on an input with a mechanism. The caller has checked both."""
    explain: Callable[[], Explanation]
    mechanism: Mechanism | None = None
    """The mechanism that the route was made for, with its defaults filled in."""
    has_defaults: bool = False
    """Whether `run` gets `mechanism`. Otherwise it gets the caller's, with its own IV or AAD."""
    max_bytes: int = MAX_CALL_BYTES
    """The most data that one call may have."""

    def mechanism_for(self, given: Mechanism | None) -> Mechanism | None:
        """Return what to pass to `run` for the caller's mechanism."""
        return self.mechanism if self.has_defaults else given


@dataclass(eq=False, kw_only=True)
class BulkRoute(Route[list[Any], list[Any]]):
    """The route that signs or verifies lists. It keeps the engine full for a single caller."""

    workers: ThreadPool
    batch_size: int = 1
    concurrency: int = 1
    window: int = 0
    """If this is set, `run` fills the engine by itself, and takes this many items at a time."""

    def run_all(self, items: Iterator[Any], mechanism: Mechanism | None) -> list[Any]:
        """Run the items in chunks on the workers, and return the results in order.

        Only the calling thread reads `items`, and it reads at most a few chunks ahead.
        """

        def timed(chunk: list[Any]) -> tuple[list[Any], float]:
            start = perf_counter()
            return self.run(chunk, mechanism), max(perf_counter() - start, 1e-9)

        results: list[Any] = []
        if self.window:
            while window := _take(items, self.window):
                results += self.run(window, mechanism)
            return results
        first = _take(items, size := self.batch_size)
        if not (following := first and _take(items, size)):  # One chunk is not worth a thread.
            return first and self.run(first, mechanism)
        in_flight: deque[Task[tuple[list[Any], float]]] = deque()
        try:
            in_flight.append(self.workers.submit(partial(timed, first)))
            while in_flight or following:
                # A metaslot's concurrency and batch size change when a member comes back.
                limit = self.concurrency + 1 if self.batch_size > 1 else 2 * self.concurrency
                while following and len(in_flight) < limit:
                    in_flight.append(self.workers.submit(partial(timed, following)))
                    following = _take(items, size)
                in_flight[0].wait()
                done, seconds = in_flight.popleft().result()
                results += done
                fitting = max(1, min(2 * size, int(_CHUNK_SECONDS * len(done) / seconds)))
                size = self.batch_size if self.batch_size > 1 else fitting
        finally:
            for task in in_flight:
                task.abandon()
        return results


AnyRoute = Route[Any, Any]


def _take(items: Iterator[Any], count: int) -> list[Any]:
    """Read up to `count` messages or `(signature, message)` pairs, or fewer if they are large."""
    chunk, room = [], _MAX_CHUNK_BYTES
    for item in islice(items, count):
        chunk.append(item)
        room -= len(item if type(item) is bytes else item[1])
        if room <= 0:
            break
    return chunk
