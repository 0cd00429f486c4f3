"""A bounded, fair pool that an interrupt cannot make lose anything."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty
from typing import Generic, TypeVar

from ..._common.inbox import Inbox

T = TypeVar("T")

_POLL_SECONDS = 0.05


class NoneFree(Exception):
    """Nothing came free in time."""


class Pool(Generic[T]):
    """Lends items in the order in which they were asked for. It holds no lock.

    A borrower's `lease` is a list that holds its item. A signal handler can raise after any call,
    so an item moves between the pool and a lease with no call in between.
    """

    def __init__(self, replenish: Callable[[], object]) -> None:
        """`replenish` gives the pool another item if it can, or raises to turn waiters away."""
        self._replenish = replenish
        self._idle: list[T] = []
        self._next_idle = iter(self._idle.pop, None)
        self._waiting: deque[Inbox[None]] = deque()

    def take(self, lease: list[T], timeout: float) -> None:
        """Put an item in the lease, or raise `NoneFree`."""
        if not self._waiting:
            try:
                for item in self._next_idle:
                    lease.append(item)
                    return
            except IndexError:
                pass
        self._wait(lease, time.monotonic() + timeout)

    def give_back(self, lease: list[T]) -> None:
        """Empty the lease into the pool. It is safe to repeat this after an interrupt."""
        self._idle += lease
        lease.clear()
        if self._waiting:
            self._wake_first()

    def _wait(self, lease: list[T], deadline: float) -> None:
        wakeup: Inbox[None] = Inbox()
        try:
            self._waiting.append(wakeup)
            while True:
                if self._waiting[0] is wakeup:
                    if not self._idle:
                        self._replenish()
                    with suppress(IndexError):
                        for item in self._next_idle:
                            lease.append(item)
                            return
                if (left := deadline - time.monotonic()) <= 0:
                    raise NoneFree
                with suppress(Empty):
                    wakeup.get(timeout=min(left, _POLL_SECONDS))
        finally:
            self._waiting.remove(wakeup)
            self._wake_first()

    def _wake_first(self) -> None:
        with suppress(IndexError):
            self._waiting[0].put(None)
