"""Starting a thread, running a task on it, and a pool of threads."""

import atexit
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import partial
from queue import Empty
from typing import Any, Generic, TypeVar

from .._errors import EngineUnavailable
from .fork import note_thread_ending, reset_after_fork
from .native import (
    SimpleQueue,
    Wakeup,
    in_greenlet,
    on_main_thread,
    patched_gevent,
    start_new_thread,
)

R = TypeVar("R")

log = logging.getLogger("cryptoframe")

_IDLE_SECONDS = 1.0
_EXIT_WAIT_SECONDS = 1.0
_INTERRUPT_GRACE_SECONDS = 2.0

exiting = threading.Event()
"""Set once Python is exiting, and other threads may no longer be able to do any work."""

current_task: "ContextVar[Task[Any] | None]" = ContextVar("task", default=None)
_running: "dict[Task[Any], int]" = {}


def start_thread(function: Callable[[], object], *, native: bool = False) -> bool:
    """Run the function on a new daemon thread. Return False if no thread can start.

    Under gevent the thread is a greenlet, unless it must be `native`.
    """

    def run() -> None:
        try:
            function()
        finally:
            if gevent := patched_gevent():  # It does not close the event loop of an ended thread.
                gevent.get_hub().destroy(destroy_loop=True)
            note_thread_ending()

    if sys.is_finalizing():
        return False
    try:
        if in_greenlet() and not native:
            patched_gevent().spawn(function)
        else:
            start_new_thread(run, ())
    except RuntimeError as error:
        if "shutdown" in str(error):  # Python 3.12 starts no thread for an `atexit` function.
            exiting.set()
        elif "new thread" not in str(error):  # A signal handler raised this error.
            raise
        return False
    return True


class Task(Generic[R]):
    """One call on another thread. If the caller abandons the call, `discard` gets its result."""

    def __init__(self, function: Callable[[], R], discard: Callable[[R], object] | None = None):
        self._function, self.discard, self._context = function, discard, copy_context()
        self._results: list[R] = []
        self._errors: list[BaseException] = []
        self._end = Wakeup()
        self.started = self.finished = self.abandoned = False

    def wait(self, seconds: float | None = None) -> bool:
        """Wait for the task to finish, and return False if the time runs out first."""
        return self.finished or self._end.wait(seconds)

    def result(self) -> R:
        """Take the result, or raise the error, of a task that has finished."""
        if self._errors:
            raise self._errors.pop()
        return self._results.pop()

    def abandon(self) -> None:
        """Drop the result, or keep the call from starting. This does not wait."""
        self.abandoned = True
        if self._results and self.discard:
            start_thread(self._discard_result)

    def run(self) -> None:
        _running[self], self.started = os.getpid(), True
        try:
            if not self.abandoned:
                self._context.run(current_task.set, self)
                self._results.append(self._context.run(self._function))
        except BaseException as error:
            self._errors.append(error)
        del self._function, self._context  # They hold the caller's key and data.
        if self.abandoned:
            self._errors.clear()
            self._discard_result()
        self.finished = True
        del _running[self]
        self._end.wake()

    def run_without_thread(self) -> None:
        """Run on the caller's thread, because no other thread can start."""
        self.run()

    def _discard_result(self) -> None:
        try:
            result = self._results.pop()  # If the worker and the caller both try, only one gets it.
        except IndexError:
            return
        try:
            if self.discard:
                self.discard(result)
        except Exception as error:
            log.warning("what an abandoned call made could not be removed: %s", error)


class TimedTask(Task[R]):
    """A task whose caller must be able to stop waiting, so it cannot use the caller's thread."""

    def run_without_thread(self) -> None:
        if not (exiting.is_set() or sys.is_finalizing()):
            self._function = _refuse_without_thread
        self.run()


def _refuse_without_thread() -> Any:
    raise EngineUnavailable(
        "call_timeout needs a thread, and the process cannot start one",
        hint="raise the limit on its threads (ulimit -u or pids.max)",
    )


class ThreadPool:
    """Up to `limit` threads, which start when there is work and end when there is none."""

    def __init__(self, limit: int, *, native: bool = False) -> None:
        self.limit, self.native = limit, native
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._tasks = SimpleQueue()
        self._threads: set[object] = set()  # It includes those that are still starting.
        # Lists serve as counters, because append and pop are atomic.
        self._vacancies: list[None] = [None] * self.limit
        self._idle: list[None] = []

    def submit(self, function: Callable[[], R]) -> Task[R]:
        task = Task(function)
        self.start(task)
        return task

    def start(self, task: Task[Any]) -> None:
        self._tasks.put(task)
        if sys.is_finalizing() or not (self._grow() or self._threads):
            with suppress(Empty):
                while True:
                    if queued := self._tasks.get_nowait():
                        queued.run_without_thread()

    def release_idle_threads(self) -> None:
        for _ in self._idle[:]:
            self._tasks.put(None)

    def _needs_thread(self) -> bool:
        return bool(self._vacancies) and self._tasks.qsize() > len(self._idle)

    def _grow(self) -> bool:
        """Start a thread if the waiting tasks need one. Return False if that fails."""
        if not self._needs_thread():
            return True
        thread, started = object(), False
        try:
            self._threads.add(thread)
            started = start_thread(partial(self._work, thread), native=self.native)
        finally:
            if not started:
                self._threads.discard(thread)
        return started

    def _work(self, thread: object) -> None:
        while True:
            with suppress(IndexError):  # Other threads have taken every vacancy.
                self._vacancies.pop()
                while task := self._next_task():
                    self._grow()  # Another caller may have counted on this thread being idle.
                    task.run()
                    del task
                self._vacancies.append(None)
            self._threads.discard(thread)
            if not self._needs_thread():  # A task may have come while this thread was leaving.
                return
            self._threads.add(thread)

    def _next_task(self) -> Task[Any] | None:
        self._idle.append(None)
        try:
            # A greenlet does not wait for more work, since that would block all the others.
            task: Task[Any] | None = self._tasks.get(not in_greenlet(), _IDLE_SECONDS)
            return task
        except Empty:
            return None
        finally:
            self._idle.pop()


def uninterrupted(work: Callable[[], R]) -> R:
    """Run `work` where no signal handler can split it, which is on any thread but the main one.

    An interrupted caller gets its exception when the work has ended, or after two seconds.
    """
    if exiting.is_set() or not on_main_thread():
        return work()
    return _run_on_new_thread(work, None).result()


def in_background(work: Callable[[], object], timeout: float) -> None:
    """Run `work` on a new thread, and leave it running if it has not ended within the timeout."""
    if (task := _run_on_new_thread(work, timeout)).finished:
        task.result()


def _run_on_new_thread(work: Callable[[], R], timeout: float | None) -> Task[R]:
    task = Task(work)
    try:
        if not start_thread(task.run, native=True) and timeout != 0:
            task.run_without_thread()
        task.wait(timeout)
    except BaseException:
        task.wait(_INTERRUPT_GRACE_SECONDS)
        raise
    return task


def call_abandoned() -> bool:
    """Return whether the caller of the running call has given up, as it does at `call_timeout`.

    An engine can then start no further work, and retire the connection that the call used.
    """
    task = current_task.get()
    return task is not None and task.abandoned


def host_cpus() -> int:
    """Return how many CPUs this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@atexit.register
def _wait_for_running_tasks() -> None:
    """Wait briefly, because a native library may crash if the process exits during its call."""
    deadline = time.monotonic() + _EXIT_WAIT_SECONDS
    while os.getpid() in list(_running.values()) and time.monotonic() < deadline:
        time.sleep(0.001)
