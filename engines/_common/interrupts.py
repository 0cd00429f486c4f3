"""Running several steps to their end, whatever a signal handler raises meanwhile."""

import _thread
import threading
from collections.abc import Callable
from typing import TypeVar

from .fork import thread_is_ending

T = TypeVar("T")

_GRACE_SECONDS = 2.0

exiting = threading.Event()
"""Set at exit, once other threads may be locked out for good."""


def uninterrupted(work: Callable[[], T]) -> T:
    """Run `work` where Ctrl-C cannot split it, which is on any thread but the main one.

    An interrupted caller gets its exception when the work has ended, or after two seconds.
    """
    # `Thread.is_alive` must not be asked: interrupted, it marks the main thread as stopped.
    if threading.get_ident() != threading.main_thread().ident or exiting.is_set():
        return work()
    return in_background(work, None)[0]


def in_background(work: Callable[[], T], timeout: float | None) -> list[T]:
    """Run `work` on a daemon thread. Return its result in a list, which is empty if it is late."""
    results: list[T] = []
    errors: list[BaseException] = []
    running = threading.Lock()
    running.acquire()

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)
        finally:
            thread_is_ending()
            running.release()

    try:
        _thread.start_new_thread(run, ())  # an interrupt can break `Thread.start` midway
        running.acquire(timeout=-1 if timeout is None else timeout)
    except BaseException:
        if not (results or errors):
            running.acquire(timeout=_GRACE_SECONDS)
        raise
    if errors:
        raise errors.pop()
    return results
