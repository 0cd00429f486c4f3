"""A readers-writer lock for calls into native code, which Ctrl-C cannot leave held.

A signal handler can raise when a Python function starts and after any call, so an `__exit__` that
is written in Python may never run. Here every lock is taken and released by C code.
"""

import threading
import time
import weakref
from collections.abc import Callable
from operator import methodcaller
from typing import TypeVar

import cryptoframe as cf

T = TypeVar("T")

LOCK_TIMEOUT_SECONDS = 30.0
_POLL_SECONDS = 0.001
_release = methodcaller("release")


class ReadWriteLock:
    """Lets any number of threads in, by `with lock.shared():`, or one alone, by `exclusive`.

    Each thread has a lock of its own, so readers never contend, and a writer takes them all.
    A reader must not enter twice. The writer may also read.
    """

    def __init__(self) -> None:
        self.serial = False
        """Makes readers go one at a time. Only the writer may change it."""
        self.reset()

    def reset(self) -> None:
        """Forget all holders, as a forked child must."""
        self._writer, self._serial_reader = threading.RLock(), threading.RLock()
        self._writer_waiting = False
        self._local = threading.local()
        self._readers = [weakref.ref(self._serial_reader)]

    def shared(self, reader: "threading.RLock | None" = None) -> "threading.RLock":
        """Return the lock to read under: this thread's own, or one that `new_reader` gave."""
        if self._writer_waiting:  # Python's locks are not fair, so busy readers would starve it
            with self._writer:
                self._writer_waiting = False
        if reader:
            return reader
        if self.serial:
            return self._serial_reader
        try:
            own: threading.RLock = self._local.reader
        except AttributeError:
            own = self._local.reader = self.new_reader()
        return own

    def new_reader(self) -> "threading.RLock":
        """Return a reader's lock for a resource that threads take turns with. Do not be inside."""
        if self.serial:
            return self._serial_reader
        with self._writer:
            reader = threading.RLock()
            self._readers = [*(each for each in self._readers if each()), weakref.ref(reader)]
            return reader

    def exclusive(self, work: Callable[[], T], timeout: float = LOCK_TIMEOUT_SECONDS) -> T:
        """Run `work` with every other thread outside, or raise `EngineUnavailable`."""
        held: list[threading.RLock] = []
        releases = map(_release, held)
        try:
            if not self.acquire_all(held, time.monotonic() + timeout):
                raise _timed_out(timeout)
            return work()
        finally:
            list(releases)

    def acquire_all(self, held: "list[threading.RLock]", deadline: float) -> bool:
        """Try to become the writer. The caller must release what is in `held`, even on failure."""
        if not acquire(self._writer, held, deadline):
            return False
        self._writer_waiting = True
        readers = [lock for each in self._readers if (lock := each())]
        return all(acquire(lock, held, deadline) for lock in readers)


def acquire(lock: "threading.RLock", held: "list[threading.RLock]", deadline: float) -> bool:
    """Take the lock and add it to `held`, in one step that no signal handler can split."""
    count, timeout = len(held), max(0.0, deadline - time.monotonic())
    held.extend(filter(methodcaller("acquire", timeout=timeout), [lock]))
    return len(held) > count


def wait_until(condition: Callable[[], bool], timeout: float = LOCK_TIMEOUT_SECONDS) -> None:
    """Poll until the condition holds, or raise `EngineUnavailable`."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise _timed_out(timeout)
        time.sleep(_POLL_SECONDS)


def _timed_out(seconds: float) -> cf.EngineUnavailable:
    return cf.EngineUnavailable(
        f"another thread's call has not returned in {seconds:g} s", hint="try again later"
    )
