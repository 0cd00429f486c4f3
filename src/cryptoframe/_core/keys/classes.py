"""The three kinds of key: private, public and secret."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Unpack

from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from ..._algorithms import family_of
from ..._algorithms.base import DIGEST_BYTES, KeySpec, Mechanism, hash_of
from ..._algorithms.pyca_adapter import is_public_key
from ..._errors import InvalidInput, InvalidSignature, KeyNotFound, Unsupported
from ..._formats import jwk
from ..._util.arguments import Buffer, as_bytes, as_password, of_type
from .. import operations as ops
from ..backends.streams import Stream
from ..calls.events import ReportedCall
from ..key_state import KeyArguments, KeyTemplate
from .base import Key
from .shared_methods import (
    DecryptingKey,
    EncryptingKey,
    SigningKey,
    VerifyingKey,
    as_messages,
    as_signed_message,
)
from .transfer import temporary_key, unwrap, wrap


class PrivateKey(SigningKey, DecryptingKey):
    """A key pair. `public_key` gives the half that verifies, encrypts and wraps."""

    def sign_digest(self, digest: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """Do what `sign` does, for a message that the caller hashed with the mechanism's hash.

        Raises:
            InvalidInput: The digest has the wrong length for the hash.
            Unsupported: The key signs whole messages only, as EdDSA and ML-DSA keys do.
        """
        with self._reporting("sign"):
            ops.require_digests(self.spec, "sign")
            route = self._route(ops.SIGN_DIGEST, mechanism)
            return route.run(_as_digest(digest, route.mechanism), route.mechanism)

    def sign_many(
        self, messages: Iterable[Buffer], mechanism: Mechanism | None = None
    ) -> list[bytes]:
        """Sign all the messages, keeping the engine full, and return the signatures in order.

        Args:
            messages: The calling thread reads these a few at a time. The first error ends the job.
            mechanism: As for `sign`.
        """
        with self._reporting("sign") as call:
            route = self._bulk_route(ops.SIGN_MANY, mechanism)
            if isinstance(messages, str | bytes | bytearray | memoryview):
                raise TypeError("messages must be a list or the like; sign() takes a single one")
            checked = _counted(call, as_messages(messages))
            return route.run_all(checked, route.mechanism_for(mechanism))

    def exchange(self, peer_public_key: PublicKey | PublicKeyTypes) -> bytes:
        """Agree on a secret with a peer, and return it raw. Put it through a KDF before use.

        Args:
            peer_public_key: A public key of any engine, or pyca's.

        Raises:
            InvalidInput: The peer's key has another spec, or is unsafe to use.
        """
        return self._run(ops.EXCHANGE, peer_public_key, None, self._as_peer)

    def decapsulate(self, ciphertext: Buffer) -> bytes:
        """Return the secret in a ciphertext from `PublicKey.encapsulate`.

        Raises:
            DecryptionFailed: The ciphertext has the wrong length. Any other wrong ciphertext gives
                an unrelated secret, as FIPS 203 requires.
        """
        return self._run(ops.DECAPSULATE, ciphertext, None)

    def unwrap(
        self,
        blob: Buffer,
        spec: KeySpec,
        mechanism: Mechanism | None = None,
        **options: Unpack[KeyArguments],
    ) -> SecretKey:
        """Unwrap a secret key onto this key's engine, and return it.

        Args:
            blob: What `PublicKey.wrap` returned.
            spec: The wrapped key's spec.
            mechanism: The `OAEP` that it was wrapped with, if that was not the default.
            **options: The new key's options, as for `Engine.generate_key`.

        Raises:
            DecryptionFailed: The blob holds no key of the spec under this key and mechanism.
        """
        key: SecretKey = _unwrap(self, blob, spec, None, mechanism, options)
        return key

    def public_key(self) -> PublicKey:
        """Return the public half, which works on the same engine for as long as the pair exists.

        Raises:
            KeyNotFound: The token has neither the public key nor a certificate for it.
        """
        self._require_usable()
        if self._key.public is None:
            raise KeyNotFound(
                f"{self!r} has no public half", hint="store its public key or certificate beside it"
            )
        public = PublicKey(self._engine, self._key)
        public._pair, public._routes = self, self._routes
        return public

    def as_cryptography(self) -> Any:
        """Return an object that pyca's X.509 builders, PyJWT and the like take for a private key.

        The object works through this key's engine, and never gives out the private key.
        """
        self._require_usable()
        return self._key.family.adapter_type(self.spec)(self)

    def export(self, *, password: Buffer | str | None = None) -> bytes:
        """Return the key as PKCS#8 PEM.

        Args:
            password: If this is given, the key is encrypted with it. It has 1 to 1023 bytes.

        Raises:
            PermissionDenied: The key is not extractable.
        """
        from ..._formats import keys

        with self._auditing("export"):
            secret = as_password(password)
            if secret is not None and not 1 <= len(secret) <= 1023:
                raise InvalidInput("a password has 1 to 1023 bytes")
            self._require_usable()
            key: Any = self._backend.export(self._key)
            return keys.dump(key, secret)

    def _as_peer(self, peer: Any) -> Any:
        key = self._key
        # For a spec without parameters, pyca's type says all that there is to check.
        if type(peer) is not type(key.public) or peer is None or vars(key.spec):
            peer = _as_public_key(peer, key.spec, "the peer's key")
        key.family.check_peer(key.spec, peer)
        return peer


class PublicKey(VerifyingKey, EncryptingKey):
    """The public half of a pair, or a public key on its own."""

    def verify_digest(
        self, signature: Buffer, digest: Buffer, mechanism: Mechanism | None = None
    ) -> None:
        """Do what `verify` does, for a message that the caller hashed with the mechanism's hash.

        Raises:
            InvalidSignature: The signature does not match the key, digest and mechanism.
            InvalidInput: The digest has the wrong length for the hash.
        """
        with self._reporting("verify"):
            ops.require_digests(self.spec, "verify")
            route = self._route(ops.VERIFY_DIGEST, mechanism)
            signature = as_bytes(signature, "signature")
            route.run((signature, _as_digest(digest, route.mechanism)), route.mechanism)

    def verify_many(
        self, pairs: Iterable[tuple[Buffer, Buffer]], mechanism: Mechanism | None = None
    ) -> None:
        """Verify every `(signature, message)` pair, keeping the engine full.

        Raises:
            InvalidSignature: Some are invalid. The error's `indexes` lists all their positions.
        """
        with self._reporting("verify") as call:
            route = self._bulk_route(ops.VERIFY_MANY, mechanism)
            checked = _counted(call, map(as_signed_message, pairs))
            valid = route.run_all(checked, route.mechanism_for(mechanism))
            if bad := [index for index, is_valid in enumerate(valid) if not is_valid]:
                error = InvalidSignature(
                    f"{self._backend.name}: {len(bad)} of {len(valid)} signatures do not match this"
                    f" key, their messages and the mechanism; the first is at index {bad[0]}",
                    hint=self._key.verify_hint,
                )
                error.indexes = bad
                raise error

    def encapsulate(self) -> tuple[bytes, bytes]:
        """Return a new shared secret, and the ciphertext that takes it to the private key."""
        with self._reporting("encapsulate"):
            return self._route(ops.ENCAPSULATE).run(None, None)

    def wrap(self, key: SecretKey, mechanism: Mechanism | None = None) -> bytes:
        """Return a secret key encrypted with RSA-OAEP. The secret key's own engine does the work.

        Args:
            key: The key to be wrapped, of any engine.
            mechanism: The default is `OAEP()`.

        Raises:
            PermissionDenied: `key` is not wrappable, or this key's usage does not have "unwrap".
        """
        with self._auditing("wrap") as call:
            _begin_wrapping(call, self, key)
            if key._engine is self._engine:
                return wrap(self._backend, self._key, key._key, mechanism)
            ops.choose_mechanism("wrap", self.spec, mechanism)
            self._key.require_usage("wrap")
            here = temporary_key(key._backend, self.spec, self._pyca(), beside=key._key)
            # The engine that the key leaves reports the call too.
            with key._begin("wrap").running(), here as wrapping:
                return wrap(key._backend, wrapping, key._key, mechanism)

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
        """Return the same as `pem`, since a public key is always extractable."""
        return self.pem()

    def _pyca(self) -> PublicKeyTypes:
        self._key.require_undestroyed()
        assert self._key.public is not None
        return self._key.public


class SecretKey(SigningKey, VerifyingKey, EncryptingKey, DecryptingKey):
    """An AES or HMAC key."""

    def encryptor(self, mechanism: Mechanism | None = None) -> Stream:
        """Return a stream whose outputs, when joined, are what `encrypt` would return."""
        return self._open_stream(ops.ENCRYPTOR, mechanism)

    def decryptor(self, mechanism: Mechanism | None = None) -> Stream:
        """Return a stream that decrypts. With GCM, all the plaintext comes from `finalize`."""
        return self._open_stream(ops.DECRYPTOR, mechanism)

    def wrap(self, key: SecretKey | PrivateKey, mechanism: Mechanism | None = None) -> bytes:
        """Return another key of the same engine, encrypted under this AES key.

        Args:
            key: A secret key is wrapped as in RFC 3394, and a private key's PKCS#8 as in RFC 5649.
            mechanism: `KWP()` wraps a secret key as in RFC 5649 too, whatever its size.

        Raises:
            PermissionDenied: `key` is not wrappable, or this key's usage does not have "wrap".
            InvalidInput: `key` belongs to another engine, or has a size that cannot be wrapped.
        """
        with self._auditing("wrap") as call:
            _begin_wrapping(call, self, key)
            if key._engine is not self._engine:
                raise InvalidInput(f"{key!r} belongs to another engine than the key that wraps it")
            return wrap(self._backend, self._key, key._key, mechanism)

    def unwrap(
        self,
        blob: Buffer,
        spec: KeySpec,
        public_key: PublicKey | PublicKeyTypes | None = None,
        *,
        mechanism: Mechanism | None = None,
        **options: Unpack[KeyArguments],
    ) -> Any:
        """Unwrap a key onto this key's engine, and return it as a `SecretKey` or a `PrivateKey`.

        Args:
            blob: What `wrap` returned.
            spec: The wrapped key's spec.
            public_key: A wrapped private key's public half, which some tokens cannot derive.
            mechanism: `KWP()`, if the key was wrapped with that.
            **options: The new key's options, as for `Engine.generate_key`.

        Raises:
            DecryptionFailed: The blob holds no key of the spec under this key.
            InvalidInput: `public_key` is not the public half of the wrapped key.
        """
        return _unwrap(self, blob, spec, public_key, mechanism, options)

    def _open_stream(self, operation: ops.AnyOperation, mechanism: Mechanism | None) -> Stream:
        """Open a stream, which reports a single event when it ends."""
        with self._begin(operation.name).running(report_success=False) as call:
            route = self._route(operation, mechanism)
            stream: Stream = route.run(None, route.mechanism_for(mechanism))
            stream._belong_to(self._backend, self._key)
            stream._report_to(call)
            return stream


def _counted(call: ReportedCall | None, items: Iterator[Any]) -> Iterator[Any]:
    """Count the items into the call's event, if there is to be one."""
    if call is None:
        return items
    call.count = 0
    return (item for call.count, item in enumerate(items, 1))


