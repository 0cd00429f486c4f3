"""Joining concurrent calls into batches, and giving each batch a lane.

There are no threads here. The first caller of a batch leads it: it waits a moment for company, then
for its turn at a lane, and runs the batch. Others join until it starts, and wait for the result.
"""

import threading
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Generic, TypeVar

import cryptoframe as cf

from .._common.locks import LOCK_TIMEOUT_SECONDS

L = TypeVar("L")


class _Batch:
    def __init__(self) -> None:
        self.items: list[bytes] = []
        self.full = False
        self.results: Future[list[bytes]] = Future()


class Gatherer(Generic[L]):
    def __init__(self, lanes: list[L], batch_size: int, linger_seconds: float) -> None:
        self._batch_size = batch_size
        self._linger_seconds = linger_seconds
        self._changed = threading.Condition()
        self._idle = list(lanes)  # a stack, so that a light load uses the memory of one lane
        self._running: dict[_Batch, int] = {}  # with the thread that leads it
        self._open: dict[Hashable, _Batch] = {}
        self._ready: deque[_Batch] = deque()
        self._closed = False

    def submit(
        self, kind: Hashable, items: list[bytes], run: Callable[[L, list[bytes]], list[bytes]]
    ) -> list[bytes]:
        """A result for each item. Calls of one `kind` may share a batch and its leader's `run`."""
        mine = _Batch()
        try:
            with self._changed:
                batch = self._join(kind, len(items), mine)
                start = len(batch.items)
                batch.items += items
            if batch is mine:
                batch.results.set_result(self._lead(kind, batch, run))
        except BaseException as error:
            self._abandon(kind, mine, error)
            raise
        results = batch.results.result()
        return results if len(results) == len(items) else results[start : start + len(items)]

    def close(self) -> None:
        """Turn away the batches that have not started, and wait for those that have."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            # A signal's handler may be calling from inside a batch, which cannot end before it.
            patience = (
                0 if threading.get_ident() in self._running.values() else LOCK_TIMEOUT_SECONDS
            )
            if not self._changed.wait_for(lambda: not self._running, patience):
                raise cf.EngineUnavailable(
                    "a batch is still running, and will zero its memory when it ends"
                )

    def _join(self, kind: Hashable, count: int, new: _Batch) -> _Batch:
        batch = self._open.setdefault(kind, new)
        if batch is not new and len(batch.items) + count > self._batch_size:
            self._fill(kind, batch)
            batch = self._open[kind] = new
        if len(batch.items) + count >= self._batch_size:
            self._fill(kind, batch)
        return batch

    def _fill(self, kind: Hashable, batch: _Batch) -> None:
        batch.full = True
        if self._open.get(kind) is batch:
            del self._open[kind]
        self._changed.notify_all()

    def _lead(
        self, kind: Hashable, batch: _Batch, run: Callable[[L, list[bytes]], list[bytes]]
    ) -> list[bytes]:
        taken: list[L] = []
        try:
            with self._changed:
                self._changed.wait_for(lambda: batch.full or self._closed, self._linger_seconds)
                self._ready.append(batch)
                self._changed.wait_for(
                    lambda: self._closed or (self._idle and self._ready[0] is batch)
                )
                if self._closed:
                    raise cf.Closed("the engine is closed")
                self._ready.popleft()
                self._fill(kind, batch)
                self._running[batch] = threading.get_ident()
                taken.append(self._idle.pop())
            return run(taken[0], batch.items)
        finally:
            with self._changed:
                self._idle += taken
                self._running.pop(batch, None)
                self._changed.notify_all()

    def _abandon(self, kind: Hashable, batch: _Batch, error: BaseException) -> None:
        with self._changed:
            if batch in self._ready:
                self._ready.remove(batch)
            self._fill(kind, batch)
        if not isinstance(error, Exception):  # the leader's KeyboardInterrupt is not the others'
            error = cf.EngineUnavailable("the call that led this batch was interrupted; try again")
        if not batch.results.done():
            batch.results.set_exception(error)
