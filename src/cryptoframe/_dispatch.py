"""The one road to a provider: every call is vetted, timed and has its errors put in order here."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from typing import Any, TypeVar

from . import _rules
from ._errors import Closed, DecryptionFailed, Error, InvalidSignature, Unsupported, reworded
from ._stats import Counter, StatsRow
from .provider import Provider, Request

T = TypeVar("T")


class Dispatcher:
    def __init__(self, provider: Provider, name: str, allow_weak: bool) -> None:
        self.provider = provider
        self.name = name
        self.closed = False
        self._allow_weak = allow_weak
        self._counters: dict[tuple[str, str], Counter] = {}

    def require_open(self) -> None:
        if self.closed:
            raise Closed(f"{self.name} is closed; open the engine again")

    def accepts(self, request: Request) -> bool:
        try:
            self.call(request.operation, self._check, request)
        except Unsupported:
            return False
        return True

    def require(self, request: Request) -> None:
        """Raise `Unsupported`, naming what would work, unless the engine accepts the request."""
        action = f"{request.operation} {request.spec}"
        if request.mechanism:
            action += f" with {_rules.describe(request.mechanism)}"
        try:
            self.call(action, self._check, request)
        except Unsupported as refusal:
            working = [
                _rules.describe(other.mechanism)
                for other in _rules.alternatives(request)
                if other.mechanism and self.accepts(other)
            ]
            advice = f". These would work: {', '.join(working)}" if working else ""
            raise Unsupported(f"{refusal}{advice}") from None

    def _check(self, request: Request) -> None:
        _rules.check_size(request)
        if not self._allow_weak:
            _rules.check_strength(request)
        self.provider.check(request)

    def call(self, action: str, function: Callable[..., T], *arguments: Any) -> T:
        """Call the provider about keys, which `stats` does not count."""
        self.require_open()
        try:
            return function(*arguments)
        except Exception as error:
            failure = self.explain(action, error)
        raise failure

    def run(self, counter: Counter, function: Callable[..., T], *arguments: Any) -> T:
        """Call the provider about data, and count it."""
        start = perf_counter()
        try:
            result = function(*arguments)
        except Exception as error:
            if not isinstance(error, Unsupported):
                counter.add_failure(perf_counter() - start)
            failure = self.explain(counter.operation, error)
        else:
            counter.add(perf_counter() - start)
            return result
        raise failure  # outside the handler, or the cause of a failed decryption would ride along

    def explain(self, action: str, error: Exception) -> Error:
        """A provider's exception as the error that the caller gets."""
        if self.closed:
            return Closed(f"{self.name} was closed during the call; open the engine again")
        if isinstance(error, DecryptionFailed):
            return DecryptionFailed("decryption failed: wrong key or mechanism, or altered data")
        if isinstance(error, InvalidSignature):
            return InvalidSignature(
                f"{self.name}: the signature does not match this key, message and mechanism"
            )
        if isinstance(error, Error):
            return reworded(error, f"cannot {action} on {self.name}: {error}")
        failure = Error(f"cannot {action} on {self.name}: {type(error).__name__}: {error}")
        failure.__cause__ = error
        return failure

    def counter(self, operation: str, algorithm: str) -> Counter:
        name = operation, algorithm
        return self._counters.get(name) or self._counters.setdefault(name, Counter(*name))

    def stats(self) -> list[StatsRow]:
        rows = (counter.row(self.name) for counter in self._counters.copy().values())
        return [row for row in rows if row["count"]]
