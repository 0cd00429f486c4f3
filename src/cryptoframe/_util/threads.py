"""A thread pool that survives Ctrl-C, `fork` and calls that never return.

`concurrent.futures` cannot serve: it joins its threads at exit, and an exception from a signal
handler can leave its locks held. Here a caller touches only objects that are implemented in C, and
the workers do all the bookkeeping.
"""

from __future__ import annotations

import _thread
import atexit
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from .fork import note_thread_ending, reset_after_fork

R = TypeVar("R")

log = logging.getLogger("cryptoframe")

_IDLE_SECONDS = 1.0
_EXIT_WAIT_SECONDS = 1.0

_current: ContextVar[Task[Any] | None] = ContextVar("task", default=None)
_running: dict[Task[Any], int] = {}


class Task(Generic[R]):
    """One call on a worker thread. `discard` gets its result if the caller has abandoned it."""

    def __init__(self, function: Callable[[], R], discard: Callable[[R], object] | None = None):
        self._function, self._discard, self._context = function, discard, copy_context()
        self._results: list[R] = []
        self._errors: list[BaseException] = []
        self._unfinished = threading.Lock()
        self._unfinished.acquire()
        self.discards = discard is not None
        self.finished = self.abandoned = False

    def wait(self, seconds: float = -1) -> bool:
        return self._unfinished.acquire(timeout=seconds)

    def result(self) -> R:
        """Take the result, or raise the error, of a task that has finished."""
        if self._errors:
            raise self._errors.pop()
        return self._results.pop()

    def abandon(self) -> None:
        """Drop the result, or never start the call. This does not wait."""
        self.abandoned = True
        if self._results and self._discard:
            start_thread(self._discard_result)

    def run(self) -> None:
        _running[self] = os.getpid()
        try:
            if not self.abandoned:
                self._results.append(self._context.run(self._call))
        except BaseException as error:
            self._errors.append(error)
        del self._function, self._context  # they hold the caller's key and data
        if self.abandoned:
            self._errors.clear()
            self._discard_result()
        self.finished = True
        del _running[self]
        self._unfinished.release()

    def _call(self) -> R:
        _current.set(self)
        return self._function()

    def _discard_result(self) -> None:
        """The worker and the caller may both get here. `pop` gives the result to one of them."""
        _current.set(None)
        try:
            result = self._results.pop()
        except IndexError:
            return
        try:
            if self._discard:
                self._discard(result)
        except Exception as error:
            log.warning("what an abandoned call made could not be removed: %s", error)


class ThreadPool:
    """Up to `limit` daemon threads, which start when there is work and end when there is none."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._tasks: SimpleQueue[Task[Any] | None] = SimpleQueue()
        # Lists serve as counters, because append and pop are atomic.
        self._vacancies: list[None] = [None] * self.limit
        self._idle: list[None] = []

    def submit(
        self, function: Callable[[], R], discard: Callable[[R], object] | None = None
    ) -> Task[R]:
        return self.start(Task(function, discard))

    def start(self, task: Task[R]) -> Task[R]:
        self._tasks.put(task)
        if sys.is_finalizing() or not self._grow():
            with suppress(Empty):  # Python is exiting, and starts no more threads
                while queued := self._tasks.get_nowait():
                    queued.run()
        return task

    def release_idle_threads(self) -> None:
        for _ in self._idle[:]:
            self._tasks.put(None)

    def _grow(self) -> bool:
        is_needed = self._vacancies and self._tasks.qsize() > len(self._idle)
        return not is_needed or start_thread(self._work)

    def _work(self) -> None:
        try:
            self._vacancies.pop()
        except IndexError:
            return
        while task := self._next_task():
            self._grow()  # a caller may have counted on this thread being idle
            task.run()
            del task
        self._vacancies.append(None)
        self._grow()

    def _next_task(self) -> Task[Any] | None:
        self._idle.append(None)
        try:
            return self._tasks.get(timeout=_IDLE_SECONDS)
        except Empty:
            return None
        finally:
            self._idle.pop()


def start_thread(function: Callable[[], object]) -> bool:
    """Start a daemon thread, and say whether that was possible."""

    def run() -> None:
        try:
            function()
        finally:
            note_thread_ending()

    thread = threading.Thread(target=run, name="cryptoframe", daemon=True)
    try:
        # `Thread.start` waits on a condition, which an interrupt can leave locked.
        _thread.start_new_thread(thread.start, ())
    except RuntimeError:
        return False
    return True


def host_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def call_abandoned() -> bool:
    """Say whether the caller of the running call has given up, as it does at `call_timeout`.

    An engine can then start no further work, and retire the connection that the call used.
    """
    task = _current.get()
    return task is not None and task.abandoned


@atexit.register
def _wait_for_running_tasks() -> None:
    """A native library may crash if the process exits during one of its calls."""
    deadline = time.monotonic() + _EXIT_WAIT_SECONDS
    while os.getpid() in list(_running.values()) and time.monotonic() < deadline:
        time.sleep(0.001)
