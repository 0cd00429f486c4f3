"""Keeping threads out of native code during `fork`, which copies every lock but only one thread."""

import os
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path

import cryptoframe as cf

from .locks import ReadWriteLock, acquire, wait_until

FORK_TIMEOUT_SECONDS = 3.0


class ForkLock(ReadWriteLock):
    """A lock that `fork` holds exclusively, as a native lock that is held would hang the child."""

    def __init__(self) -> None:
        super().__init__()
        self.forked_mid_call = False
        """True in a child whose parent had a call that did not return in time."""
        _locks.append(weakref.ref(self, _locks.remove))


class _Fork(threading.local):
    """What the forking thread holds. Two threads may fork at once."""

    def __init__(self) -> None:
        self.held: list[threading.RLock] = []
        self.drained: list[ForkLock] = []


_locks: list[weakref.ref[ForkLock]] = []
_fork = _Fork()
_ending_lock = threading.RLock()
_ending: list[tuple[Path, float]] = []
_TASKS = Path("/proc/self/task")
_ENDING_SECONDS = 0.05


def thread_is_ending() -> None:
    """Keep `fork` waiting until the calling thread has gone.

    After its last line of Python, a thread runs native destructors, and OpenSSL's take a lock.
    """
    with _ending_lock:
        _ending[:] = [*_still_ending(), (_TASKS / str(threading.get_native_id()), time.monotonic())]


def _still_ending() -> list[tuple[Path, float]]:
    if _TASKS.is_dir():
        return [each for each in _ending if os.access(each[0], os.F_OK)]
    return [each for each in _ending if time.monotonic() < each[1] + _ENDING_SECONDS]


def _live_locks() -> list[ForkLock]:
    return [lock for each in _locks.copy() if (lock := each())]


def _before() -> None:
    for lock in _live_locks():
        if lock.acquire_all(_fork.held, time.monotonic() + FORK_TIMEOUT_SECONDS):
            _fork.drained.append(lock)
    if acquire(_ending_lock, _fork.held, time.monotonic() + FORK_TIMEOUT_SECONDS):
        with suppress(cf.EngineUnavailable):
            wait_until(lambda: not _still_ending(), FORK_TIMEOUT_SECONDS)
        _ending.clear()


def _in_parent() -> None:
    _fork.drained.clear()
    while _fork.held:
        _fork.held.pop().release()


def _in_child() -> None:
    global _ending_lock
    _ending_lock = threading.RLock()
    for lock in _live_locks():
        lock.forked_mid_call |= lock not in _fork.drained
        lock.reset()
    _fork.held, _fork.drained = [], []


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
