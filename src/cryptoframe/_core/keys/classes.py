"""The keys that applications hold."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from ..._algorithms import family_of
from ..._algorithms.base import DIGEST_BYTES, KeySpec, Mechanism, hash_of
from ..._algorithms.pyca_adapter import is_public_key
from ..._errors import InvalidInput, InvalidSignature, KeyNotFound, Unsupported
from ..._formats import jwk
from ..._util.arguments import MAX_CALL_BYTES, as_bytes, as_password, of_type
from .. import operations as ops
from ..backends.streams import Stream
from ..calls.events import audited, current_call, note, observed_type, reported
from ..key_state import KeyTemplate
from . import transfer
from .base import Key
from .shared_methods import Decrypter, Encrypter, Signer, Verifier, as_message, as_signed_message

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
    from typing_extensions import Buffer


class PrivateKey(Signer, Decrypter):
    """A key pair."""

    @reported("sign")
    def sign_digest(self, digest: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """As `sign`, for a message that the caller hashed with the mechanism's hash."""
        ops.require_digests(self.spec, "sign")
        route = self._route(ops.SIGN_DIGEST, mechanism)
        return route.run(_as_digest(digest, route.mechanism), route.mechanism)

    @reported("sign")
    def sign_many(
        self, messages: Iterable[Buffer], mechanism: Mechanism | None = None
    ) -> list[bytes]:
        """Return the signatures in order, made with as many in flight as the engine needs.

        `messages` is read a little at a time, by the calling thread. The first error ends the job.
        """
        route = self._route(ops.SIGN_MANY, mechanism)
        if isinstance(messages, str | bytes | bytearray | memoryview):
            raise TypeError("messages must be several, as in a list; sign() takes a single one")
        # Each is copied as it is read, since a generator may fill one buffer again and again.
        checked = _counted(self, map(as_message, messages))
        return route.run_all(checked, route.mechanism_for(mechanism))

    @reported("exchange")
    def exchange(self, peer_public_key: PublicKey | PublicKeyTypes) -> bytes:
        """Return the raw shared secret, to be put through a KDF. The peer may be of any engine."""
        route, key = self._route(ops.EXCHANGE), self._key
        peer: Any = peer_public_key
        # For a spec without parameters, pyca's type says all that there is to check.
        if type(peer) is not type(key.public) or peer is None or vars(key.spec):
            peer = _as_public_key(peer, "peer_public_key", "the peer's key", key.spec)
        key.family.check_peer(key.spec, peer)
        secret = route.run(peer)
        if not any(secret):  # RFC 7748, section 6.1; some tokens do not check
            raise InvalidInput("the peer's key is a point of low order")
        return secret

    @reported("decapsulate")
    def decapsulate(self, ciphertext: Buffer) -> bytes:
        """Return the secret in a ciphertext from `PublicKey.encapsulate`.

        A wrong ciphertext of the right length gives an unrelated secret, as FIPS 203 says.
        """
        return self._route(ops.DECAPSULATE).run(as_bytes(ciphertext, "ciphertext"))

    @audited("unwrap")
    def unwrap(
        self,
        blob: Buffer,
        spec: KeySpec,
        mechanism: Mechanism | None = None,
        *,
        label: str | None = None,
        id: Buffer | None = None,
        persistent: bool = False,
        extractable: bool = False,
        wrappable: bool = False,
        usage: Iterable[str] | None = None,
    ) -> SecretKey:
        """Return the secret key in a blob from `PublicKey.wrap`, or raise `DecryptionFailed`."""
        template = KeyTemplate.from_arguments(
            spec,
            label=label,
            id=id,
            persistent=persistent,
            extractable=extractable,
            wrappable=wrappable,
            usage=usage,
        )
        key: SecretKey = _unwrap(self, blob, template, None, mechanism)
        return key

    def public_key(self) -> PublicKey:
        """Return the public half, which works on the same engine for as long as the pair exists."""
        self._require_usable()
        if self._key.public is None:
            raise KeyNotFound(
                f"{self!r} has no public half", hint="store its public key or certificate beside it"
            )
        public = (observed_type(PublicKey) if self._observer else PublicKey)(
            self._engine, self._key
        )
        public._pair, public._routes = self, self._routes
        return public

    def as_cryptography(self) -> Any:
        """Return this key as one of pyca's, for X.509 builders, PyJWT and the like.

        It works on this key's engine, and never gives out the private key.
        """
        self._require_usable()
        return self._key.family.adapter_type(self.spec)(self)

    @audited("export")
    def export(self, *, password: Buffer | str | None = None) -> bytes:
        """Return an extractable key as PKCS#8 PEM, encrypted if there is a password."""
        from ..._formats import keys

        secret = as_password(password)
        if secret is not None and not 1 <= len(secret) <= 1023:
            raise InvalidInput("a password has 1 to 1023 bytes")
        self._require_usable()
        key: Any = self._backend.export(self._key)
        return keys.dump(key, secret)


