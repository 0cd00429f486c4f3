"""What all kinds of key have in common."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

from ..._algorithms.base import KeySpec, Mechanism
from ..._errors import InvalidInput
from ..._util.arguments import Buffer, as_bytes, as_label, of_type
from ...provider import KeyOptions
from .. import operations as ops
from ..aes_modes import MAX_CIPHERTEXT_BYTES
from ..backends.routes import AnyRoute, BulkRoute, Route
from ..calls.events import UNREPORTED, ReportedCall
from ..key_state import KeyState
from .transfer import Courier

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

    from ..._formats import signed
    from ..engine import Engine

log = logging.getLogger("cryptoframe")

T = TypeVar("T")
R = TypeVar("R")


class Key:
    """The base of `PrivateKey`, `PublicKey` and `SecretKey`.

    A key always means the same key material, and is safe to share between threads. Two objects are
    equal if they are the same key of the same engine.

    Besides the errors that each method lists, any use of a key may raise `Unsupported` if the
    engine does not do it, `PermissionDenied` if the key's usage forbids it, `KeyNotFound` if the
    key has been destroyed, `EngineUnavailable` or `Closed`.
    """

    _pair: Key | None = None
    """For the public half of a pair, this is the private key."""

    def __init__(self, engine: Engine, key: KeyState) -> None:
        self._engine, self._key = engine, key
        self._backend, self._observer = engine._backend, engine._backend.observer
        self._routes: dict[tuple[ops.AnyOperation, type, object], AnyRoute] = {}

    @property
    def spec(self) -> KeySpec:
        """The key's algorithm and size."""
        return self._key.spec

    @property
    def label(self) -> str | None:
        """The key's name, if it has one."""
        return self._key.options.label

    @property
    def id(self) -> bytes:
        """The key's identifier, which both halves of a pair share."""
        return self._key.options.id

    @property
    def engine(self) -> Engine:
        """The engine that has the key."""
        return self._engine

    @property
    def usage(self) -> frozenset[str]:
        """What the key may do. For a pair, each word also allows the matching public operation."""
        return self._key.usage

    @property
    def persistent(self) -> bool:
        """Whether the key remains after its engine is closed."""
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

    def export(self) -> bytes:
        """Return the key in a form that can be imported. For a secret key, that is its bare value.

        Raises:
            PermissionDenied: The key is not extractable.
        """
        with self._auditing("export"):
            self._require_usable()
            return of_type(self._backend.export(self._key), bytes, "a secret key's value")

    def copy_to(self, engine: Engine) -> Self:
        """Copy the key, with its names, usage and certificates, and return the copy.

        Between two tokens, the key is never in clear on the host.

        Args:
            engine: The engine that is to have the copy.

        Raises:
            PermissionDenied: The key is not wrappable, or it would leave a token for this process's
                memory and is not extractable.
            KeyExists: The engine already stores another key with this label or id.
        """
        if not hasattr(engine, "_key_object"):
            raise TypeError(f"engine must be Engine, not {type(engine).__name__}")
        with Courier(self._backend, engine._backend) as courier:
            copy, lost = self._send(engine, courier, self._key.options, None)
        if lost:
            log.warning("%s keeps %s without %s", engine.name, self._key, ", ".join(lost))
        return copy

    def rename(self, label: str) -> None:
        """Change the key's label. A private key's public half is renamed too. The id is kept.

        Raises:
            KeyExists: The key is persistent, and another stored key has this label.
            InvalidInput: This is the public half of a pair. Call the method on the private key.
        """
        with self._auditing("rename") as call:
            self._require_not_public_half("rename")
            call.audit = f"from {self.label!r} to {as_label(of_type(label, str, 'label'))!r}"
            # Another process, or an interrupt, may have left this object with a stale label.
            if label != self.label or not self._backend.find(label, self.id):
                self._backend.rename(self._key, label)

    def destroy(self) -> None:
        """Remove the key and its certificates for good. A private key's public half goes too.

        Raises:
            InvalidInput: This is the public half of a pair. Call the method on the private key.
        """
        with self._auditing("destroy"):
            self._require_not_public_half("destroy")
            self._backend.destroy(self._key)

    def certificates(self) -> list[Certificate]:
        """Return the chain that is stored with the key as pyca's objects, the leaf first.

        Raises:
            InvalidInput: pyca refuses the encoding of a field. `certificates_der` still works.
        """
        from ..._formats.signed import Certificate  # X.509 is slow to import.

        return [Certificate(der).as_cryptography() for der in self.certificates_der()]

    def certificates_der(self) -> list[bytes]:
        """Return the chain that is stored with the key in DER, byte for byte, the leaf first."""
        self._require_usable()
        return list(self._backend.chain(self._key))

    def store_certificates(
        self, chain: Iterable[Certificate | Buffer] | Certificate | Buffer
    ) -> None:
        """Replace the chain that is stored with the key.

        Args:
            chain: The key's own certificate and then its issuers, as pyca's objects, PEM or DER.
                An empty list removes the chain.

        Raises:
            InvalidInput: A certificate cannot be read, or the first one is for another key.
        """
        from ..._formats.certificates import load_certificates

        with self._auditing("store_certificates"):
            self._require_usable()
            self._store_chain(load_certificates(chain))

    def __eq__(self, other: object) -> bool:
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

    def _begin(self, operation: str) -> ReportedCall:
        return self._backend.begin(operation, self._key)

    def _reporting(self, operation: str) -> AbstractContextManager[ReportedCall | None]:
        return self._begin(operation).running() if self._observer else UNREPORTED

    def _auditing(self, operation: str) -> AbstractContextManager[ReportedCall]:
        return self._begin(operation).running(audited=True)

    def _send(
        self, engine: Engine, courier: Courier, options: KeyOptions, chain: list[bytes] | None
    ) -> tuple[Self, list[str]]:
        """Return a copy and what it lacks, having reported its departure and its arrival."""
        with self._auditing("copy") as departure:
            chain = self.certificates_der() if chain is None else chain
            departure.engine = self._backend.engine_of(self._key)
            departure.audit = f"to {engine.name}"
            with engine._auditing("import") as arrival:
                arrival.key, arrival.audit = self._key, f"from {self._backend.name}"
                delivery = courier.prepare(self._key, options, chain, self._is_public)
                arrival.engine = engine._backend.engine_of(made := courier.store(delivery))
                arrival.algorithm = arrival.fallback_reason = None
                copy: Self = engine._new_key(arrival, made)
            departure.undo = arrival.undo
            return copy, delivery.losses(made)

    def _require_usable(self) -> None:
        self._backend.require_usable(self._key)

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
        self, operation: ops.Operation[T, R], mechanism: Mechanism | None = None
    ) -> Route[T, R]:
        """Return the route for an operation, which the engine is asked about only once."""
        if self._backend.closed or self._key.destroyed:
            self._require_usable()
        name = operation, type(mechanism), getattr(mechanism, "_variant", None)
        if (route := self._routes.get(name)) is None:
            route = self._routes[name] = self._backend.route(operation, self._key, mechanism)
        return route

    def _bulk_route(self, operation: ops.AnyOperation, mechanism: Mechanism | None) -> BulkRoute:
        return of_type(self._route(operation, mechanism), BulkRoute, "the route")

    def _run(
        self,
        operation: ops.Operation[Any, R],
        data: Any,
        mechanism: Mechanism | None,
        check: Callable[[Any], Any] | None = None,
        is_reported: bool = False,
    ) -> R:
        """Make one call. `check` returns the input for `data`, which otherwise must be bytes.

        The common cases are tested inline, to keep small calls fast.
        """
        if self._observer and not is_reported:
            with self._reporting(operation.name):
                return self._run(operation, data, mechanism, check, is_reported=True)
        route = self._routes.get((operation, type(mechanism), getattr(mechanism, "_variant", None)))
        if route is None or self._backend.closed or self._key.destroyed:
            route = self._route(operation, mechanism)
        if check:
            data = check(data)
        elif type(data) is not bytes or len(data) > route.max_bytes:
            data = as_bytes(data, operation.input_name, route.max_bytes)
        run: Callable[[Any, Any], R] = route.run
        return run(data, route.mechanism if route.has_defaults else mechanism)

    async def _run_async(
        self, operation: ops.Operation[bytes, bytes], data: Buffer, mechanism: Mechanism | None
    ) -> bytes:
        with self._reporting(operation.name):
            # It is copied now, since the caller may reuse its buffer while the call waits.
            data = as_bytes(data, operation.input_name, MAX_CIPHERTEXT_BYTES)
            run = partial(self._run, operation, data, mechanism, is_reported=True)
            return await self._backend.async_calls.call(run)

    async def _run_batched(
        self, operation: ops.AnyOperation, item: object, mechanism: Mechanism | None
    ) -> Any:
        """Sign or verify one item, in a batch with those of other coroutines."""
        calls, find = self._backend.async_calls, partial(self._bulk_route, operation, mechanism)
        # Making a route asks the engine, which must not block the loop.
        name = operation, type(mechanism), getattr(mechanism, "_variant", None)
        route = find() if name in self._routes else await calls.call(find)
        return await calls.batched(
            route.run, item, route.mechanism_for(mechanism), route.batch_size
        )
