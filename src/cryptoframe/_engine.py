"""The engine that applications hold."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, Self, overload

from . import _rules
from ._arguments import (
    MAX_CALL_BYTES,
    MAX_NAME_BYTES,
    as_bytes,
    as_label,
    as_password,
    of_type,
    one_of,
)
from ._dispatch import Dispatcher
from ._errors import AmbiguousKey, Error, InvalidInput, KeyNotFound, Unsupported
from ._keys import Key, PrivateKey, PublicKey, SecretKey, secret_spec
from ._mechanisms import HASHES, Mechanism
from ._pyca import spec_of
from ._specs import AES, DH, DSA, EC, RSA, Ed25519, HMACKey, KeySpec
from ._stats import StatsRow
from .provider import KeyOptions, Prediction, ProviderKey

if TYPE_CHECKING:
    from typing_extensions import Buffer

_ID_BYTES = 16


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
        self._dispatcher.require_open()
        try:
            if isinstance(spec, str):
                one_of(operation or "digest", ("digest",), "operation for a hash")
                hash = one_of(spec, HASHES, "hash")
                return bool(self._dispatcher.call("digest", self._provider.digest, b"", hash))
            of_type(spec, KeySpec, "spec")
            if mechanism is not None:
                of_type(mechanism, Mechanism, "mechanism")
            if operation is None:
                operations = _rules.implied_operations(spec, mechanism)
            else:
                operations = [one_of(operation, _rules.OPERATIONS, "operation")]
            requests = (_rules.request(each, spec, mechanism) for each in operations)
            return any(map(self._dispatcher.accepts, requests))
        except Unsupported:
            return False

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
        self._dispatcher.require(_rules.request("generate", of_type(spec, KeySpec, "spec"), None))

        def generate(options: KeyOptions) -> ProviderKey:
            return self._dispatcher.call(
                f"generate {spec}", self._provider.generate_key, spec, options
            )

        return self._create(generate, label, id, persistent, extractable)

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
        """A `PrivateKey` or `PublicKey` from a key or certificate: PEM, DER or pyca's object."""
        from . import _keyfiles  # it loads pyca's X.509, which would double the import time

        self._dispatcher.require_open()
        if isinstance(data, PublicKey):
            data = data._pyca()
        key = _keyfiles.load(data, as_password(password))
        spec = spec_of(key)
        self._dispatcher.require(_rules.request("import", spec, None))

        def store(options: KeyOptions) -> ProviderKey:
            return self._dispatcher.call(f"import {spec}", self._provider.import_key, key, options)

        return self._create(store, label, id, persistent, extractable)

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
        self._dispatcher.require(_rules.request("import", spec, None))

        def store(options: KeyOptions) -> ProviderKey:
            return self._dispatcher.call(
                f"import {spec}", self._provider.import_secret, spec, value, options
            )

        key: SecretKey = self._create(store, label, id, persistent, extractable)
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

    def digest(self, data: Buffer, hash: str) -> bytes:
        """The digest, computed by the engine itself."""
        self._dispatcher.require_open()
        counter = self._dispatcher.counter("digest", one_of(hash, HASHES, "hash"))
        message = as_bytes(data, "data", MAX_CALL_BYTES)
        return self._dispatcher.run(counter, self._provider.digest, message, hash)

    def random(self, n: int) -> bytes:
        """`n` bytes from the engine's own generator."""
        self._dispatcher.require_open()
        if not 0 <= of_type(n, int, "n") <= MAX_CALL_BYTES:
            raise InvalidInput(f"random gives 0 to {MAX_CALL_BYTES:,} bytes, not {n:,}")
        counter = self._dispatcher.counter("random", "random")
        return self._dispatcher.run(counter, self._provider.random, n)

    def stats(self) -> list[StatsRow]:
        """What this process was served, by operation and algorithm. `count` includes `errors`."""
        return self._dispatcher.stats()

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

    def __enter__(self) -> Self:
        self._dispatcher.require_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Engine {self.name}{' (closed)' if self._dispatcher.closed else ''}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("an engine cannot be pickled or copied; open it in each process")

    def _create(
        self,
        make: Callable[[KeyOptions], ProviderKey],
        label: str | None,
        id: Buffer | None,
        persistent: bool,
        extractable: bool,
    ) -> Any:
        options = KeyOptions(
            label=as_label(label),
            id=os.urandom(_ID_BYTES) if id is None else as_bytes(id, "id", MAX_NAME_BYTES),
            persistent=of_type(persistent, bool, "persistent"),
            extractable=of_type(extractable, bool, "extractable"),
        )
        if not options.id:
            raise InvalidInput("id is empty; leave it out to get a random one")
        if persistent and not self._provider.stores_keys:
            raise Unsupported(f"{self.name} cannot store keys; use a token, or persistent=False")
        key = self._adopt(make(options))
        if not persistent:
            self._transient[object.__hash__(key)] = key
            if label is not None or id is not None:
                self._named.add(key)
        return key

    def _forget(self, key: Key) -> None:
        self._named.discard(key)
        self._transient.pop(object.__hash__(key), None)

    def _adopt(self, key: ProviderKey) -> Key:
        if isinstance(key.spec, AES | HMACKey):
            return SecretKey(self, key)
        return PublicKey(self, key) if key.public_only else PrivateKey(self, key)

    def _matching(self, label: str | None, id: bytes | None) -> list[Key]:
        stored = self._dispatcher.call(
            "look for keys", lambda: list(self._provider.find_keys(label, id))
        )
        transient = (reference() for reference in self._transient.valuerefs())
        return [
            key
            for key in (*map(self._adopt, stored), *transient)
            if key and label in (None, key.label) and id in (None, key.id)
        ]