class PublicKey(Verifier, Encrypter):
    """The public half of a pair, or a public key on its own."""

    @reported("verify")
    def verify_digest(
        self, signature: Buffer, digest: Buffer, mechanism: Mechanism | None = None
    ) -> None:
        """As `verify`, for a message that the caller hashed with the mechanism's hash."""
        ops.require_digests(self.spec, "verify")
        route = self._route(ops.VERIFY_DIGEST, mechanism)
        signature = as_bytes(signature, "signature")
        try:
            route.run(signature, _as_digest(digest, route.mechanism), route.mechanism)
        except InvalidSignature as error:
            raise self._with_hint(error) from None

    @reported("verify")
    def verify_many(
        self, pairs: Iterable[tuple[Buffer, Buffer]], mechanism: Mechanism | None = None
    ) -> None:
        """Verify every `(signature, message)`, as `sign_many` signs.

        If any is bad, this raises `InvalidSignature`, whose `indexes` lists all the bad ones.
        """
        route = self._route(ops.VERIFY_MANY, mechanism)
        checked = _counted(self, map(as_signed_message, pairs))
        valid = route.run_all(checked, route.mechanism_for(mechanism))
        if not all(valid):
            bad = [index for index, is_valid in enumerate(valid) if not is_valid]
            error = InvalidSignature(
                f"{self._backend.name}: {len(bad)} of {len(valid)} signatures do not match this"
                f" key, their messages and the mechanism; the first is at index {bad[0]}",
                hint=self._key.verify_hint,
            )
            error.indexes = bad
            raise error

    @reported("encapsulate")
    def encapsulate(self) -> tuple[bytes, bytes]:
        """Return a new shared secret, and the ciphertext that takes it to the private key."""
        return self._route(ops.ENCAPSULATE).run()

    @audited("wrap")
    def wrap(self, key: SecretKey, mechanism: Mechanism | None = None) -> bytes:
        """Encrypt a wrappable secret key with RSA-OAEP, on the secret key's own engine."""
        _note_wrapping(self, key)
        if key._engine is self._engine:
            return transfer.wrap(self._backend, self._key, key._key, mechanism)
        ops.choose_mechanism("wrap", self.spec, mechanism)
        self._key.require_usage("wrap")
        here = transfer.temporary_key(key._backend, self.spec, self._pyca(), beside=key._key)
        with key._begin("wrap").running(), here as wrapping:  # the key's own engine must hear of it
            return transfer.wrap(key._backend, wrapping, key._key, mechanism)

    def as_cryptography(self) -> Any:
        """Return pyca's own public key, which works on the host and outlives the engine."""
        return self._pyca()

    def pem(self) -> bytes:
        """Return the SubjectPublicKeyInfo, as PEM."""
        return self._pyca().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)

    def jwk(self) -> dict[str, str]:
        """Return the key as a JSON Web Key (RFC 7517), whose `kid` is its RFC 7638 thumbprint.

        Raises:
            Unsupported: The key is DSA, DH or ML-KEM, for which no form is standardised.
        """
        return jwk.encode(self._key.family.jwk_members(self.spec, self._pyca()))

    def der(self) -> bytes:
        """Return the SubjectPublicKeyInfo, as DER."""
        return self._pyca().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)

    def export(self) -> bytes:
        """The same as `pem`: a public key is always extractable."""
        return self.pem()

    def _pyca(self) -> PublicKeyTypes:
        self._key.require_undestroyed()
        assert self._key.public is not None
        return self._key.public


