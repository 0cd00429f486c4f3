"""Letting threads that need the same thing at the same time share one call."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from .._errors import Error
from .fork import reset_after_fork
from .native import Lock, Wakeup

R = TypeVar("R")

_POLL_SECONDS = 0.1  # An interrupted caller may leave without waking the others.


class _Call:
    def __init__(self) -> None:
        self.running = Lock()
        self.waiters: list[Wakeup] = []
        self.results: list[Any] = []
        self.error: Error | None = None


class SharedCalls:
    """Runs one call at a time for each name, and remembers nothing once the call has ended."""

    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._calls: dict[Hashable, _Call] = {}

    def share(self, name: Hashable, function: Callable[[], R]) -> R:
        """Call the function, or take the result or `Error` of a running call of the same name.

        If that call ends in any other exception, a waiting thread calls its own function.
        """
        while True:
            own = _Call()
            with own.running:
                if (call := self._calls.setdefault(name, own)) is own:
                    self._run(name, own, function)
            call.waiters.append(wakeup := Wakeup())
            while call.running.locked() and not (call.results or call.error):
                wakeup.wait(_POLL_SECONDS)
            if call.error:
                raise call.error
            if call.results:
                result: R = call.results[0]
                return result
            if self._calls.get(name) is call:  # An interrupt kept its caller from removing it.
                self._calls.pop(name, None)

    def _run(self, name: Hashable, call: _Call, function: Callable[[], object]) -> None:
        try:
            try:
                result = function()
            finally:
                self._calls.pop(name, None)
            call.results.append(result)
        except Error as error:
            call.error = error
        for waiter in call.waiters:
            waiter.wake()
