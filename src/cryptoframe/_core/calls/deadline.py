"""`call_timeout`: a call runs on a worker thread, which the caller abandons if it is late.

Nothing can interrupt a call into a PKCS#11 module, so that is the only way to stop waiting for one.
"""

import math
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from ..._concurrency import Lock, Task, ThreadPool, TimedTask, has_native_threads, reset_after_fork
from ..._errors import InvalidInput, Timeout, Unsupported
from ...provider import ProviderStream
from ..aes_modes import close_cipher

R = TypeVar("R")

MAX_STUCK_CALLS = 32
_POLL_SECONDS = 0.05
_MAX_CALLERS = 4096
_MAX_SECONDS = 1_000_000


class Deadline:
    """A limit on each call's time. Under gevent, only `cooperative` calls run in greenlets."""

    def __init__(self, seconds: float, cooperative: bool = False) -> None:
        self.seconds, self.cooperative = seconds, cooperative
        self.pool = ThreadPool(_MAX_CALLERS, native=not cooperative)
        self._prompt_ended = -math.inf
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._abandoned: set[Task[Any]] = set()

    def call(self, function: Callable[[], R], discard: Callable[[R], object] | None = None) -> R:
        """Return the function's result, or raise `Timeout`. `discard` gets a late result."""
        if self._abandoned and self.stuck_calls() >= MAX_STUCK_CALLS:
            raise Timeout(f"{MAX_STUCK_CALLS} earlier calls have timed out and still not returned")
        return self._call(function, discard)

    def call_last(self, close: Callable[[], None]) -> None:
        """Wait until late results are discarded, and close. `MAX_STUCK_CALLS` does not apply."""

        def close_after_discards() -> None:
            while any(task.discard and not task.finished for task in self._abandoned.copy()):
                time.sleep(_POLL_SECONDS)
            close()

        self._call(close_after_discards, None)

    def _call(self, function: Callable[[], R], discard: Callable[[R], object] | None) -> R:
        task, wait = TimedTask(function, discard), self.seconds
        try:
            self.pool.start(task)
            while not task.wait(wait):
                wait = min(self.seconds, self._prompt_ended + self.seconds - time.monotonic())
                if wait <= 0:
                    raise self.timeout()
        except BaseException:
            task.abandon()
            self._abandoned.add(task)
            raise
        return task.result()

    def stuck_calls(self) -> int:
        """Return how many calls have timed out and are still running."""
        self._abandoned -= {task for task in self._abandoned.copy() if task.finished}
        return len(self._abandoned)

    def timeout(self) -> Timeout:
        return Timeout(f"there was no answer within the call_timeout of {self.seconds:g} s")

    def excluding(self, prompt: Callable[[str], R]) -> Callable[[str], R]:
        """Wrap `ask_secret`, so that the time a person spends answering does not count."""

        def ask(what: str) -> R:
            self._prompt_ended = math.inf
            try:
                return prompt(what)
            finally:
                self._prompt_ended = time.monotonic()

        return ask


def deadline_of(call_timeout: object, cooperative: bool = False) -> Deadline | None:
    """Check the option `call_timeout`, which is text if it comes from a spec."""
    if call_timeout is None:
        return None
    if isinstance(call_timeout, bool) or not isinstance(call_timeout, int | float | str):
        raise TypeError(f"call_timeout must be a number, not {type(call_timeout).__name__}")
    try:
        seconds = float(call_timeout)
    except (ValueError, OverflowError):
        seconds = math.nan
    if not 0 < seconds <= _MAX_SECONDS:
        raise InvalidInput(
            f"call_timeout must be a number of seconds, over 0 and at most {_MAX_SECONDS:,}"
        )
    if not (has_native_threads or cooperative):
        raise Unsupported(
            "call_timeout needs real threads, and a library such as eventlet has replaced them",
            hint="use gevent instead",
        )
    return Deadline(seconds, cooperative)


def shortest(*deadlines: Deadline | None) -> Deadline | None:
    return min(filter(None, deadlines), key=lambda deadline: deadline.seconds, default=None)


class TimedCipher:
    """A provider's stream, with a deadline on each call."""

    def __init__(self, cipher: ProviderStream, deadline: Deadline) -> None:
        self._cipher, self._deadline = cipher, deadline
        self._in_use = threading.Lock() if deadline.cooperative else Lock()

    def update(self, data: bytes) -> bytes:
        return self._deadline.call(partial(self._alone, self._cipher.update, data))

    def finalize(self) -> bytes:
        return self._deadline.call(partial(self._alone, self._cipher.finalize))

    def close(self) -> None:
        """Close the stream in the background, once any abandoned call has returned."""
        self._deadline.pool.submit(partial(self._alone, close_cipher, self._cipher))

    def _alone(self, function: Callable[..., R], *arguments: object) -> R:
        with self._in_use:
            return function(*arguments)
