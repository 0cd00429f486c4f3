"""Gathering concurrent calls into batches, and running the batches on a pool's threads."""

import sys
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from .._errors import AuthenticationFailed, Closed, EngineUnavailable, KeyNotFound, Timeout
from .fork import reset_after_fork
from .locks import timed_out
from .native import Lock, Wakeup
from .threads import Task, ThreadPool, current_task

Item = TypeVar("Item")
Result = TypeVar("Result")
Work = Callable[[list[Item]], list[Result]]

STUCK_AFTER_SECONDS = 4.0
# No item causes these errors. Trying again would prolong an outage, or use up a PIN's attempts.
_ERRORS_OF_THE_ENGINE = AuthenticationFailed, Closed, EngineUnavailable, KeyNotFound


class BatchedCall(ABC):
    """One caller's items. Calls of one `kind` may share a batch of up to `batch_size` items.

    A batch is run by the `work` of any one of its calls, which returns a result for each item.
    """

    def __init__(self, kind: Hashable, items: list[Any], work: Work[Any, Any], batch_size: int):
        self.kind, self.items, self.work, self.batch_size = kind, items, work, batch_size
        self.arrival = time.monotonic()

    @abstractmethod
    def is_abandoned(self) -> bool:
        """Return whether the caller has stopped waiting."""

    @abstractmethod
    def finish(self, outcome: list[Any] | BaseException) -> None:
        """Give the caller its results or its error. This runs on a worker, and must not raise."""


class _BlockingCall(BatchedCall):
    def __init__(self, kind: Hashable, items: list[Any], work: Work[Any, Any], batch_size: int):
        super().__init__(kind, items, work, batch_size)
        self._task, self._end = current_task.get(), Wakeup()
        self._outcomes: list[list[Any] | BaseException] = []  # `close` may add a second one.

    def is_abandoned(self) -> bool:
        return self._task is not None and self._task.abandoned

    def finish(self, outcome: list[Any] | BaseException) -> None:
        self._outcomes.append(outcome)
        self._end.wake()

    def wait(self) -> list[Any]:
        self._end.wait()
        if isinstance(outcome := self._outcomes.pop(0), BaseException):
            raise outcome
        return outcome


class _Batch:
    def __init__(self, due: float) -> None:
        self.calls: list[BatchedCall] = []
        self.count, self.due = 0, due


