"""The system's own threads and locks, whether gevent patches Python before or after this import."""

import os
import sys
import threading
from _thread import LockType
from _thread import RLock as RLock
from collections.abc import Callable
from importlib import import_module
from inspect import isbuiltin
from operator import attrgetter
from typing import TYPE_CHECKING, Any

# A signal that arrives just before a wait begins is not handled until that wait ends.
_SIGNAL_CHECK_SECONDS = 0.5


def _unpatched(module: str, name: str) -> Any:
    if monkey := sys.modules.get("gevent.monkey"):
        return monkey.get_original(module, name)
    return getattr(import_module(module), name)


Lock: "Callable[[], LockType]" = _unpatched("_thread", "allocate_lock")
SimpleQueue = _unpatched("queue", "SimpleQueue")
local = _unpatched("_thread", "_local")
sleep = _unpatched("time", "sleep")
start_new_thread = _unpatched("_thread", "start_new_thread")

has_native_threads = isbuiltin(start_new_thread)
"""False if a library other than gevent, such as eventlet, had already replaced threads."""

if not TYPE_CHECKING and sys.version_info[:2] == (3, 14):
    # This version can run a signal handler between a C `__enter__` and the `with` block, which then
    # never releases the lock (CPython's issue 148874). It runs none when Python code returns.
    def _enter(lock):
        for _ in iter(lock.acquire, None):  # A handler could run after a direct call.
            break

    class RLock(RLock):
        __enter__ = _enter

    class Lock:
        __enter__, __exit__ = _enter, property(attrgetter("_lock.__exit__"))

        def __init__(self, allocate=Lock):
            self._lock = lock = allocate()
            self.acquire, self.release, self.locked = lock.acquire, lock.release, lock.locked


def on_main_thread() -> bool:
    """Return whether this is the system's main thread, which all of its greenlets share."""
    main = threading.main_thread()
    if threading.get_ident() == main.ident:
        return True
    return threading.get_native_id() in (main.native_id, os.getpid())  # Linux's id is the pid.


def patched_gevent() -> Any:
    """Return the gevent module if it has patched Python, and otherwise None."""
    monkey = sys.modules.get("gevent.monkey")
    return sys.modules["gevent"] if monkey and monkey.is_anything_patched() else None


def in_greenlet() -> bool:
    return "gevent" in sys.modules and bool(patched_gevent()) and on_main_thread()


class Wakeup:
    """Lets the thread that creates it sleep until any thread calls `wake`.

    A `wake` that comes early ends the next wait at once. `SimpleQueue` cannot serve here: before
    Python 3.13, its `get` never returns if the timeout passes while a signal handler runs.
    """

    def __init__(self) -> None:
        self._lock = _GreenletLock() if in_greenlet() else Lock()
        self._lock.acquire()

    def wake(self) -> None:
        try:
            if self._lock.locked():
                self._lock.release()
        except RuntimeError:  # Another thread has just woken it.
            pass

    def wait(self, seconds: float | None = None) -> bool:
        """Sleep until woken, and return False if the time runs out first."""
        if seconds is not None:
            return self._lock.acquire(True, max(0.0, seconds))
        while not self._lock.acquire(True, _SIGNAL_CHECK_SECONDS):
            pass
        return True


class _GreenletLock:
    """A lock that a greenlet waits for. Unlike with gevent's own, any thread can release it."""

    def __init__(self) -> None:
        self._loop = patched_gevent().get_hub().loop
        self._released = import_module("gevent.event").Event()
        self._released.set()

    def acquire(self, blocking: bool = True, timeout: float | None = None) -> bool:
        if acquired := bool(self._released.wait(timeout)):
            self._released.clear()
        return acquired

    def locked(self) -> bool:
        return not self._released.is_set()

    def release(self) -> None:
        self._loop.run_callback_threadsafe(self._released.set)
