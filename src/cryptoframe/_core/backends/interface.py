"""The interface through which an `Engine` and its keys work, and a metaslot uses its members."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, TypeVar

from ..._algorithms import family_of
from ..._algorithms.aes import Opaque
from ..._algorithms.base import Mechanism
from ..._concurrency import ThreadPool
from ..._errors import (
    Closed,
    DecryptionFailed,
    Error,
    InvalidSignature,
    Unsupported,
    decryption_failed,
    foreign_error,
    reworded,
)
from ...provider import Provider, Request
from ..calls.asynchronous import AsyncCalls
from ..calls.deadline import Deadline
from ..calls.events import Observer, ReportedCall
from ..calls.statistics import Statistics
from ..key_state import KeyState, KeyTemplate, Material, ProviderKeyState
from ..operations import AnyOperation, Operation, describe, key_request, max_bytes
from .restrictions import Restrictions
from .routes import AnyRoute, Explanation, Hops, Route

K = TypeVar("K", bound=KeyState)
T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class EngineSettings:
    """The options that every engine has."""

    restrictions: Restrictions = field(default_factory=Restrictions)
    deadline: Deadline | None = None
    observer: Observer | None = None


class Backend(ABC, Generic[K]):
    """What an `Engine` works through: one provider, or the members of a metaslot.

    `K` is the class of its keys' state. Callers have already checked the arguments.
    """

    holds_keys: bool
    stores_keys: bool
    cooperative: bool
    billed: bool
    provider: Provider | None = None

    def __init__(self, name: str, settings: EngineSettings, concurrency: int) -> None:
        self.name = name
        self.restrictions = settings.restrictions
        self.deadline = settings.deadline
        self.observer = settings.observer
        self.closed = False
        self.statistics = Statistics()
        self.workers = ThreadPool(concurrency)
        self.async_calls = AsyncCalls(name, self.workers, self.deadline)

    # Operations

    def route(
        self, operation: Operation[T, R], key: K, mechanism: Mechanism | None, hops: Hops = ()
    ) -> Route[T, R]:
        """Return the route for an operation, or raise why the key or the engine will not do it."""
        self.require_usable(key)
        is_opaque = key.opaque and mechanism is None and operation.name in ("encrypt", "decrypt")
        try:
            request = key_request(operation, key.spec, Opaque() if is_opaque else mechanism)
        except Unsupported as error:
            raise self.translate(operation.name, error) from None
        # What the engine cannot do with any key is `Unsupported`, whatever this key's usage.
        if not key.may(operation.name):
            if not self._accepted_mechanisms(operation, request):
                self.check(request)
            key.require_usage(operation.name)
        route = self._route(operation, key, request, hops)
        route.mechanism, route.max_bytes = request.mechanism, max_bytes(request)
        route.has_defaults = request.mechanism is not mechanism
        return route

    @abstractmethod
    def _route(self, operation: AnyOperation, key: K, request: Request, hops: Hops) -> AnyRoute: ...

    @abstractmethod
    def keyless_route(self, operation: str, algorithm: str, hops: Hops = ()) -> AnyRoute:
        """Return the route of "digest" with a hash, or of "random", whose algorithm is "random"."""

    @abstractmethod
    def explain(self, request: Request) -> Explanation:
        """Say where the request would run with any key of its spec, or raise why it would not."""

    def ask_provider(self, action: str, function: Callable[[Provider], R]) -> R | None:
        """Run `function` on the provider, as `call` does. A metaslot has none, and returns None."""
        return self.call(action, function, self.provider) if self.provider else None

    @abstractmethod
    def ping(self) -> None: ...

    # Keys

    @abstractmethod
    def create(self, template: KeyTemplate, material: Material | None = None) -> K:
        """Import the material or, if there is none, generate a key."""

    def import_wrapped(self, template: KeyTemplate, blob: bytes, oaep: Mechanism | None) -> K:
        raise Unsupported(f"{self.name} does not import wrapped keys")

    @abstractmethod
    def find(self, label: str | None, id: bytes | None) -> list[K]:
        """Return the keys with this label and id. None matches any."""

    def find_named_in_spec(self) -> list[ProviderKeyState] | None:
        def find(provider: Provider) -> list[ProviderKeyState] | None:
            found = provider.keys_named_in_spec()
            return None if found is None else [ProviderKeyState.of(key) for key in found]

        return self.ask_provider("look for keys", find)

    @abstractmethod
    def export(self, key: K) -> Material: ...

    @abstractmethod
    def host_copy(self, key: K) -> Material:
        """As `ProviderKey.host_copy`."""

    @abstractmethod
    def rename(self, key: K, label: str) -> None: ...

    @abstractmethod
    def destroy(self, key: K) -> None: ...

    @abstractmethod
    def uri(self, key: K) -> str | None: ...

    def engine_of(self, key: K) -> str:
        """Return the name of the engine that has the key: for a metaslot, a member's."""
        return self.name

    # Certificates, in DER

    @abstractmethod
    def chain(self, key: K) -> list[bytes]: ...

    @abstractmethod
    def set_chain(self, key: K, chain: list[bytes]) -> None: ...

    @abstractmethod
    def certificates(self) -> list[bytes]: ...

    # What all backends share

    def close(self) -> None:
        self.closed = True
        try:
            self._release()
        finally:
            self.workers.release_idle_threads()
            if self.deadline:
                self.deadline.pool.release_idle_threads()

    @abstractmethod
    def _release(self) -> None:
        """Release the provider or the members. Several threads may call this, more than once."""

    def begin(self, operation: str, key: KeyState | KeyTemplate | None = None) -> ReportedCall:
        return ReportedCall(self.observer, self.name, operation, key)

    def require_open(self) -> None:
        if self.closed:
            raise Closed(f"{self.name} is closed", hint="open the engine again")

    def require_usable(self, key: KeyState | None) -> None:
        self.require_open()
        if key:
            key.require_undestroyed()

    def require_storage(self, template: KeyTemplate) -> None:
        self.require_open()
        if template.options.persistent and not self.stores_keys:
            raise Unsupported(
                f"{self.name} cannot store keys",
                hint="use a token, software:dir=PATH or persistent=False",
                needs="store",
            )

    def check(self, request: Request) -> None:
        """Raise `Unsupported` unless the request is accepted."""
        self.call(describe(request), self._check, request)

    def _check(self, request: Request) -> None:
        family_of(request.spec).check(request.spec, request.operation, request.mechanism)
        self.restrictions.check(request)

    def require(self, request: Request, operation: AnyOperation | None = None) -> None:
        """Do what `check` does, and name in the error the mechanisms that would work."""
        try:
            self.check(request)
        except Unsupported as refusal:
            accepted = self._accepted_mechanisms(operation, request) if operation else []
            working = [mechanism._describe() for mechanism in accepted if mechanism]
            if not working:
                raise
            advice = f"{refusal}. These would work: {', '.join(working)}"
            raise reworded(refusal, advice, needs=refusal.needs or "mechanism") from None

    def _accepted_mechanisms(self, operation: AnyOperation, like: Request) -> list[Any]:
        accepted = []
        for mechanism in family_of(like.spec).mechanisms(like.spec, like.operation):
            with suppress(Unsupported):
                self.check(replace(key_request(operation, like.spec, mechanism), key=like.key))
                accepted.append(mechanism)
        return accepted

    def call(
        self,
        action: str,
        function: Callable[..., R],
        *arguments: object,
        discard: Callable[[R], object] | None = None,
    ) -> R:
        """Make a call that `stats` does not count, under the deadline, and translate its errors."""
        self.require_open()
        try:
            if self.deadline:
                return self.deadline.call(partial(function, *arguments), discard)
            return function(*arguments)
        except Exception as error:
            failure = self.translate(action, error)
        try:
            raise failure
        finally:
            del failure  # Its traceback holds this frame, and so the caller's keys.

    def translate(self, action: str, error: Exception) -> Exception:
        """Return the error that the caller gets for a provider's exception."""
        if self.closed:
            return Closed(f"{self.name} was closed during the call", hint="open the engine again")
        if isinstance(error, DecryptionFailed):
            return decryption_failed()
        if isinstance(error, InvalidSignature):
            problem = "the signature does not match this key, message and mechanism"
            return InvalidSignature(f"{self.name}: {problem}", hint=error.hint)
        if isinstance(error, Error):
            return reworded(error, f"cannot {action} on {self.name}: {error}")
        return foreign_error(f"cannot {action} on {self.name}", error)


AnyBackend = Backend[Any]
