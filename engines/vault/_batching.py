"""Gathering the calls of several threads into one request."""

import itertools
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import cryptoframe as cf
from cryptoframe.provider import call_abandoned, reset_after_fork

BATCH_SIZE = 256
REQUESTS_IN_FLIGHT = 4

Json = dict[str, Any]
Send = Callable[[list[Json]], list[Json]]


@dataclass
class _Batch:
    items: list[Json] = field(default_factory=list)
    outcome: list[Json] | cf.Error | None = None
    unfinished: threading.Lock = field(default_factory=threading.Lock)


class Batcher:
    """A lone call is sent at once. Calls that have to wait for a free request share the next."""

    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[Hashable, _Batch] = {}
        # Unlike a semaphore, a plain lock is always released when Ctrl-C ends a `with` block.
        self._slots = itertools.cycle([threading.Lock() for _ in range(REQUESTS_IN_FLIGHT)])

    def run(self, kind: Hashable, item: Json, send: Send) -> Json:
        """Return the item's result. The first caller of a batch sends it, for all of its kind."""
        own = _Batch()
        with own.unfinished:
            with self._lock:
                batch = self._open.get(kind)
                if not batch or len(batch.items) == BATCH_SIZE or not batch.unfinished.locked():
                    batch = self._open[kind] = own
                index = len(batch.items)
                batch.items.append(item)
            if batch is own:
                self._send(kind, own, send)
        with batch.unfinished:
            if isinstance(batch.outcome, cf.Error):
                raise batch.outcome
        if batch.outcome is None:  # its sender was interrupted, or gave up
            return self.run(kind, item, send)
        return batch.outcome[index]

    def _send(self, kind: Hashable, batch: _Batch, send: Send) -> None:
        with next(self._slots):
            with self._lock:
                if self._open.get(kind) is batch:
                    del self._open[kind]
            try:
                batch.outcome = send(batch.items)
            except cf.Error as error:
                if call_abandoned():  # so it was not retried, but the others may still be waiting
                    raise
                batch.outcome = error