class Batcher:
    """Runs calls in batches on the threads of `workers`.

    A batch is ready when it is full, or `gather_seconds` after its first call. Free workers take
    the ready batches in order of arrival, and a batch goes on filling until it is taken.

    Callers only add their calls to a queue. One worker at a time sorts that queue into batches.
    """

    def __init__(self, workers: ThreadPool, size: int, gather_seconds: float = 0.0) -> None:
        self.workers, self.size, self._gather_seconds = workers, size, gather_seconds
        self._closed = False
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._arrived: deque[BatchedCall] = deque()
        self._filling: dict[Hashable, _Batch] = {}  # The oldest batch comes first.
        self._full: deque[_Batch] = deque()
        self._running: set[_Batch] = set()
        self._blocked: set[_BlockingCall] = set()
        self._gathering = Lock()
        self._gatherer: Wakeup | None = None
        self._next_worker: Task[None] | None = None

    def submit(self, call: BatchedCall) -> None:
        """Add the call to a batch, without waiting for its outcome."""
        self._arrived.append(call)
        self._summon_worker()

    def run(
        self, kind: Hashable, items: list[Item], work: Work[Item, Result], split: int = 0
    ) -> list[Result]:
        """Return `work`'s result for each item, sharing batches with other calls of this `kind`.

        A call with more than `split` items (by default, `size`) is spread over several workers.
        """
        split = split or self.size
        starts = range(0, len(items), split)
        calls = [_BlockingCall(kind, items[at : at + split], work, self.size) for at in starts]
        return self._wait_for(calls)

    def run_one(self, kind: Hashable, item: Item, work: Work[Item, Result]) -> Result:
        """Run one item at once on this thread, or in a batch if many calls are in flight."""
        if len(self._blocked) >= self.workers.limit:
            return self.run(kind, [item], work)[0]
        call = _BlockingCall(kind, [item], work, 1)
        try:
            self._blocked.add(call)
            return work([item])[0]
        finally:
            self._blocked.discard(call)

    def run_alone(self, work: Callable[[], Result]) -> Result:
        """Run a function on a worker, as a batch that waits for no other call."""
        result: Result = self._wait_for([_BlockingCall(object(), [None], lambda _: [work()], 1)])[0]
        return result

    def wait_for_running(self) -> None:
        """Wait until the batches that are running now have ended."""
        running, deadline = self._running.copy(), time.monotonic() + STUCK_AFTER_SECONDS
        while running & self._running:
            if time.monotonic() > deadline:
                raise timed_out(STUCK_AFTER_SECONDS)
            time.sleep(0.001)

    def close(self) -> None:
        """Start no more batches, wait for the running ones, and fail the calls that are left."""
        self._closed = True
        try:
            if gatherer := self._gatherer:
                gatherer.wake()
            self.workers.release_idle_threads()
            self.wait_for_running()
        finally:
            for call in self._blocked.copy():
                call.finish(Closed("the engine is closed"))

    def _wait_for(self, calls: list[_BlockingCall]) -> list[Any]:
        try:
            self._blocked.update(calls)  # This comes before the check, so `close` cannot miss them.
            if self._closed:
                raise Closed("the engine is closed")
            if sys.is_finalizing():
                raise EngineUnavailable("Python is exiting, and has stopped the engine's threads")
            self._arrived += calls
            self._summon_worker()
            results = []
            for call in calls:
                results += call.wait()
            return results
        finally:
            self._blocked.difference_update(calls)

    def _summon_worker(self) -> None:
        """Make sure that a worker will look at the waiting calls."""
        if gatherer := self._gatherer:
            gatherer.wake()
        elif not self._next_worker or self._next_worker.started:
            self._next_worker = self.workers.submit(self._serve)

    def _serve(self) -> None:
        if not self._gathering.acquire(blocking=False):
            return  # The worker that is gathering will look at the queue again afterwards.
        try:
            batch = self._next_batch()
        finally:
            self._gatherer = None
            self._gathering.release()
        if (self._arrived or self._filling or self._full) and not self._closed:
            self._summon_worker()
        if batch:
            self._running.add(batch)  # This comes before the check, so `close` cannot miss it.
            if not self._closed:
                _run(batch.calls)
            self._running.remove(batch)

    def _next_batch(self) -> _Batch | None:
        """Take the oldest batch that is ready, waiting for one if any is still filling."""
        while not self._closed:
            while self._arrived:
                self._add(self._arrived.popleft())
            oldest = next(iter(self._filling.values()), None)
            wait = oldest.due - time.monotonic() if oldest else 0
            if self._full and (not oldest or wait > 0 or self._full[0].due < oldest.due):
                return self._full.popleft()
            if not oldest:
                break
            if wait <= 0:
                return self._filling.pop(oldest.calls[0].kind)
            if self._gatherer:
                self._gatherer.wait(wait)
            else:  # Look once more before sleeping, as a call that came just now woke nobody.
                self._gatherer = Wakeup()
        return None

    def _add(self, call: BatchedCall) -> None:
        batch = self._filling.get(call.kind)
        if batch and batch.count + len(call.items) > call.batch_size:
            self._full.append(self._filling.pop(call.kind))
            batch = None
        if not batch:
            batch = self._filling[call.kind] = _Batch(call.arrival + self._gather_seconds)
        batch.calls.append(call)
        batch.count += len(call.items)
        if batch.count >= call.batch_size:
            self._full.append(self._filling.pop(call.kind))


def _run(batch: list[BatchedCall]) -> None:
    """Run those of the calls that are still awaited, and give each one its own outcome.

    One call's items can fail a whole batch, so the halves of a failed batch are run again.
    """
    calls = []
    for call in batch:
        if call.is_abandoned():
            call.finish(Timeout("the caller has stopped waiting"))
        else:
            calls.append(call)
    if not calls:
        return
    try:
        results, start = calls[0].work([item for call in calls for item in call.items]), 0
    except BaseException as error:
        failure = error
    else:
        for call in calls:
            call.finish(results[start : (start := start + len(call.items))])
        return
    if (middle := len(calls) // 2) and not isinstance(failure, _ERRORS_OF_THE_ENGINE):
        _run(calls[:middle])
        _run(calls[middle:])
    else:
        for call in calls:
            call.finish(failure)
