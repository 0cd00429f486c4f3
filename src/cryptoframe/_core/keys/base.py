"""What all kinds of key have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar, TypeVarTuple

from ..._algorithms.base import KeySpec, Mechanism
from ..._errors import InvalidInput
from ..._util.arguments import as_label, of_type
from .. import operations as ops
from ..backends.interface import AnyBackend
from ..backends.routes import AnyRoute, Route
from ..calls.events import Call, audited, note
from ..key_state import KeyState
from . import transfer

if TYPE_CHECKING:
    from cryptography.x509 import Certificate
    from typing_extensions import Buffer

    from ..._formats import signed

R = TypeVar("R")
Args = TypeVarTuple("Args")


class KeyOwner(ABC):
    """What a key needs of `Engine`."""

    _backend: AnyBackend

    @abstractmethod
    def _key_object(self, state: KeyState) -> Any:
        """Return the `PrivateKey`, `PublicKey` or `SecretKey` for a state."""

    def _new_key(self, state: KeyState) -> Any:
        """As `_key_object`, for a key that the call in progress has made."""
        note(key=state, undo=partial(self._backend.destroy, state))
        return self._key_object(state)


class Key:
    """What all keys have. A key always means the same material, and is safe to share."""

    _pair: Key | None = None
    """For the public half of a pair: the private key."""

    def __init__(self, engine: KeyOwner, key: KeyState) -> None:
        self._engine, self._key = engine, key
        self._backend, self._observer = engine._backend, engine._backend.observer
        self._routes: dict[tuple[ops.AnyOperation, str | None], AnyRoute] = {}

    @property
    def spec(self) -> KeySpec:
        return self._key.spec

    @property
    def label(self) -> str | None:
        return self._key.options.label

    @property
    def id(self) -> bytes:
        return self._key.options.id

    @property
    def engine(self) -> Any:
        """The `Engine` that has the key."""
        return self._engine

    @property
    def usage(self) -> frozenset[str]:
        """What the key may do. For a pair, the matching public operation goes with each."""
        return self._key.usage

    @property
    def persistent(self) -> bool:
        return self._key.options.persistent

    @property
    def extractable(self) -> bool:
        """Whether the key may leave its engine in clear. A public key always may."""
        return self._is_public or self._key.options.extractable

    @property
    def wrappable(self) -> bool:
        """Whether the key may leave its engine wrapped."""
        return self._is_public or self._key.wrappable

    @property
    def uri(self) -> str | None:
        """The key's RFC 7512 URI, with no PIN or module, or None if it is not on a token."""
        self._require_usable()
        uri = self._backend.uri(self._key)
        return uri.replace(";type=private", ";type=public") if uri and self._pair else uri

    @audited("export")
    def export(self) -> bytes:
        """Return the key as it can be imported again. It must be extractable."""
        self._require_usable()
        return of_type(self._backend.export(self._key), bytes, "a secret key's value")

    @audited("copy")
    def copy_to(self, engine: KeyOwner) -> Self:
        """Give another engine this key, with its names, usage and certificates.

        It must be wrappable, or extractable if it is to leave a token for this process's memory.
        Between two tokens it is never in clear on the host.
        """
        self._require_usable()
        if not isinstance(engine, KeyOwner):
            raise TypeError(f"engine must be Engine, not {type(engine).__name__}")
        target = engine._backend
        note(engine=self._backend.engine_of(self._key), audit=f"to {target.name}")
        with Call(target.observer, target.name, "import", self._key).running() as arrival:
            arrival.audit = f"from {self._backend.name}"
            made = transfer.copy(self._backend, self._key, target, public_only=self._is_public)
            note(engine=target.engine_of(made), algorithm=None, fallback_reason=None)
            copy: Self = engine._new_key(made)
        note(undo=arrival.undo)
        return copy

    @audited("rename")
    def rename(self, label: str) -> None:
        """Change the label, of both halves of a pair. The id stays."""
        self._require_not_public_half("rename")
        note(audit=f"from {self.label!r} to {as_label(of_type(label, str, 'label'))!r}")
        # Another process, or an interrupt, may have left this object with a label that is stale.
        if label != self.label or not self._backend.find(label, self.id):
            self._backend.rename(self._key, label)

    @audited("destroy")
    def destroy(self) -> None:
        """Remove the key for good, with its public half and its certificates."""
        self._require_not_public_half("destroy")
        self._backend.destroy(self._key)

    def certificates(self) -> list[Certificate]:
        """Return the chain that is stored with the key as pyca's objects, the leaf first.

        Raises:
            InvalidInput: pyca refuses the encoding of a field. `certificates_der` still works.
        """
        from ..._formats.signed import Certificate  # X.509 is slow to import

        return [Certificate(der).as_cryptography() for der in self.certificates_der()]

    def certificates_der(self) -> list[bytes]:
        """Return the chain that is stored with the key in DER, byte for byte, the leaf first."""
        self._require_usable()
        return list(self._backend.chain(self._key))

    @audited("store_certificates")
    def store_certificates(
        self, chain: Iterable[Certificate | Buffer] | Certificate | Buffer
    ) -> None:
        """Replace the key's chain with this one: pyca's objects, PEM or DER. `[]` removes it."""
        from ..._formats.certificates import load_certificates

        self._require_usable()
        self._store_chain(load_certificates(chain))

    def __eq__(self, other: object) -> bool:
        """Keys are equal if they are the same key of the same engine, however they were found."""
        if not isinstance(other, Key) or type(other) is not type(self):
            return NotImplemented
        return self._engine is other._engine and self._key.is_same_as(other._key)

    def __hash__(self) -> int:
        return hash((self.spec, self.id))

    def __repr__(self) -> str:
        name = f"{type(self).__name__} {self.spec} label={self.label!r} id={self.id.hex()}"
        return f"<{name} on {self._backend.name}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a key cannot be pickled or copied; find it again by its label or id")

    @property
    def _is_public(self) -> bool:
        return self._key.public_only or self._pair is not None

    def _begin(self, operation: str) -> Call:
        return Call(self._observer, self._backend.name, operation, self._key)

    def _require_usable(self) -> None:
        self._backend.require_open()
        self._key.require_undestroyed()

    def _require_not_public_half(self, method: str) -> None:
        self._require_usable()
        if self._pair:
            raise InvalidInput(
                f"{self!r} is half of a pair", hint=f"{method}() the private key instead"
            )

    def _store_chain(self, chain: list[signed.Certificate]) -> None:
        if chain and not (chain[0].public and chain[0].public == self._key.public):
            raise InvalidInput(
                f"the first certificate is for another key than {self!r}",
                hint="give the key's own certificate first, then its issuers",
            )
        self._backend.set_chain(self._key, [each.der for each in chain])

    def _route(
        self, operation: ops.Operation[R, *Args], mechanism: Mechanism | None = None
    ) -> Route[R, *Args]:
        """Return the route for an operation, which the engine is asked about only once."""
        if self._backend.closed or self._key.destroyed:
            self._require_usable()
        try:
            return self._routes[operation, None if mechanism is None else mechanism._cache_key]
        except (KeyError, AttributeError):
            pass
        route = self._backend.route(operation, self._key, mechanism)
        self._routes[operation, mechanism._cache_key if mechanism else None] = route
        return route

    async def _route_async(
        self, operation: ops.Operation[R, *Args], mechanism: Mechanism | None
    ) -> Route[R, *Args]:
        if (operation, getattr(mechanism, "_cache_key", None)) in self._routes:
            return self._route(operation, mechanism)
        return await self._backend.async_calls.call(lambda: self._route(operation, mechanism))

    async def _run_async(
        self,
        operation: ops.Operation[bytes, bytes, Mechanism | None],
        data: bytes,
        mechanism: Mechanism | None,
    ) -> bytes:
        route = await self._route_async(operation, mechanism)
        run = partial(route.run, data, route.mechanism_for(mechanism))
        return await self._backend.async_calls.call(run)
