"""The routes that end in a provider: each call is timed and counted, and its errors translated."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any, TypeVar, TypeVarTuple

from ..._algorithms.base import Mechanism
from ..._errors import Error, Unsupported
from ..calls.statistics import Counter
from ..key_state import KeyState
from .interface import AnyBackend
from .routes import Explanation, Route

R = TypeVar("R")
Args = TypeVarTuple("Args")


@dataclass(frozen=True)
class Endpoint:
    """Where a route ends."""

    backend: AnyBackend
    key: KeyState | None
    counter: Counter
    explanation: Explanation

    def require_usable(self) -> None:
        self.backend.require_open()
        if self.key:
            self.key.require_undestroyed()

    def failed(self, error: Exception, seconds: float, count: int = 1) -> Exception:
        """Count a failure, and return the error for the caller."""
        if not isinstance(error, Unsupported):
            self.counter.add(seconds, count, errors=count)
        name = self.counter.operation
        return self.backend.translate("draw random bytes" if name == "random" else name, error)


class ProviderRoute(Route[R, *Args]):
    def __init__(self, endpoint: Endpoint, function: Callable[[*Args], R]) -> None:
        self._endpoint, self._function = endpoint, function
        self._backend, self._key, self._counter = endpoint.backend, endpoint.key, endpoint.counter
        self.workers = endpoint.backend.workers
        self.concurrency = self.workers.limit

    def run(self, *arguments: *Args) -> R:
        if self._backend.closed or (self._key is not None and self._key.destroyed):
            self._endpoint.require_usable()
        start = perf_counter()
        try:
            result = self._function(*arguments)
        except Exception as error:
            failure = self._endpoint.failed(error, perf_counter() - start)
        else:
            self._counter.add(perf_counter() - start)
            return result
        raise failure  # outside the handler, so that the cause of a failed decryption is not kept

    def explain(self) -> Explanation:
        return self._endpoint.explanation


class DigestRoute(ProviderRoute[bytes, bytes, str]):
    def explain(self) -> Explanation:
        """`Provider.check` is not asked about digests, so an empty one finds out."""
        self._backend.call("digest", self._function, b"", self._counter.algorithm)
        return super().explain()


class BatchRoute(ProviderRoute[list[Any], list[Any], Mechanism | None]):
    """Signs or verifies a list, `batch_size` at a time."""

    def run(self, items: list[Any], mechanism: Mechanism | None, /) -> list[Any]:
        results = []
        for start in range(0, len(items), self.batch_size):
            results += self._run_batch(items[start : start + self.batch_size], mechanism)
        return results

    def _run_batch(self, items: list[Any], mechanism: Mechanism | None) -> list[Any]:
        self._endpoint.require_usable()
        start, count = perf_counter(), len(items)
        try:
            results = list(self._function(items, mechanism))
            if len(results) != count:
                raise Error(f"it gave {len(results)} signatures for {count} messages")
        except Exception as error:
            failure = self._endpoint.failed(error, perf_counter() - start, count)
        else:
            self._counter.add(perf_counter() - start, count, errors=self._invalid(results))
            return results
        raise failure

    def _invalid(self, results: list[Any]) -> int:
        return results.count(False) if self._counter.operation == "verify" else 0


class ChunkRoute(BatchRoute):
    """Signs a whole list in one call, for a key that does that faster than a loop would."""

    def run(self, items: list[Any], mechanism: Mechanism | None, /) -> list[Any]:
        return self._run_batch(items, mechanism)


class ItemByItemRoute(BatchRoute):
    """Signs or verifies a list on an engine without batches. Its function takes one item."""

    def run(self, items: list[Any], mechanism: Mechanism | None, /) -> list[Any]:
        backend, key, function = self._backend, self._key, self._function
        results: list[Any] = []
        start = perf_counter()
        try:
            for item in items:
                if backend.closed or (key is not None and key.destroyed):
                    break
                results.append(function(item, mechanism))
        except Exception as error:
            raise self._endpoint.failed(error, 0) from error.__cause__
        finally:
            self._counter.add(perf_counter() - start, len(results), self._invalid(results))
        if len(results) < len(items):
            self._endpoint.require_usable()
        return results