def _begin_wrapping(call: ReportedCall, wrapping: Key, key: Key) -> None:
    wrapping._require_usable()
    call.key, call.audit = of_type(key, Key, "key")._key, f"under {wrapping._key}"
    if isinstance(key, PublicKey):
        raise Unsupported(f"{key!r} is public, so it needs no wrapping", hint="see export()")


def _unwrap(
    key: Key, blob: Buffer, spec: KeySpec, public: Any, mechanism: Any, options: KeyArguments
) -> Any:
    with key._auditing("unwrap") as call:
        call.key = template = KeyTemplate.from_arguments(spec, options)
        call.audit = f"under {key._key}"
        public = None if public is None else _as_public_key(public, spec, "public_key")
        wrapped = ops.WrappedKey(as_bytes(blob, "blob"), template, public)
        made = unwrap(key._backend, key._key, wrapped, mechanism)
        return key._engine._new_key(call, made)


def _as_digest(digest: Buffer, mechanism: Mechanism | None) -> bytes:
    data, hash = as_bytes(digest, "digest"), hash_of(mechanism) or ""
    if len(data) != DIGEST_BYTES[hash]:
        raise InvalidInput(f"a {hash} digest has {DIGEST_BYTES[hash]} bytes, not {len(data)}")
    return data


def _as_public_key(key: Any, expected: KeySpec, name: str) -> Any:
    """Return pyca's key for ours or pyca's, which must have the expected spec."""
    spec: object
    if isinstance(key, PublicKey):
        spec, key = key.spec, key._pyca()
    else:
        try:
            spec = family_of(expected).spec_of(key)
        except (Unsupported, InvalidInput):
            spec = None
    if spec is expected or spec == expected:
        return key
    if not is_public_key(key):
        raise TypeError(f"{name} must be a public key, not {type(key).__name__}")
    raise InvalidInput(f"{name} is {spec or 'of another kind'}, and this one is {expected}")
