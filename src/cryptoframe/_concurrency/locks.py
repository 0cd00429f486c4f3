"""A readers-writer lock for calls into native code, which an interrupt cannot leave held."""

import time
import weakref
from collections.abc import Callable
from operator import methodcaller
from typing import TypeVar

from .._errors import EngineUnavailable
from .native import RLock, local

T = TypeVar("T")

LOCK_TIMEOUT_SECONDS = 30.0


class ReadWriteLock:
    """Admits any number of readers, by `with lock.shared():`, or one writer, by `exclusive`.

    Each reader has a lock of its own, so readers never contend, and a writer takes all of those
    locks. A reader must not enter twice. The writer may also read.
    """

    def __init__(self) -> None:
        self.serial = False
        """Whether readers go one at a time. Only the writer may change this."""
        self.reset()

    def reset(self) -> None:
        """Forget all holders, as a forked child must."""
        self._writer, self._serial_reader = RLock(), RLock()
        self._writer_waiting = False
        self._local = local()
        self._readers = [weakref.ref(self._serial_reader)]

    def shared(self, reader: RLock | None = None) -> RLock:
        """Return the lock to read under: `reader` if it is given, or else this thread's own."""
        if self._writer_waiting:  # Locks are not fair, so busy readers would starve the writer.
            with self._writer:
                self._writer_waiting = False
        if reader:
            return reader
        if self.serial:
            return self._serial_reader
        try:
            own: RLock = self._local.reader
        except AttributeError:
            own = self._local.reader = self.new_reader()
        return own

    def new_reader(self) -> RLock:
        """Return a reader's lock for a resource that threads share. Call it outside the lock."""
        if self.serial:
            return self._serial_reader
        with self._writer:
            reader = RLock()
            self._readers = [*(each for each in self._readers if each()), weakref.ref(reader)]
            return reader

    def exclusive(self, work: Callable[[], T], timeout: float = LOCK_TIMEOUT_SECONDS) -> T:
        """Run `work` with every other thread outside, or raise `EngineUnavailable`."""
        held: list[RLock] = []
        releases = map(RLock.release, held)
        try:
            if not self.acquire_all(held, time.monotonic() + timeout):
                raise timed_out(timeout)
            return work()
        finally:
            list(releases)  # This loop runs in C, where no signal handler can stop it halfway.

    def acquire_all(self, held: list[RLock], deadline: float) -> bool:
        """Try to become the writer. The caller must release what is in `held`, even on failure."""
        if not acquire(self._writer, held, deadline):
            return False
        self._writer_waiting = True
        readers = [lock for each in self._readers if (lock := each())]
        return all(acquire(lock, held, deadline) for lock in readers)


def acquire(lock: RLock, held: list[RLock], deadline: float) -> bool:
    """Take the lock and add it to `held`, in one step that no signal handler can split."""
    count, timeout = len(held), max(0.0, deadline - time.monotonic())
    held.extend(filter(methodcaller("acquire", timeout=timeout), [lock]))
    return len(held) > count


def timed_out(seconds: float) -> EngineUnavailable:
    return EngineUnavailable(
        f"another thread's call has not returned in {seconds:g} s", hint="try again later"
    )
