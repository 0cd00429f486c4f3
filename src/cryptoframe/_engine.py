"""The engine that applications hold."""

from __future__ import annotations

import weakref
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self, overload

from . import _rules
from ._algorithms.aes import AES
from ._algorithms.catalogue import spec_of
from ._algorithms.dh import DH
from ._algorithms.dsa import DSA
from ._algorithms.ec import EC
from ._algorithms.edwards import Ed25519
from ._algorithms.hmac import HMACKey
from ._algorithms.rsa import RSA
from ._algorithms.values import HASHES, KeySpec, Mechanism
from ._dispatch import Dispatcher
from ._errors import AmbiguousKey, Error, InvalidInput, KeyNotFound, Unsupported, reason_of
from ._keys import Key, PrivateKey, PublicKey, SecretKey, secret_spec
from ._loans import bury
from ._naming import Naming
from ._routes import Explanation, Route, key_route, keyless_route
from ._stats import Referrals, StatsRow
from ._util.arguments import (
    MAX_CALL_BYTES,
    MAX_NAME_BYTES,
    as_bytes,
    as_label,
    as_password,
    of_type,
    one_of,
)
from .provider import Prediction, ProviderKey, Request

if TYPE_CHECKING:
    from typing_extensions import Buffer


class Engine:
    """A place where keys live and work is done. Made by `open`; safe to share between threads.

    A key that is not persistent lasts until it is destroyed or the engine is closed. One that was
    given neither label nor id also goes when the last reference to it does.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._provider = dispatcher.provider
        self._named: set[Key] = set()
        self._transient: weakref.WeakValueDictionary[int, Key] = weakref.WeakValueDictionary()
        self._keyless: dict[tuple[str, str], Route] = {}
        self._closing = [self._provider.close]

    @property
    def name(self) -> str:
        """Tells two tokens apart, and never holds a PIN."""
        return self._dispatcher.name

    @property
    def holds_keys(self) -> bool:
        """Whether keys live outside this process, as on a token."""
        return self._provider.holds_keys

    def supports(
        self,
        spec: KeySpec | str,
        mechanism: Mechanism | None = None,
        *,
        operation: str | None = None,
    ) -> bool:
        """Whether this very engine, as it was opened, would do that rather than be `Unsupported`.

        `operation` is a method's name, "generate" or "import". Without it, a mechanism is asked
        about its private-key operation and a bare spec about any use. `spec` may be the name of a
        hash, to ask about `digest`.
        """
        return bool(self.explain(spec, mechanism, operation=operation))

    def explain(
        self,
        spec: KeySpec | Key | str,
        mechanism: Mechanism | None = None,
        *,
        operation: str | None = None,
    ) -> Explanation:
        """Which engine would do that now, and why not an earlier one. Arguments are as for
        `supports`, and one of this engine's keys may stand for its spec."""
        self._dispatcher.require_open()
        if mechanism is not None:
            of_type(mechanism, Mechanism, "mechanism")
        if isinstance(spec, str):
            one_of(operation or "digest", ("digest",), "operation for a hash")
            methods = ["digest"]
        elif operation is not None:
            methods = [one_of(operation, _rules.OPERATIONS, "operation")]
        elif isinstance(spec, Key):
            methods = [
                m for m in _rules.implied_operations(spec.spec, mechanism) if hasattr(spec, m)
            ]
            methods = methods or [_rules.public_operation(mechanism)]
        else:
            methods = _rules.implied_operations(of_type(spec, KeySpec, "spec"), mechanism)
        refusals = []
        for method in methods:
            try:
                return self._explain_method(spec, method, mechanism)
            except Unsupported as refusal:
                refusals.append(reason_of(refusal))
        return Explanation(None, refusals[0] if refusals else f"{spec} keys have no such mechanism")

    def predict(
        self,
        spec: KeySpec,
        mechanism: Mechanism | None = None,
        *,
        operation: str,
        size: int = 0,
        threads: int = 1,
    ) -> Prediction | None:
        """What a simulated device would do for `threads` callers of `size` bytes each.

        `operation` is a method's name. An engine that simulates nothing gives None.
        """
        if of_type(size, int, "size") < 0 or of_type(threads, int, "threads") < 1:
            raise InvalidInput("size cannot be negative, and threads is at least 1")
        method = one_of(operation, _rules.OPERATIONS, "operation")
        request = _rules.request(method, of_type(spec, KeySpec, "spec"), mechanism)
        self._dispatcher.require(request)
        return self._dispatcher.call("predict", self._provider.predict, request, size, threads)

    @overload
    def generate_key(
        self,
        spec: AES | HMACKey,
        *,
        label: str | None = ...,
        id: Buffer | None = ...,
        persistent: bool = ...,
        extractable: bool = ...,
    ) -> SecretKey: ...

    @overload
    def generate_key(
        self,
        spec: RSA | DSA | EC | Ed25519 | DH,
        *,
        label: str | None = ...,
        id: Buffer | None = ...,
        persistent: bool = ...,
        extractable: bool = ...,
    ) -> PrivateKey: ...

    @overload
    def generate_key(
        self,
        spec: KeySpec,
        *,
        label: str | None = ...,
        id: Buffer | None = ...,
        persistent: bool = ...,
        extractable: bool = ...,
    ) -> PrivateKey | SecretKey: ...

    def generate_key(
        self,
        spec: KeySpec,
        *,
        label: str | None = None,
        id: Buffer | None = None,
        persistent: bool = False,
        extractable: bool = False,
    ) -> Any:
        """A new key. `persistent` really persists, or raises `Unsupported`."""
        of_type(spec, KeySpec, "spec")
        return self._generate(spec, self._naming(label, id, persistent, extractable))

    def import_key(
        self,
        data: object,
        *,
        password: Buffer | str | None = None,
        label: str | None = None,
        id: Buffer | None = None,
        persistent: bool = False,
        extractable: bool = False,
    ) -> Any:
        """A `PrivateKey` or `PublicKey` from a key file's content or from pyca's object."""
        from ._formats import keys  # it loads pyca's X.509, which would double the import time

        self._dispatcher.require_open()
        if isinstance(data, PublicKey):
            data = data._pyca()
        key = keys.load(data, as_password(password))
        return self._import(spec_of(key), key, self._naming(label, id, persistent, extractable))

    def import_secret(
        self,
        spec: AES | HMACKey,
        raw: Buffer,
        *,
        label: str | None = None,
        id: Buffer | None = None,
        persistent: bool = False,
        extractable: bool = False,
    ) -> SecretKey:
        """A secret key with this value, which must be exactly as long as the spec says."""
        value = as_bytes(raw, "raw")
        if len(value) * 8 != secret_spec(spec).bits:
            raise InvalidInput(f"{spec} takes {spec.bits // 8} bytes, not {len(value)}")
        key: SecretKey = self._import(spec, value, self._naming(label, id, persistent, extractable))
        return key

    def find_key(self, *, label: str | None = None, id: Buffer | None = None) -> Any:
        """The one `PrivateKey`, `PublicKey` or `SecretKey` with this label, this id or both."""
        if label is None and id is None:
            raise InvalidInput("find_key needs a label or an id; keys() lists every key")
        key_id = None if id is None else as_bytes(id, "id", MAX_NAME_BYTES)
        found = self._matching(as_label(label), key_id)
        if len(found) == 1:
            return found[0]
        wanted = [f"label {label!r}"] if label else []
        wanted += [] if key_id is None else [f"id {key_id.hex() or '(empty)'}"]
        if not found:
            raise KeyNotFound(
                f"{self.name} has no key with {' and '.join(wanted)}; keys() lists what it has"
            )
        raise AmbiguousKey(
            f"{self.name} has {len(found)} keys with {' and '.join(wanted)}; give both label and"
            f" id, or choose from keys(): {', '.join(map(repr, found[:5]))}"
        )

    def keys(self) -> list[Key]:
        """Every key that the engine can use. A pair is one `PrivateKey`."""
        return self._matching(None, None)

    def certificates(self) -> list[bytes]:
        """The X.509 certificates that the engine stores, each once, in DER and unchecked."""
        stored = self._provider.stored_certificates
        return self._dispatcher.call("list certificates", lambda: list(dict.fromkeys(stored())))

    def digest(self, data: Buffer, hash: str) -> bytes:
        """The digest, computed by the engine itself."""
        route = self._keyless_route("digest", one_of(hash, HASHES, "hash"))
        digest: bytes = route.run(as_bytes(data, "data", MAX_CALL_BYTES), hash)
        return digest

    def random(self, n: int) -> bytes:
        """`n` bytes from the engine's own generator."""
        self._dispatcher.require_open()
        if not 0 <= of_type(n, int, "n") <= MAX_CALL_BYTES:
            raise InvalidInput(f"random gives 0 to {MAX_CALL_BYTES:,} bytes, not {n:,}")
        drawn: bytes = self._keyless_route("random", "random").run(n)
        return drawn

    def stats(self) -> list[StatsRow]:
        """What this process was served, by operation and algorithm. `count` includes `errors`."""
        return self._dispatcher.ledger.rows()

    def close(self) -> None:
        """Release the engine and the keys that are not persistent. Later calls raise `Closed`."""
        self._dispatcher.closed = True
        try:
            close_provider = self._closing.pop()  # atomic: of several threads, one gets it
        except IndexError:
            return
        try:
            close_provider()
        except Exception as error:
            raise Error(f"{self.name} did not close cleanly: {error}") from error
        finally:
            self._named.clear()
            self._dispatcher.workers.close()

    def __enter__(self) -> Self:
        self._dispatcher.require_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Engine {self.name}{' (closed)' if self._dispatcher.closed else ''}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("an engine cannot be pickled or copied; open it in each process")

    def _naming(
        self, label: str | None, id: Buffer | None, persistent: bool, extractable: bool
    ) -> Naming:
        self._dispatcher.require_open()
        naming = Naming.of(label, id, persistent, extractable)
        if persistent and not self._provider.stores_keys:
            raise Unsupported(
                f"{self.name} cannot store keys; use a token, software:dir=PATH or persistent=False"
            )
        return naming

    def _keyless_route(self, operation: str, algorithm: str) -> Route:
        self._dispatcher.require_open()
        name = operation, algorithm
        return self._keyless.get(name) or self._keyless.setdefault(name, self._service(*name, ()))

    def _explain_method(
        self, subject: KeySpec | Key | str, method: str, mechanism: Mechanism | None
    ) -> Explanation:
        if isinstance(subject, str):
            return self._keyless_route(method, one_of(subject, HASHES, "hash")).explain()
        if not isinstance(subject, Key):
            return self._explain(
                _rules.request(method, of_type(subject, KeySpec, "spec"), mechanism)
            )
        if subject.engine is not self:
            raise InvalidInput(f"{subject!r} belongs to another engine; ask that one")
        if isinstance(subject, PrivateKey) and hasattr(PublicKey, method):
            subject = subject.public_key()
        if not hasattr(subject, method):
            raise Unsupported(f"a {type(subject).__name__} does not {method}")
        return subject._route(method, mechanism).explain()

    def _agree(self, key: ProviderKey, method: str, mechanism: Mechanism | None) -> Request:
        try:
            request = _rules.request(method, key.spec, mechanism, key)
        except Unsupported as error:
            raise self._dispatcher.translate(method, error) from None
        self._dispatcher.require(request)
        return request

    def _keep(self, made: ProviderKey, naming: Naming) -> Any:
        key = self._adopt(made)
        if naming.listed and not naming.options.persistent:
            self._transient[object.__hash__(key)] = key
            if naming.chosen:
                self._named.add(key)
        return key

    def _destroy(self, key: Key) -> None:
        self._dispatcher.call("destroy a key", key._key.destroy)
        self._named.discard(key)
        self._transient.pop(object.__hash__(key), None)
        bury(key._key, f"{key!r} has been destroyed")

    def _adopt(self, key: ProviderKey) -> Key:
        if isinstance(key.spec, AES | HMACKey):
            return SecretKey(self, key)
        return PublicKey(self, key) if key.public_only else PrivateKey(self, key)

    def _matching(self, label: str | None, id: bytes | None) -> list[Key]:
        stored = map(self._adopt, self._find(label, id))
        transient = (reference() for reference in self._transient.valuerefs())
        return [
            key
            for key in (*stored, *transient)
            if key and label in (None, key.label) and id in (None, key.id)
        ]

    # A metaslot overrides the rest, and calls the same methods of its members.

    def _explain(self, request: Request) -> Explanation:
        self._dispatcher.check(request)
        return Explanation(self.name, None)

    def _generate(self, spec: KeySpec, naming: Naming) -> Any:
        self._dispatcher.require(_rules.request("generate", spec, None))
        generate = self._provider.generate_key
        made = self._dispatcher.call(f"generate {spec}", generate, spec, naming.options)
        return self._keep(made, naming)

    def _import(self, spec: KeySpec, material: Any, naming: Naming) -> Any:
        """`material` is pyca's key, or a secret's value."""
        self._dispatcher.require(_rules.request("import", spec, None))
        store: Any = self._provider.import_key
        if isinstance(material, bytes):
            store = partial(self._provider.import_secret, spec)
        made = self._dispatcher.call(f"import {spec}", store, material, naming.options)
        return self._keep(made, naming)

    def _find(self, label: str | None, id: bytes | None) -> list[ProviderKey]:
        find = self._provider.find_keys
        return self._dispatcher.call("look for keys", lambda: list(find(label, id)))

    def _route(
        self, key: ProviderKey, method: str, mechanism: Mechanism | None, referrals: Referrals
    ) -> Route:
        return key_route(self, key, method, self._agree(key, method, mechanism), referrals)

    def _service(self, operation: str, algorithm: str, referrals: Referrals) -> Route:
        """The route for `digest` or `random`."""
        return keyless_route(self._dispatcher, operation, algorithm, referrals)
