"""Keeping an engine full for one caller of `sign_many` or `verify_many`."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice
from time import perf_counter
from typing import Any, Protocol, TypeVar

from ..._algorithms.base import Mechanism
from ..._concurrency import Task, ThreadPool

Item = TypeVar("Item")
Result = TypeVar("Result")

# An engine without batches gets chunks that take about this long. That hides the cost of waking a
# thread, and still lets all the threads finish at about the same time.
_CHUNK_SECONDS = 0.01
_MAX_CHUNK_BYTES = 1 << 24


class BulkRoute(Protocol[Item, Result]):
    batch_size: int
    concurrency: int
    workers: ThreadPool

    def run(self, items: list[Item], mechanism: Mechanism | None, /) -> list[Result]: ...


def run_all(
    route: BulkRoute[Item, Result], items: Iterator[Item], mechanism: Mechanism | None
) -> list[Result]:
    """Run the items in chunks on the route's workers, and return the results in order.

    Only the calling thread reads `items`, and it reads at most a few chunks ahead.
    """

    def timed(chunk: list[Item]) -> tuple[list[Result], float]:
        start = perf_counter()
        return route.run(chunk, mechanism), max(perf_counter() - start, 1e-9)

    size = route.batch_size
    first = take(items, size)
    following = take(items, size) if first else []
    if not following:  # A single chunk is not worth a thread.
        return route.run(first, mechanism) if first else []
    results: list[Result] = []
    in_flight: deque[Task[tuple[list[Result], float]]] = deque()
    try:
        in_flight.append(route.workers.submit(partial(timed, first)))
        while in_flight or following:
            # A metaslot's concurrency and batch size change when a member comes back.
            limit = route.concurrency + 1 if route.batch_size > 1 else 2 * route.concurrency
            while following and len(in_flight) < limit:
                in_flight.append(route.workers.submit(partial(timed, following)))
                following = take(items, size)
            in_flight[0].wait()
            done, seconds = in_flight.popleft().result()
            results += done
            fitting = max(1, min(2 * size, int(_CHUNK_SECONDS * len(done) / seconds)))
            size = route.batch_size if route.batch_size > 1 else fitting
    finally:
        for task in in_flight:
            task.abandon()
    return results


def take(items: Iterator[Any], count: int) -> list[Any]:
    """Read up to `count` messages or `(signature, message)` pairs, or fewer if they are large."""
    chunk, room = [], _MAX_CHUNK_BYTES
    for item in islice(items, count):
        chunk.append(item)
        room -= len(item if type(item) is bytes else item[1])
        if room <= 0:
            break
    return chunk
