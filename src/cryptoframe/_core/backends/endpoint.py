"""The end of a route, which times and counts each call of a provider and translates its error."""

from collections.abc import Callable
from functools import partial
from threading import get_ident
from time import perf_counter
from typing import Any

from ..._algorithms.base import Mechanism
from ..._errors import EngineUnavailable, Error, InvalidSignature, Unsupported
from ..calls.deadline import shortest
from ..calls.events import note_served
from ..key_state import KeyState
from ..signatures import SignedMessage
from .interface import AnyBackend
from .routes import Explanation, Hops

Function = Callable[[Any, Any], Any]
Discard = Callable[[Any], object]


class Endpoint:
    """Turns a provider's function into a route's `run`. `engine` is credited with the work."""

    def __init__(
        self,
        backend: AnyBackend,
        key: KeyState | None,
        engine: str,
        operation: str,
        algorithm: str,
        hops: Hops,
    ) -> None:
        self.backend, self.key, self.operation, self._algorithm = backend, key, operation, algorithm
        self.deadline = shortest(backend.deadline, *(hop.deadline for hop in hops))
        self._is_observed = backend.observer is not None or any(hop.observed for hop in hops)
        # A metaslot numbers members that have the same name, so its name for this one is used.
        self._member = hops[-1].member if hops and engine == backend.name else engine
        self._reason = _fallback_reasons(hops)
        shared = [
            (hop.statistics, (self._member, operation, algorithm, _fallback_reasons(hops[depth:])))
            for depth, hop in enumerate(hops)
        ]
        self.counter = backend.statistics.counter((engine, operation, algorithm, None), *shared)

    def explain(self) -> Explanation:
        return Explanation(self._member, self._reason)

    def single(self, function: Function, discard: Discard | None = None) -> Function:
        """Make one call of the function. `discard` gets a result that comes after the deadline."""
        backend, key, by_thread = self.backend, self.key, self.counter.by_thread
        function = self.supervised(function, discard)

        def run(data: object, mechanism: object) -> Any:
            if backend.closed or (key is not None and key.destroyed):
                backend.require_usable(key)
            start = perf_counter()
            try:
                result = function(data, mechanism)
            except Exception as error:
                failure = self._failed(error, perf_counter() - start)
            else:
                # This is `Counter.add`, whose own call would slow a small one by a tenth.
                totals = by_thread[get_ident()]
                totals.count += 1
                totals.seconds += perf_counter() - start
                return result
            raise failure  # Raised outside the handler, it does not reveal why a decryption failed.

        return run

    def item_by_item(self, function: Function) -> Function:
        """Sign or verify a list with one call for each item."""
        run = self.single(function)
        each = partial(_is_valid, run) if self.operation == "verify" else run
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
            refused = results.count(False) if self.operation == "verify" else 0
            self.counter.add(perf_counter() - start, count, errors=refused)
            return results

        def run(items: list[Any], mechanism: Mechanism | None) -> list[Any]:
            results = []
            for start in range(0, len(items), size):
                results += run_batch(items[start : start + size], mechanism)
            return results

        return run

    def supervised(self, function: Function, discard: Discard | None = None) -> Function:
        """Apply any deadline, and tell the call's event, if it has one, which engine serves."""

        def run(data: object, mechanism: object) -> Any:
            if self._is_observed:
                note_served(self._member, self._reason, self._algorithm)
            if self.deadline:
                return self.deadline.call(partial(function, data, mechanism), discard)
            return function(data, mechanism)

        return run if self.deadline or self._is_observed else function

    def _failed(self, error: Exception, seconds: float, count: int = 1) -> Exception:
        """Count a failure, and return the error for the caller."""
        if not isinstance(error, Unsupported):
            self.counter.add(seconds, count, errors=count)
        if isinstance(error, InvalidSignature) and self.key and self.key.verify_hint:
            error = InvalidSignature("", hint=self.key.verify_hint)
        action = "draw random bytes" if self.operation == "random" else self.operation
        return self.backend.translate(action, error)


def _fallback_reasons(hops: Hops) -> str | None:
    return "; ".join(hop.fallback_reason for hop in hops if hop.fallback_reason) or None


def _is_valid(verify: Function, pair: SignedMessage, mechanism: Mechanism | None) -> bool:
    try:
        verify(pair, mechanism)
    except InvalidSignature:
        return False
    return True
