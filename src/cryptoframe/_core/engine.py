"""The engine that applications hold."""

import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any, NoReturn, Self, Unpack, overload

from .._algorithms import spec_of
from .._algorithms.base import HASHES, KeyPairSpec, KeySpec, Mechanism, SecretKeySpec
from .._errors import AmbiguousKey, Closed, Error, InvalidInput, KeyNotFound, reason_of
from .._util.arguments import (
    MAX_CALL_BYTES,
    MAX_NAME_BYTES,
    Buffer,
    as_bytes,
    as_label,
    as_password,
    of_type,
    one_of,
)
from ..provider import Prediction, pyca_classes
from .backends.interface import AnyBackend
from .backends.routes import Explanation, Route
from .calls.events import UNREPORTED, ReportedCall
from .calls.statistics import StatsRow
from .explain import answer, request_for
from .key_state import KeyArguments, KeyState, KeyTemplate
from .keys import Key, PrivateKey, PublicKey, SecretKey
from .keys.transfer import destroyed_on_error
from .operations import as_provider_sees


class Engine:
    """A place where keys live and work is done. `open` makes one, which threads may share.

    Besides the errors that each method lists, any call may raise `Unsupported` if the engine does
    not do it, `EngineUnavailable` or `Closed`.
    """

    def __init__(self, backend: AnyBackend) -> None:
        self._backend = backend
        self._key_objects: weakref.WeakValueDictionary[int, Key] = weakref.WeakValueDictionary()
        self._keyless_route: Callable[[str, str], Route[Any, bytes]] = cache(backend.keyless_route)

    @property
    def name(self) -> str:
        """The name in `stats` and messages. It tells two tokens apart, and never holds a PIN."""
        return self._backend.name

    @property
    def holds_keys(self) -> bool:
        """Whether keys live outside this process, as on a token."""
        return self._backend.holds_keys

    @property
    def billed(self) -> bool:
        """Whether keys and requests cost money, as in a cloud's key service."""
        return self._backend.billed

    def supports(
        self,
        spec: KeySpec | Key | str,
        mechanism: Mechanism | None = None,
        *,
        operation: str | None = None,
    ) -> bool:
        """Return whether this engine, with the options that it was opened with, can do something.

        Args:
            spec: A spec, one of this engine's keys, or the name of a hash to ask about `digest`.
            mechanism: Without `operation`, the question is about its private-key operation.
            operation: The name of a key's method, "generate" or "import". Without this and
                `mechanism`, the question is whether the engine has any use for the spec.

        Raises:
            EngineUnavailable: The engine cannot be reached, so the answer is unknown.
        """
        return bool(answer(self._backend, spec, mechanism, operation))

    def explain(
        self,
        spec: KeySpec | Key | str,
        mechanism: Mechanism | None = None,
        *,
        operation: str | None = None,
    ) -> Explanation:
        """Return which engine would do something now, or why none would.

        The arguments are those of `supports`. An outage or a destroyed key is given as the reason,
        and is not raised.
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
        """Return what a simulated device would do under load, or None for any other engine.

        Args:
            spec: The key's spec.
            mechanism: The mechanism, if it is not the default.
            operation: The name of a key's method.
            size: The bytes in each call.
            threads: The number of blocking callers.
        """
        if of_type(size, int, "size") < 0 or of_type(threads, int, "threads") < 1:
            raise InvalidInput("size cannot be negative, and threads is at least 1")
        request = request_for(operation, of_type(spec, KeySpec, "spec"), mechanism)
        self._backend.require(request)
        asked = as_provider_sees(request)
        return self._backend.ask_provider("predict", lambda own: own.predict(asked, size, threads))

    @overload
    def generate_key(self, spec: SecretKeySpec, **options: Unpack[KeyArguments]) -> SecretKey: ...

    @overload
    def generate_key(self, spec: KeyPairSpec, **options: Unpack[KeyArguments]) -> PrivateKey: ...

    @overload
    def generate_key(
        self, spec: KeySpec, **options: Unpack[KeyArguments]
    ) -> PrivateKey | SecretKey: ...

    def generate_key(self, spec: KeySpec, **options: Unpack[KeyArguments]) -> Any:
        """Generate a key, and return it: a `SecretKey` for AES and HMAC, or else a `PrivateKey`.

        A key that is not persistent lasts until it is destroyed or the engine is closed. If it was
        given neither a label nor an id, it is also destroyed when it is garbage collected.

        Args:
            spec: The algorithm and size, such as `EC("P-256")`.

        Keyword Args:
            label (str): A name of up to 255 bytes in UTF-8.
            id (bytes): An identifier of up to 255 bytes. The default is 16 random bytes.
            persistent (bool): Store the key, so that it remains after the engine is closed.
            extractable (bool): Allow the key to leave the engine in clear.
            wrappable (bool): Allow the key to leave the engine encrypted under another key.
            usage (set[str]): What the key may do, from "sign", "encrypt", "decrypt", "exchange",
                "decapsulate", "wrap" and "unwrap". The default is all that the spec can do, except
                for "wrap" and "unwrap".

        Raises:
            KeyExists: The key is to be persistent, and a stored key has its label or id.
            InvalidInput: An option has a value that cannot be used.
        """
        with self._auditing("generate") as call:
            return self._create(call, spec, options)

    def import_key(
        self,
        data: object,
        *,
        password: Buffer | str | None = None,
        certificates: bool = False,
        spec: KeySpec | None = None,
        **options: Unpack[KeyArguments],
    ) -> Any:
        """Import a private or public key, and return it as a `PrivateKey` or a `PublicKey`.

        Args:
            data: The content of a key file, pyca's key, or a `PublicKey` of any engine.
            password: The password of an encrypted file.
            certificates: Also store the file's certificate chain with the key.
            spec: If this is given, `data` is the seed of a key of this spec.
            **options: The key's options, as for `generate_key`.

        Raises:
            InvalidInput: The data holds no key that can be read.
            AuthenticationFailed: The password is missing or wrong.
            KeyExists: The key is to be persistent, and a stored key has its label or id.
        """
        from .._formats import keys  # It loads pyca's X.509, which would double the import time.

        with self._auditing("import") as call:
            self._backend.require_open()
            if spec is not None:
                data = _from_seed(of_type(spec, KeySpec, "spec"), data)
            elif isinstance(data, PublicKey):
                data = data.as_cryptography()
            if of_type(certificates, bool, "certificates"):
                material, chain = keys.load_with_certificates(data, as_password(password))
            else:
                material, chain = keys.load(data, as_password(password)), []
            key = self._create(call, spec_of(material), options, material)
            if chain:
                with destroyed_on_error(self._backend, key._key):
                    key._store_chain(chain)
            return key

    def import_secret(
        self, spec: SecretKeySpec, raw: Buffer, **options: Unpack[KeyArguments]
    ) -> SecretKey:
        """Import an AES or HMAC key, and return it.

        Args:
            spec: The algorithm and size, such as `AES(256)`.
            raw: The key's value.
            **options: The key's options, as for `generate_key`.

        Raises:
            InvalidInput: The value's length is not that of the spec.
            KeyExists: The key is to be persistent, and a stored key has its label or id.
        """
        with self._auditing("import") as call:
            value = as_bytes(raw, "raw")
            if not isinstance(of_type(spec, KeySpec, "spec"), SecretKeySpec):
                raise InvalidInput(f"{spec} is not a secret key: AES or HMACKey")
            if 8 * len(value) != spec.bits:
                raise InvalidInput(f"{spec} takes {spec.bits // 8} bytes, not {len(value)}")
            key: SecretKey = self._create(call, spec, options, value)
            return key

    def find_key(self, *, label: str | None = None, id: Buffer | None = None) -> Any:
        """Return the one `PrivateKey`, `PublicKey` or `SecretKey` with this label, id or both.

        With neither, return the key that is named in the URI that the engine was opened with.

        Raises:
            KeyNotFound: No key matches.
            AmbiguousKey: More than one key matches.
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
        """Return the digest of `data` under a hash such as "sha256", as the engine computes it.

        Raises:
            InvalidInput: The hash is unknown, or the data is over 1 GiB.
        """
        with self._reporting("digest"):
            self._backend.require_open()
            route = self._keyless_route("digest", one_of(hash, HASHES, "hash"))
            return route.run(as_bytes(data, "data", MAX_CALL_BYTES), hash)

    def random(self, n: int) -> bytes:
        """Return `n` random bytes, at most 1 GiB, from the engine's own generator."""
        with self._reporting("random"):
            self._backend.require_open()
            if not 0 <= of_type(n, int, "n") <= MAX_CALL_BYTES:
                raise InvalidInput(f"random gives 0 to {MAX_CALL_BYTES:,} bytes, not {n:,}")
            return self._keyless_route("random", "random").run(n, None)

    def ping(self) -> None:
        """Make one cheap, real request, and return if the engine answers it.

        A metaslot answers if any member that can hold its private keys does. With
        `fallback=False`, every member must answer.

        Raises:
            EngineUnavailable: The engine cannot be reached.
            AuthenticationFailed: The engine no longer accepts the credentials.
        """
        self._backend.ping()

    def device_info(self) -> dict[str, str]:
        """Return the device's "maker", "model", "firmware" and "module", where they are known."""
        info = self._backend.ask_provider("describe the device", lambda own: own.device_info())
        return dict(info or {})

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

    def _reporting(self, operation: str) -> AbstractContextManager[object]:
        return self._backend.begin(operation).running() if self._backend.observer else UNREPORTED

    def _auditing(self, operation: str) -> AbstractContextManager[ReportedCall]:
        return self._backend.begin(operation).running(audited=True)

    def _create(
        self, call: ReportedCall, spec: KeySpec, options: KeyArguments, material: Any = None
    ) -> Any:
        call.key = template = KeyTemplate.from_arguments(spec, options)
        return self._new_key(call, self._backend.create(template, material))

    def _new_key(self, call: ReportedCall, state: KeyState) -> Any:
        """Return the object for a new key, which is destroyed if the call's observer fails."""
        call.key = state
        call.undo = None if state.resumed else partial(self._backend.destroy, state)
        return self._key_object(state)

    def _key_object(self, state: KeyState) -> Key:
        kind: type[Key] = PublicKey if state.public_only else PrivateKey
        kind = SecretKey if state.family.secret else kind
        return self._key_objects.setdefault(id(state), kind(self, state))


def _from_seed(spec: KeySpec, seed: Any) -> object:
    data, (private, _) = as_bytes(seed, "a seed"), pyca_classes(spec)
    try:
        return (getattr(private, "from_seed_bytes", None) or private.from_private_bytes)(data)
    except ValueError:
        raise InvalidInput(f"{len(data)} bytes are not the seed of a {spec} key") from None
