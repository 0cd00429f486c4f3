"""A queue whose timed wait always ends.

Before Python 3.13, `SimpleQueue.get` waits for ever if its time runs out while the thread is off
the CPU or in a signal handler. `queue.Queue` has a lock that Ctrl-C can leave held.
"""

import threading
import time
from collections import deque
from contextlib import suppress
from queue import Empty
from typing import Generic, TypeVar

T = TypeVar("T")


class Inbox(Generic[T]):
    """Any thread may put, and never waits. One thread at a time may get."""

    def __init__(self) -> None:
        self._items: deque[T] = deque()
        self._arrival = threading.Lock()
        self._arrival.acquire()

    def put(self, item: T) -> None:
        self._items.append(item)
        if self._arrival.locked():  # if not, the getter has yet to notice an earlier item
            with suppress(RuntimeError):  # another thread was first
                self._arrival.release()

    def get(self, timeout: float | None = None) -> T:
        """Return the oldest item, or raise `Empty`."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while not self._items:
            left = -1 if deadline is None else max(0, deadline - time.monotonic())
            if not self._arrival.acquire(timeout=left):
                raise Empty
        return self._items.popleft()
