"""A bounded, fair pool."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")

_POLL_SECONDS = 0.05


class Pool(Generic[T]):
    """Lends things out in the order that they were asked for, making them as they are needed.

    It holds no lock, so `give` is safe in a finaliser, which can interrupt any other call.
    `make` returns None when no more can be had for now, and raises to turn the waiters away.
    """

    def __init__(self, make: Callable[[], T | None]) -> None:
        self._make = make
        self._idle: list[T] = []
        self._waiting: deque[SimpleQueue[None]] = deque()

    def take(self, timeout: float) -> T:
        """Raises `TimeoutError`."""
        if not self._waiting:
            try:
                return self._idle.pop()
            except IndexError:
                pass
        return self._wait(time.monotonic() + timeout)

    def give(self, thing: T) -> None:
        self._idle.append(thing)
        if self._waiting:
            self._wake_first()

    def _wait(self, deadline: float) -> T:
        bell: SimpleQueue[None] = SimpleQueue()
        self._waiting.append(bell)
        try:
            while True:
                if self._waiting[0] is bell:
                    with suppress(IndexError):
                        return self._idle.pop()
                    if (thing := self._make()) is not None:
                        return thing
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError
                with suppress(Empty):
                    bell.get(timeout=min(left, _POLL_SECONDS))
        finally:
            self._waiting.remove(bell)
            self._wake_first()

    def _wake_first(self) -> None:
        with suppress(IndexError):
            self._waiting[0].put(None)
