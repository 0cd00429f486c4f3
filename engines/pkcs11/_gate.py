"""A readers-writer lock for calls into native code, which costs the callers almost nothing."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import RLock, get_ident

import cryptoframe as cf

PATIENCE_SECONDS = 30.0
_POLL_SECONDS = 0.0002


class Gate:
    """Any number of threads pass (`with gate:`) until one shuts it and waits for them to leave.

    A thread that is inside must neither enter again nor shut the gate. The one that shut it passes.
    """

    def __init__(self) -> None:
        self.single_file = False
        """Lets one thread in at a time. Change it only while alone."""
        self.reset()

    def reset(self) -> None:
        self._inside: list[int] = []  # append and remove are atomic, and cheaper than a lock
        self._turn = RLock()
        self._shut_times = 0

    def enter(self) -> int:
        """For hot paths, where `with` costs three times as much. Give the result to `leave`."""
        # Announce, then look. `shut` does the reverse, so one of the two sees the other.
        thread = get_ident()
        self._inside.append(thread)
        if self._shut_times or self.single_file:
            self._inside.remove(thread)
            if not self._turn.acquire(timeout=PATIENCE_SECONDS):
                raise _stuck()
            self._inside.append(thread)
            if not self.single_file:
                self._turn.release()
        return thread

    def leave(self, thread: int) -> None:
        holds_turn = self.single_file
        self._inside.remove(thread)
        if holds_turn:
            self._turn.release()

    def __enter__(self) -> None:
        self.enter()

    def __exit__(self, *_: object) -> None:
        self.leave(get_ident())

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Hold the gate shut, with every other thread outside."""
        if not self.shut():
            raise _stuck()
        try:
            yield
        finally:
            self.reopen()

    def shut(self) -> bool:
        """Whether the others left in time. If so, the gate stays shut until `reopen`."""
        if not self._turn.acquire(timeout=PATIENCE_SECONDS):
            return False
        self._shut_times += 1
        try:
            # The caller's own mark can only have been left by a KeyboardInterrupt.
            wait_until(lambda: set(self._inside) <= {get_ident()})
        except BaseException as error:
            self.reopen()
            if isinstance(error, cf.EngineUnavailable):
                return False
            raise
        return True

    def reopen(self) -> None:
        self._shut_times -= 1
        self._turn.release()


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise _stuck()
        time.sleep(_POLL_SECONDS)


def _stuck() -> cf.EngineUnavailable:
    return cf.EngineUnavailable(
        f"another thread's call has not returned in {PATIENCE_SECONDS:.0f} s; try again later"
    )
