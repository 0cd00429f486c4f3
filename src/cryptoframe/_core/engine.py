"""The engine that applications hold."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypedDict, Unpack, overload

from .._algorithms import family_of, spec_of
from .._algorithms.base import HASHES, KeyPairSpec, KeySpec, Mechanism, SecretKeySpec
from .._errors import (
    AmbiguousKey,
    Closed,
    Error,
    InvalidInput,
    KeyNotFound,
    reason_of,
)
from .._util.arguments import (
    MAX_CALL_BYTES,
    MAX_NAME_BYTES,
    as_bytes,
    as_label,
    as_password,
    of_type,
    one_of,
)
from ..provider import Prediction
from .backends.interface import AnyBackend
from .backends.routes import Explanation, Route
from .calls.events import Call, audited, note, observed_type
from .calls.statistics import StatsRow
from .explain import answer, request_for
from .key_state import KeyState, KeyTemplate, Material
from .keys import Key, KeyOwner, PrivateKey, PublicKey, SecretKey
from .keys.transfer import destroyed_on_error

if TYPE_CHECKING:
    from typing_extensions import Buffer


class _KeyArguments(TypedDict, total=False):
    label: str | None
    id: Buffer | None
    persistent: bool
    extractable: bool
    wrappable: bool
    usage: Iterable[str] | None


class Engine(KeyOwner):
    """A place where keys live and work is done. `open` makes one; it is safe to share.

    A key that is not persistent lasts until it is destroyed or the engine is closed. One that was
    given neither label nor id also goes when the last reference to it does.

    Wherever a key is made, `usage` limits what it may do: a set of "sign", "decrypt", "exchange",
    "decapsulate", "encrypt", "wrap" and "unwrap". A `wrappable` key may leave the engine wrapped,
    and an `extractable` one in clear too. `persistent` really persists, or raises `Unsupported`.
    """

    def __init__(self, backend: AnyBackend) -> None:
        self._backend, self._observer = backend, backend.observer
        self._key_objects: weakref.WeakValueDictionary[int, Key] = weakref.WeakValueDictionary()
        self._digest_routes: dict[str, Route[bytes, bytes, str]] = {}
        self._random_route: Route[bytes, int] | None = None

    @property
    def name(self) -> str:
        """The name in `stats`. It tells two tokens apart, and never holds a PIN."""
        return self._backend.name

    @property
    def holds_keys(self) -> bool:
        """Whether keys live outside this process, as on a token."""
        return self._backend.holds_keys

    def supports(
        self,
        spec: KeySpec | Key | str,
        mechanism: Mechanism | None = None,
        *,
        operation: str | None = None,
    ) -> bool:
        """Say whether this engine, as it was opened, would do that rather than be `Unsupported`.

        `operation` is a method's name, "generate" or "import". Without it, a mechanism is asked
        about its private-key operation and a bare spec about any use. `spec` may be one of this
        engine's keys, or the name of a hash to ask about `digest`. If the engine is away and cannot
        tell, this raises.
        """
        return bool(answer(self._backend, spec, mechanism, operation))

    def explain(
        self,
        spec: KeySpec | Key | str,
        mechanism: Mechanism | None = None,
        *,
        operation: str | None = None,
    ) -> Explanation:
        """Say which engine would do that now and why not an earlier one, or why none would.

        The arguments are as for `supports`. An outage or a destroyed key is an answer too.
        """
        try:
            return answer(self._backend, spec, mechanism, operation)
        except (Closed, InvalidInput):
            raise
        except Error as error:
            return Explanation(None, reason_of(error))

    def predict(
        self,
        spec: KeySpec,
        mechanism: Mechanism | None = None,
        *,
        operation: str,
        size: int = 0,
        threads: int = 1,
    ) -> Prediction | None:
        """Say what a simulated device would do for `threads` callers of `size` bytes each.

        `operation` is a method's name. An engine that simulates nothing returns None.
        """
        if of_type(size, int, "size") < 0 or of_type(threads, int, "threads") < 1:
            raise InvalidInput("size cannot be negative, and threads is at least 1")
        request = request_for(operation, of_type(spec, KeySpec, "spec"), mechanism)
        self._backend.require(request)
        return self._backend.predict(request, size, threads)

    @overload
    def generate_key(self, spec: SecretKeySpec, **options: Unpack[_KeyArguments]) -> SecretKey: ...

    @overload
    def generate_key(self, spec: KeyPairSpec, **options: Unpack[_KeyArguments]) -> PrivateKey: ...

    @overload
    def generate_key(
        self, spec: KeySpec, **options: Unpack[_KeyArguments]
    ) -> PrivateKey | SecretKey: ...

    @audited("generate")
    def generate_key(
        self,
        spec: KeySpec,
        *,
        label: str | None = None,
        id: Buffer | None = None,
        persistent: bool = False,
        extractable: bool = False,
        wrappable: bool = False,
        usage: Iterable[str] | None = None,
    ) -> Any:
        """Return a new `PrivateKey` or, for AES and HMAC, a new `SecretKey`."""
        return self._create(
            KeyTemplate.from_arguments(
                spec,
                label=label,
                id=id,
                persistent=persistent,
                extractable=extractable,
                wrappable=wrappable,
                usage=usage,
            )
        )

    @audited("import")
    def import_key(
        self,
        data: object,
        *,
        password: Buffer | str | None = None,
        label: str | None = None,
        id: Buffer | None = None,
        persistent: bool = False,
        extractable: bool = False,
        wrappable: bool = False,
        usage: Iterable[str] | None = None,
        certificates: bool = False,
        spec: KeySpec | None = None,
    ) -> Any:
        """Return a `PrivateKey` or `PublicKey` from a key file's content or from pyca's object.

        With `certificates`, the file's chain is stored too. With `spec`, `data` is the key's seed.
        """
        from .._formats import keys  # it loads pyca's X.509, which would double the import time

        self._backend.require_open()
        if spec is not None:
            data = _from_seed(of_type(spec, KeySpec, "spec"), data)
        elif isinstance(data, PublicKey):
            data = data.as_cryptography()
        if of_type(certificates, bool, "certificates"):
            material, chain = keys.load_with_certificates(data, as_password(password))
        else:
            material, chain = keys.load(data, as_password(password)), []
        key = self._create(
            KeyTemplate.from_arguments(
                spec_of(material),
                label=label,
                id=id,
                persistent=persistent,
                extractable=extractable,
                wrappable=wrappable,
                usage=usage,
            ),
            material,
        )
        if chain:
            with destroyed_on_error(self._backend, key._key):
                key._store_chain(chain)
        return key

    @audited("import")
    def import_secret(
        self,
        spec: SecretKeySpec,
        raw: Buffer,
        *,
        label: str | None = None,
        id: Buffer | None = None,
        persistent: bool = False,
        extractable: bool = False,
        wrappable: bool = False,
        usage: Iterable[str] | None = None,
    ) -> SecretKey:
        """Return a secret key with this value, which must be exactly as long as the spec says."""
        value = as_bytes(raw, "raw")
        if not isinstance(of_type(spec, KeySpec, "spec"), SecretKeySpec):
            raise InvalidInput(f"{spec} is not a secret key: AES or HMACKey")
        if 8 * len(value) != spec.bits:
            raise InvalidInput(f"{spec} takes {spec.bits // 8} bytes, not {len(value)}")
        key: SecretKey = self._create(
            KeyTemplate.from_arguments(
                spec,
                label=label,
                id=id,
                persistent=persistent,
                extractable=extractable,
                wrappable=wrappable,
                usage=usage,
            ),
            value,
        )
        return key

    def find_key(self, *, label: str | None = None, id: Buffer | None = None) -> Any:
        """Return the one `PrivateKey`, `PublicKey` or `SecretKey` with this label, id or both.

        With neither, return the key that was named by the URI that the engine was opened with.
        """
        key_id = None if id is None else as_bytes(id, "id", MAX_NAME_BYTES)
        names = [f"label {label!r}"] if as_label(label) else []
        names += [] if key_id is None else [f"id {key_id.hex() or '(empty)'}"]
        found = self._backend.find(label, key_id) if names else self._backend.find_named_in_spec()
        if found is None:
            hint = "keys() lists every key"
            raise InvalidInput("find_key needs a label or an id", hint=hint, needs="key")
        keys, wanted = [*map(self._key_object, found)], " and ".join(names) or "the URI's names"
        if not keys:
            hint = "keys() lists what it has"
            raise KeyNotFound(f"{self.name} has no key with {wanted}", hint=hint, needs="label")
        if len(keys) > 1:
            raise AmbiguousKey(
                f"{self.name} has {len(keys)} keys with {wanted}: {', '.join(map(repr, keys[:5]))}",
                hint="give both label and id, or choose from keys()",
                needs="label",
            )
        return keys[0]

    def keys(self) -> list[Key]:
        """Return every key that the engine can use. A pair is one `PrivateKey`."""
        return [self._key_object(key) for key in self._backend.find(None, None)]

    def certificates(self) -> list[bytes]:
        """Return the X.509 certificates that the engine stores, each once, in DER and unchecked."""
        return list(dict.fromkeys(self._backend.certificates()))

    def digest(self, data: Buffer, hash: str) -> bytes:
        """Return the digest, computed by the engine itself."""
        with self._reporting("digest"):
            self._backend.require_open()
            if (route := self._digest_routes.get(one_of(hash, HASHES, "hash"))) is None:
                route = self._digest_routes[hash] = self._backend.digest_route(hash)
            return route.run(as_bytes(data, "data", MAX_CALL_BYTES), hash)

    def random(self, n: int) -> bytes:
        """Return `n` bytes from the engine's own generator."""
        with self._reporting("random"):
            self._backend.require_open()
            if not 0 <= of_type(n, int, "n") <= MAX_CALL_BYTES:
                raise InvalidInput(f"random gives 0 to {MAX_CALL_BYTES:,} bytes, not {n:,}")
            self._random_route = self._random_route or self._backend.random_route()
            return self._random_route.run(n)

    def ping(self) -> None:
        """Make one cheap, real request, and return if the engine answers it.

        A metaslot answers if any member that can hold its private keys does. With
        `fallback=False`, every member must answer.

        Raises:
            EngineUnavailable: The engine cannot be reached.
            AuthenticationFailed: The engine no longer accepts the credentials.
        """
        self._backend.ping()

    def stats(self) -> list[StatsRow]:
        """Return this process's calls, by operation and algorithm. `count` includes `errors`."""
        return self._backend.statistics.rows()

    def close(self) -> None:
        """Release the engine and the keys that are not persistent. Later calls raise `Closed`."""
        self._backend.close()

    def __enter__(self) -> Self:
        self._backend.require_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Engine {self.name}{' (closed)' if self._backend.closed else ''}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("an engine cannot be pickled or copied; open it in each process")

    def _begin(self, operation: str) -> Call:
        return Call(self._observer, self.name, operation, None)

    def _reporting(self, operation: str) -> AbstractContextManager[object]:
        return self._begin(operation).running() if self._observer else nullcontext()

    def _create(self, template: KeyTemplate, material: Material | None = None) -> Any:
        note(key=template)
        return self._new_key(self._backend.create(template, material))

    def _key_object(self, state: KeyState) -> Key:
        kind: type[Key] = PublicKey if state.public_only else PrivateKey
        kind = SecretKey if state.family.secret else kind
        kind = observed_type(kind) if self._observer else kind
        return self._key_objects.setdefault(id(state), kind(self, state))


def _from_seed(spec: KeySpec, seed: Any) -> object:
    data = as_bytes(seed, "a seed")
    try:
        return family_of(spec).from_seed(spec, data)
    except ValueError:
        raise InvalidInput(f"{len(data)} bytes are not the seed of a {spec} key") from None