class SecretKey(Signer, Verifier, Encrypter, Decrypter):
    """An AES or HMAC key."""

    _always_fits = MAX_CALL_BYTES

    def encryptor(self, mechanism: Mechanism | None = None) -> Stream:
        """Return a stream whose outputs, joined, are what `encrypt` would give."""
        return self._open_stream(ops.ENCRYPTOR, mechanism)

    def decryptor(self, mechanism: Mechanism | None = None) -> Stream:
        """Return a stream for `decrypt`. With GCM, all plaintext comes from `finalize`."""
        return self._open_stream(ops.DECRYPTOR, mechanism)

    @audited("wrap")
    def wrap(self, key: SecretKey | PrivateKey) -> bytes:
        """Encrypt a wrappable key of the same engine.

        A secret key is wrapped as RFC 3394 says, and a private key's PKCS#8 as RFC 5649 does.
        """
        _note_wrapping(self, key)
        if key._engine is not self._engine:
            raise InvalidInput(f"{key!r} belongs to another engine than the key that wraps it")
        return transfer.wrap(self._backend, self._key, key._key)

    @audited("unwrap")
    def unwrap(
        self,
        blob: Buffer,
        spec: KeySpec,
        public_key: PublicKey | PublicKeyTypes | None = None,
        *,
        label: str | None = None,
        id: Buffer | None = None,
        persistent: bool = False,
        extractable: bool = False,
        wrappable: bool = False,
        usage: Iterable[str] | None = None,
    ) -> Any:
        """Return the `SecretKey` or `PrivateKey` in a blob from `wrap`, on this engine.

        A token cannot always work out a private key's public half, so give `public_key`. The key is
        then confirmed to be its other half. A blob that does not unwrap is `DecryptionFailed`.
        """
        template = KeyTemplate.from_arguments(
            spec,
            label=label,
            id=id,
            persistent=persistent,
            extractable=extractable,
            wrappable=wrappable,
            usage=usage,
        )
        if public_key is not None:
            public_key = _as_public_key(public_key, "public_key", "public_key", spec)
        return _unwrap(self, blob, template, public_key, None)

    def _open_stream(
        self, operation: ops.Operation[Any, Mechanism | None], mechanism: Mechanism | None
    ) -> Stream:
        """A stream is one event, which it reports when it ends."""
        with self._begin(operation.name).running(report_success=False) as call:
            route = self._route(operation, mechanism)
            stream: Stream = route.run(route.mechanism_for(mechanism))
            stream._belong_to(self._backend, self._key)
            stream._report_to(call)
            return stream


def _counted(key: Key, items: Iterator[Any]) -> Iterator[Any]:
    """Count the items into the call's event, if there is to be one."""
    if key._observer is None or not (call := current_call.get()):
        return items

    def count() -> Iterator[Any]:
        for call.count, item in enumerate(items, 1):
            yield item

    call.count = 0
    return count()


def _note_wrapping(wrapping: Key, key: Key) -> None:
    wrapping._require_usable()
    note(key=of_type(key, Key, "key")._key, audit=f"under {wrapping._key}")
    if isinstance(key, PublicKey):
        raise Unsupported(f"{key!r} is public, so it needs no wrapping", hint="see export()")


def _unwrap(
    key: Key,
    blob: Buffer,
    template: KeyTemplate,
    public: PublicKeyTypes | None,
    mechanism: Mechanism | None,
) -> Any:
    note(key=template, audit=f"under {key._key}")
    wrapped = ops.WrappedKey(as_bytes(blob, "blob"), template, public)
    return key._engine._new_key(transfer.unwrap(key._backend, key._key, wrapped, mechanism))


def _as_digest(digest: Buffer, mechanism: Mechanism | None) -> bytes:
    data, hash = as_bytes(digest, "digest"), hash_of(mechanism) or ""
    if len(data) != DIGEST_BYTES[hash]:
        raise InvalidInput(f"a {hash} digest has {DIGEST_BYTES[hash]} bytes, not {len(data)}")
    return data


def _as_public_key(key: Any, argument: str, described: str, expected: KeySpec) -> PublicKeyTypes:
    spec: object
    if isinstance(key, PublicKey):
        spec, key = key.spec, key._pyca()
    else:
        try:
            spec = family_of(expected).spec_of(key)
        except (Unsupported, InvalidInput):
            spec = None
    if spec is None and not is_public_key(key):
        raise TypeError(f"{argument} must be a public key, not {type(key).__name__}")
    if spec is not expected and spec != expected:
        raise InvalidInput(
            f"{described} is {spec or 'of another kind'}, and this one is {expected}"
        )
    public: PublicKeyTypes = key
    return public
