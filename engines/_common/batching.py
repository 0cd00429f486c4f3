"""Gathering concurrent calls into batches, and running the batches on worker threads.

A caller takes no lock: it puts its call on one queue and waits on another. An exception
from a signal handler, such as Ctrl-C, therefore cannot leave anything locked or half done, and it
never interrupts a batch, since handlers run on the main thread only. The interrupted call's result
is dropped. The workers are daemon threads, so a stuck batch does not keep the process alive.
"""

import _thread
import itertools
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Hashable
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import cryptoframe as cf
from cryptoframe.provider import reset_after_fork

from .inbox import Inbox
from .locks import wait_until

Item = TypeVar("Item")
Result = TypeVar("Result")

STUCK_AFTER_SECONDS = 4.0
_SIGNAL_CHECK_SECONDS = 0.5


class Batcher:
    """Runs calls on `workers` threads, which start at the first call in each process.

    A batch is ready when it has `size` items, or `gather_seconds` after its first call. Free
    workers take the ready batches in order of arrival, and a batch goes on filling until then.
    """

    def __init__(self, workers: int, size: int, gather_seconds: float) -> None:
        self.workers, self.size, self._gather_seconds = workers, size, gather_seconds
        self._closed = False
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._queue = _BatchQueue(self.workers, self.size, self._gather_seconds)
        self._unfinished: set[_Call] = set()
        self._started = False
        # The workers refer to the queue alone, so that an engine that is never closed is collected.
        weakref.finalize(self, self._queue.calls.put, None).atexit = False

    def run(
        self,
        kind: Hashable,
        items: list[Item],
        work: Callable[[list[Item]], list[Result]],
        split: int = 0,
    ) -> list[Result]:
        """Return `work`'s result for each item.

        Calls of the same `kind` may share a batch, which uses the `work` of any one of them. A call
        with more than `split` items (by default, `size`) is spread over several workers.
        """
        split = split or self.size
        calls = [_Call(kind, items[at : at + split], work) for at in range(0, len(items), split)]
        return self._submit(calls)

    def run_alone(self, work: Callable[[], Result]) -> Result:
        """Run a function on a worker, as a batch that waits for no other call."""
        result: Result = self._submit([_Call(object(), [None] * self.size, lambda _: [work()])])[0]
        return result

    def wait_for_running(self) -> None:
        """Wait until the batches that are running now have ended."""
        running = self._queue.running.copy()
        wait_until(lambda: not running & self._queue.running, STUCK_AFTER_SECONDS)

    def close(self) -> None:
        """Start no more batches, wait for the running ones, and fail the calls that are left."""
        self._closed = self._queue.closed = True
        try:
            self._queue.calls.put(None)
            self.wait_for_running()
        finally:
            for call in self._unfinished.copy():
                call.outcome.put(cf.Closed("the engine is closed"))

    def _submit(self, calls: list["_Call"]) -> list[Any]:
        try:
            self._unfinished.update(calls)  # before the check, so that `close` cannot miss them
            if self._closed:
                raise cf.Closed("the engine is closed")
            self._start_workers()
            for call in calls:
                self._queue.calls.put(call)
            results = []
            for call in calls:
                results += call.wait()
            return results
        finally:
            self._unfinished.difference_update(calls)

    def _start_workers(self) -> None:
        if sys.is_finalizing():
            raise cf.EngineUnavailable("Python is exiting, and has stopped the engine's threads")
        if not self._started:
            try:
                for _ in range(self.workers):
                    # `Thread.start` waits on an `Event`, which an interrupt can leave locked.
                    _thread.start_new_thread(self._queue.serve, ())
            except RuntimeError as error:
                raise cf.EngineUnavailable(f"the engine's threads do not start: {error}") from None
            self._started = True


class _Call:
    def __init__(self, kind: Hashable, items: list[Any], work: Callable[..., list[Any]]) -> None:
        self.kind, self.items, self.work = kind, items, work
        self.arrival = time.monotonic()
        # Faster than an `Inbox`, and here it is the outcome that ends the wait, not the time.
        self.outcome: SimpleQueue[list[Any] | BaseException] = SimpleQueue()

    def wait(self) -> list[Any]:
        while True:
            try:
                # A signal that comes just before the wait is not handled until the wait ends.
                outcome = self.outcome.get(timeout=_SIGNAL_CHECK_SECONDS)
            except Empty:
                continue
            if isinstance(outcome, BaseException):
                raise outcome
            return outcome


class _Batch:
    def __init__(self, due: float) -> None:
        self.calls: list[_Call] = []
        self.count, self.due = 0, due

    def run(self) -> None:
        try:
            items = list(itertools.chain.from_iterable(call.items for call in self.calls))
            results, start = self.calls[0].work(items), 0
        except BaseException as error:
            for call in self.calls:
                call.outcome.put(error)
        else:
            for call in self.calls:
                call.outcome.put(results[start : (start := start + len(call.items))])
        self.calls.clear()  # or an idle worker would keep the key alive


class _BatchQueue:
    """The workers' side of a `Batcher`. A None among the calls makes them all end."""

    def __init__(self, workers: int, size: int, gather_seconds: float) -> None:
        self.calls: Inbox[_Call | None] = Inbox()
        self.running: set[_Batch] = set()
        self.closed = False
        self._size, self._gather_seconds = size, gather_seconds
        self._filling: dict[Hashable, _Batch] = {}  # the oldest first
        self._full: deque[_Batch] = deque()
        self._gathering = threading.Lock()
        self._vacancies = iter(range(workers))

    def serve(self) -> None:
        if next(self._vacancies, None) is None:
            return  # two callers started the workers at once, or one was interrupted
        while batch := self._next_batch():
            self.running.add(batch)  # before the check, so that `close` cannot miss it
            if not self.closed:
                batch.run()
            self.running.remove(batch)

    def _next_batch(self) -> _Batch | None:
        with self._gathering:
            while True:
                oldest = next(iter(self._filling.values()), None)
                wait = max(0, oldest.due - time.monotonic()) if oldest else None
                try:
                    call = self.calls.get(timeout=0 if self._full else wait)
                except Empty:
                    if oldest and not wait and not (self._full and self._full[0].due < oldest.due):
                        return self._filling.pop(oldest.calls[0].kind)
                    if self._full:
                        return self._full.popleft()
                    continue
                if call is None:
                    self.calls.put(None)
                    return None
                self._add(call)

    def _add(self, call: _Call) -> None:
        batch = self._filling.get(call.kind)
        if batch and batch.count + len(call.items) > self._size:
            self._full.append(self._filling.pop(call.kind))
        batch = self._filling.setdefault(call.kind, _Batch(call.arrival + self._gather_seconds))
        batch.calls.append(call)
        batch.count += len(call.items)
        if batch.count >= self._size:
            self._full.append(self._filling.pop(call.kind))
