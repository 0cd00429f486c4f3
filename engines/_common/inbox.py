"""A queue whose timed wait always ends.

Before Python 3.13, `SimpleQueue.get` waits for ever if its time runs out while the thread is off
the CPU or in a signal handler. `queue.Queue` has a lock that Ctrl-C can leave held.
"""

import threading
import time
from collections import deque
from queue import Empty
from typing import Generic, TypeVar

T = TypeVar("T")


class Inbox(Generic[T]):
    """Any thread may put, and never waits. One thread at a time may get."""

    def __init__(self) -> None:
        self._items: deque[T] = deque()
        self._arrival = threading.Lock()
        self._arrival.acquire()

    def __len__(self) -> int:
        return len(self._items)

    def put(self, item: T) -> None:
        self._items.append(item)
        if self._arrival.locked():  # if not, the getter has yet to notice an earlier item
            try:  # noqa: SIM105 (`suppress` is slower)
                self._arrival.release()
            except RuntimeError:
                pass  # another thread was first

    def get(self, timeout: float | None = None) -> T:
        """Return the oldest item, or raise `Empty`."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while not self._items:
            left = -1 if deadline is None else max(0, deadline - time.monotonic())
            if not self._arrival.acquire(timeout=left):
                raise Empty
        return self._items.popleft()
