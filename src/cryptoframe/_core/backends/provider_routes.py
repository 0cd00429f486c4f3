"""Building the routes that end in a provider. They count each call and translate its errors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

from ..._algorithms.base import Mechanism
from ..._errors import EngineUnavailable, Error, InvalidSignature, Unsupported
from ..calls.deadline import Deadline
from ..calls.events import note_served
from ..calls.statistics import Counter
from ..key_state import KeyState
from ..signatures import SignedMessage
from .interface import AnyBackend
from .routes import Explanation

Function = Callable[..., Any]


@dataclass(frozen=True)
class Endpoint:
    """Where a route ends. Its methods turn a provider's function into the route's `run`."""

    backend: AnyBackend
    key: KeyState | None
    counter: Counter
    explanation: Explanation
    deadline: Deadline | None
    is_observed: bool

    def single(self, function: Function, discard: Function | None = None) -> Function:
        """Make one call of the function. `discard` gets a result that comes after the deadline."""
        backend, key, count = self.backend, self.key, self.counter.add
        function = self.supervised(function, discard)

        def run(*arguments: object) -> Any:
            if backend.closed or (key is not None and key.destroyed):
                backend.require_usable(key)
            start = perf_counter()
            try:
                result = function(*arguments)
            except Exception as error:
                failure = self._failed(error, perf_counter() - start)
            else:
                count(perf_counter() - start)
                return result
            raise failure  # Raised outside the handler, it does not reveal why a decryption failed.

        return run

    def item_by_item(self, function: Function) -> Function:
        """Sign or verify a list with one call for each item."""
        run = self.single(function)
        each = partial(_is_valid, run) if self.counter.operation == "verify" else run
        return lambda items, mechanism: [each(item, mechanism) for item in items]

    def in_batches(self, function: Function, size: int) -> Function:
        """Sign or verify a list with one call for each `size` items."""
        function = self.supervised(function)

        def run_batch(items: list[Any], mechanism: Mechanism | None) -> list[Any]:
            self.backend.require_usable(self.key)
            start, count = perf_counter(), len(items)
            try:
                results = list(function(items, mechanism))
                if len(results) != count:
                    raise Error(f"it gave {len(results)} signatures for {count} messages")
            except Exception as error:
                # Only an outage is known to have failed every item. Others may be one item's fault.
                count = count if isinstance(error, EngineUnavailable) else 1
                raise self._failed(error, perf_counter() - start, count) from error.__cause__
            self.counter.add(perf_counter() - start, count, errors=results.count(False))
            return results

        def run(items: list[Any], mechanism: Mechanism | None) -> list[Any]:
            results = []
            for start in range(0, len(items), size):
                results += run_batch(items[start : start + size], mechanism)
            return results

        return run

    def supervised(self, function: Function, discard: Function | None = None) -> Function:
        """Apply the deadline, and tell the call's event which engine serves, if there is either."""

        def run(*arguments: object) -> Any:
            if self.is_observed:
                served = self.explanation
                note_served(served.engine or "", served.fallback_reason, self.counter.algorithm)
            if self.deadline:
                return self.deadline.call(partial(function, *arguments), discard)
            return function(*arguments)

        return run if self.deadline or self.is_observed else function

    def _failed(self, error: Exception, seconds: float, count: int = 1) -> Exception:
        """Count a failure, and return the error for the caller."""
        if not isinstance(error, Unsupported):
            self.counter.add(seconds, count, errors=count)
        name = self.counter.operation
        return self.backend.translate("draw random bytes" if name == "random" else name, error)


def _is_valid(verify: Function, pair: SignedMessage, mechanism: Mechanism | None) -> bool:
    try:
        verify(*pair, mechanism)
    except InvalidSignature:
        return False
    return True
