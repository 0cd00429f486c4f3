"""Keeping threads out of native code during `fork`, and resetting objects in the child."""

import os
import sys
import threading
import time
import weakref
from pathlib import Path
from traceback import walk_stack
from typing import Protocol

from .locks import ReadWriteLock, acquire
from .native import RLock, local, sleep

FORK_TIMEOUT_SECONDS = 3.0
_THREAD_EXIT_SECONDS = 0.05  # This is assumed on systems that do not list their threads.
_THREADS = Path("/proc/self/task")


class Resettable(Protocol):
    def reset(self) -> None: ...


_resettable: weakref.WeakValueDictionary[int, Resettable] = weakref.WeakValueDictionary()
_locks: list[weakref.ref["ForkLock"]] = []
_ending_threads: list[tuple[int, float]] = []
_ending_lock = RLock()
_forking = local()  # It has what each forking thread holds, since two threads may fork at once.


def reset_after_fork(owner: Resettable) -> None:
    """Call `owner.reset()` in every forked child, for as long as `owner` exists.

    Args:
        owner: An object whose `reset` replaces its locks, threads and connections.
    """
    _resettable[id(owner)] = owner


class ForkLock(ReadWriteLock):
    """A lock that `fork` holds as the writer, so that the child inherits no held native lock."""

    def __init__(self) -> None:
        super().__init__()
        self.forked_mid_call = False
        """True in a child whose parent forked while a reader was stuck inside."""
        _locks.append(weakref.ref(self, _locks.remove))


openssl_lock = ForkLock()
"""Taken around those of pyca's calls in which OpenSSL locks its random generator or a key."""


def note_thread_ending() -> None:
    """Make `fork` wait until the calling thread has gone.

    After its last line of Python, a thread runs native destructors, and OpenSSL's take a lock.
    """
    with _ending_lock:
        _ending_threads[:] = [*_still_ending(), (threading.get_native_id(), time.monotonic())]


def _still_ending() -> list[tuple[int, float]]:
    if _THREADS.is_dir():
        return [each for each in _ending_threads if os.access(f"{_THREADS}/{each[0]}", os.F_OK)]
    return [each for each in _ending_threads if time.monotonic() < each[1] + _THREAD_EXIT_SECONDS]


def _live_locks() -> list[ForkLock]:
    return [lock for each in _locks.copy() if (lock := each())]


def _before_fork() -> None:
    callers = (frame.f_globals.get("__name__") for frame, _ in walk_stack(sys._getframe()))
    if "gevent.subprocess" in callers:  # The child runs another program, so it needs no lock.
        return
    _forking.held, _forking.drained = [], weakref.WeakSet()
    for lock in _live_locks():
        if lock.acquire_all(_forking.held, time.monotonic() + FORK_TIMEOUT_SECONDS):
            _forking.drained.add(lock)
    deadline = time.monotonic() + FORK_TIMEOUT_SECONDS
    if acquire(_ending_lock, _forking.held, deadline):
        while _still_ending() and time.monotonic() < deadline:
            sleep(0.001)
        _ending_threads.clear()


def _in_parent() -> None:
    list(map(RLock.release, vars(_forking).pop("held", [])))
    vars(_forking).clear()


def _in_child() -> None:
    global _ending_lock
    _ending_lock, drained = RLock(), vars(_forking).get("drained", [])
    for lock in _live_locks():
        lock.forked_mid_call |= lock not in drained
        lock.reset()
    vars(_forking).clear()
    for owner in list(_resettable.values()):
        owner.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
