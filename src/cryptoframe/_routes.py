"""Routes: what a key's method needs, settled once so that each call does little else."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from types import MethodType
from typing import TYPE_CHECKING, Any, NoReturn

from . import _bulk, _modes, _rules
from ._algorithms.aes import AES
from ._algorithms.values import KeySpec
from ._errors import Error, KeyNotFound, Unsupported
from ._stats import Referrals, reasons
from .provider import ProviderKey, Request

if TYPE_CHECKING:
    from ._dispatch import Dispatcher
    from ._engine import Engine
    from ._naming import Naming


@dataclass(frozen=True)
class Explanation:
    """Where an operation would run. False if it would not."""

    engine: str | None
    """The name that `stats` would give, or None if no engine would do it."""
    fallback_reason: str | None
    """Why the members before that one would not serve; with no engine, why none would."""

    def __bool__(self) -> bool:
        return self.engine is not None

    def __str__(self) -> str:
        outcome = f"runs on {self.engine}" if self.engine else "is unsupported"
        return f"{outcome} ({self.fallback_reason})" if self.fallback_reason else outcome


class Route:
    """The way to an engine for one method, key and shape of mechanism. Arguments come checked."""

    mechanism: Any = None
    """With its defaults filled in."""
    batch_size = 1
    concurrency = 1
    workers: _bulk.Workers

    def run(self, *arguments: Any) -> Any:
        raise NotImplementedError

    def refuse(self, error: Error) -> NoReturn:
        """Fail as the engine would, for data that is not worth sending to it."""
        raise NotImplementedError

    def explain(self) -> Explanation:
        raise NotImplementedError

    def sign_all(self, messages: Iterator[Any]) -> list[bytes]:
        return _bulk.sign_all(self, messages)


class Direct(Route):
    """A call of a provider, timed and counted."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        key: ProviderKey | None,
        function: Callable[..., Any],
        names: tuple[str, str],
        referrals: Referrals,
    ) -> None:
        """`names` are the operation and the algorithm."""
        self._dispatcher, self._function, self._referrals = dispatcher, function, referrals
        self._key = key or ProviderKey  # the class stands for a key that is never destroyed
        self._counter = dispatcher.counter(*names, referrals)
        self.workers, self.concurrency = dispatcher.workers, dispatcher.workers.count

    def run(self, *arguments: Any) -> Any:
        if self._dispatcher.closed or self._key._cryptoframe_obituary:
            self._require_usable()
        start = perf_counter()
        try:
            result = self._function(*arguments)
        except Exception as error:
            failure = self._failed(error, start)
        else:
            self._counter.add(perf_counter() - start)
            return result
        raise failure  # outside the handler, or the cause of a failed decryption would ride along

    def refuse(self, error: Error) -> NoReturn:
        self._require_usable()
        raise self._failed(error, perf_counter())

    def explain(self) -> Explanation:
        name = self._referrals[-1].member if self._referrals else self._dispatcher.name
        return Explanation(name, reasons(self._referrals))

    def _failed(self, error: Exception, start: float, count: int = 1) -> Error:
        if not isinstance(error, Unsupported):
            self._counter.add_batch(perf_counter() - start, count, failed=True)
        return self._dispatcher.translate(self._counter.operation, error)

    def _require_usable(self) -> None:
        self._dispatcher.require_open()
        if self._key._cryptoframe_obituary:
            raise KeyNotFound(self._key._cryptoframe_obituary)


class Opening(Direct):
    """Begins a stream, and gives it with its counter: it counts when it ends."""

    def run(self, *arguments: Any) -> Any:
        self._require_usable()
        cipher = self._dispatcher.call(self._counter.operation, self._function, *arguments)
        return cipher, self._counter


class Digesting(Direct):
    def explain(self) -> Explanation:
        """`Provider.check` is not asked about digests, so an empty one finds out."""
        self._dispatcher.call("digest", self._function, b"", self._counter.algorithm)
        return super().explain()


class OneByOne(Direct):
    """Signs a list of messages on an engine that takes one at a time."""

    def run(self, *arguments: Any) -> Any:
        (messages, mechanism), sign = arguments, super().run
        return [sign(message, mechanism) for message in messages]


class Batched(Direct):
    """Signs a list of messages, a batch at a time."""

    def run(self, *arguments: Any) -> Any:
        (messages, mechanism), size = arguments, self.batch_size
        signatures: list[bytes] = []
        for start in range(0, len(messages), size):
            signatures += self._sign(messages[start : start + size], mechanism)
        return signatures

    def _sign(self, messages: list[bytes], mechanism: Any) -> list[bytes]:
        self._require_usable()
        start, count = perf_counter(), len(messages)
        try:
            signatures = list(self._function(messages, mechanism))
            if len(signatures) != count:
                raise Error(f"it gave {len(signatures)} signatures for {count} messages")
        except Exception as error:
            failure = self._failed(error, start, count)
        else:
            self._counter.add_batch(perf_counter() - start, count, failed=False)
            return signatures
        raise failure


def key_route(
    engine: Engine, key: ProviderKey, method: str, request: Request, referrals: Referrals
) -> Route:
    """For a request that the engine has accepted."""
    kind, batch_size = Direct, engine._dispatcher.batch_size
    function: Callable[..., Any]
    if method == "sign_many":
        kind, function = (Batched, key.sign_batch) if batch_size > 1 else (OneByOne, key.sign)
    elif method == "unwrap":
        function = partial(_unwrap, engine, key)
    elif isinstance(key.spec, AES) and method != "wrap":
        function = MethodType(getattr(_modes, method), key)  # quicker to call than a partial
        kind = Opening if method in ("encryptor", "decryptor") else Direct
    else:
        function = getattr(key, method)
    names = request.operation, _rules.algorithm(request)
    route = kind(engine._dispatcher, key, function, names, referrals)
    route.mechanism, route.batch_size = request.mechanism, batch_size
    return route


def keyless_route(
    dispatcher: Dispatcher, operation: str, algorithm: str, referrals: Referrals
) -> Route:
    function = getattr(dispatcher.provider, operation)
    dispatcher.call(operation, dispatcher.restrictions.check_words, operation, algorithm)
    kind = Digesting if operation == "digest" else Direct
    return kind(dispatcher, None, function, (operation, algorithm), referrals)


def _unwrap(engine: Engine, key: ProviderKey, blob: bytes, spec: KeySpec, naming: Naming) -> Any:
    return engine._keep(key.unwrap(blob, spec, naming.options), naming)
