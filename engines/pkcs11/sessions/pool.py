"""Lending sessions fairly, and losing none when a caller is interrupted."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar, TypeVarTuple

import cryptoframe as cf
from cryptoframe._concurrency import Wakeup

T = TypeVar("T")
R = TypeVar("R")
Arguments = TypeVarTuple("Arguments")

_POLL_SECONDS = 0.05


class Pool(Generic[T]):
    """Lends items in the order in which they were asked for, without a lock.

    A borrower's lease is a list that holds its item. A signal handler can raise whenever a call
    returns, so an item moves between the pool and a lease with no call in between.
    """

    def __init__(self, replenish: Callable[[], object]) -> None:
        """`replenish` gives the pool another item if it can, or raises to turn waiters away."""
        self._replenish = replenish
        self._idle: list[T] = []
        self._next_idle = iter(self._idle.pop, None)  # a `for` over this pops without a call
        self._waiting: deque[Wakeup] = deque()

    def lend(
        self, timeout: float, work: Callable[[list[T], *Arguments], R], *arguments: *Arguments
    ) -> R:
        """Call `work` with a lease. To keep the item, `work` empties the lease."""
        lease: list[T] = []
        try:
            if self._waiting or not self._take(lease):
                self._wait(lease, time.monotonic() + timeout)
            return work(lease, *arguments)
        finally:
            self._idle += lease
            if self._waiting:
                self._wake_first()

    def add(self, items: list[T]) -> None:
        """Move the items into the pool. It is safe to repeat this after an interrupt."""
        self._idle += items
        items.clear()
        self._wake_first()

    def _take(self, lease: list[T]) -> bool:
        try:
            for item in self._next_idle:
                lease.append(item)
                break
        except IndexError:
            return False
        return True

    def _wait(self, lease: list[T], deadline: float) -> None:
        wakeup = Wakeup()
        try:
            self._waiting.append(wakeup)
            while True:
                if self._waiting[0] is wakeup:
                    if not self._idle:
                        self._replenish()
                    if self._take(lease):
                        return
                if (left := deadline - time.monotonic()) <= 0:
                    raise cf.EngineUnavailable(
                        "none of the token's sessions came free in time",
                        hint="finish open streams sooner, check that the token answers,"
                        " or raise max_sessions or timeout",
                    )
                wakeup.wait(min(left, _POLL_SECONDS))
        finally:
            self._waiting.remove(wakeup)
            self._wake_first()

    def _wake_first(self) -> None:
        with suppress(IndexError):
            self._waiting[0].wake()
