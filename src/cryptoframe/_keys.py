"""The keys that applications hold."""

# A route gives whatever its method does, and a cast would cost each call 2% of a small AES one.
# mypy: no-warn-return-any

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NoReturn, cast

from cryptography.hazmat.primitives import serialization

from . import _modes, _rules
from ._algorithms import family_of
from ._algorithms.aes import AES, GCM
from ._algorithms.catalogue import spec_of
from ._algorithms.dh import DH
from ._algorithms.hmac import HMACKey
from ._algorithms.pyca_adapter import is_public_key
from ._algorithms.rsa import RSA
from ._algorithms.values import DIGEST_BYTES, KeySpec, Mechanism
from ._errors import (
    DecryptionFailed,
    InvalidInput,
    InvalidSignature,
    KeyNotFound,
    PermissionDenied,
    Unsupported,
)
from ._routes import Route
from ._streams import Stream
from ._util.arguments import MAX_CALL_BYTES, as_bytes, as_password, of_type
from .provider import ProviderKey

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
    from typing_extensions import Buffer

    from ._engine import Engine

_GCM = GCM()
_WRAP_OVERHEAD_BYTES = 8


class Key:
    """What all keys have. A key always means the same material, and is safe to share."""

    def __init__(self, engine: Engine, key: ProviderKey) -> None:
        self._engine = engine
        self._dispatcher = engine._dispatcher
        self._key = key
        self._pair: Key | None = None
        self._routes: dict[tuple[str, str | None], Route] = {}
        self._modulus = _modulus_of(key)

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
    def engine(self) -> Engine:
        return self._engine

    def destroy(self) -> None:
        """Remove the key, both halves of a pair, for good. Later use raises `KeyNotFound`."""
        self._require_usable()
        self._engine._destroy(self)

    def export(self) -> bytes:
        """The key as it can be imported again. A private or secret one must be extractable."""
        self._require_extractable()
        return cast(bytes, self._dispatcher.call("export a key", self._key.export))

    def __eq__(self, other: object) -> bool:
        """The same key on the same engine, however often it was found."""
        if not isinstance(other, Key) or type(other) is not type(self):
            return NotImplemented
        return self._engine is other._engine and self._key.is_same_as(other._key)

    def __hash__(self) -> int:
        return hash((self.spec, self.id))

    def __repr__(self) -> str:
        name = f"{type(self).__name__} {self.spec} label={self.label!r} id={self.id.hex()}"
        return f"<{name} on {self._engine.name}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a key cannot be pickled or copied; find it again by its label or id")

    def _require_usable(self) -> None:
        self._dispatcher.require_open()
        self._require_undestroyed()

    def _require_undestroyed(self) -> None:
        if self._key._cryptoframe_obituary:
            raise KeyNotFound(self._key._cryptoframe_obituary)

    def _route(self, method: str, mechanism: Mechanism | None) -> Route:
        """The way to the engine, once the rules and the engine have agreed."""
        if self._dispatcher.closed or self._key._cryptoframe_obituary:
            self._require_usable()
        try:
            return self._routes[method, None if mechanism is None else mechanism._cache_key]
        except (KeyError, AttributeError):
            pass
        route = self._engine._route(self._key, method, mechanism, ())
        self._routes[method, mechanism._cache_key if mechanism else None] = route
        return route

    def _in_range(self, block: bytes) -> bool:
        """An RSA block is as long as the modulus, and below it. Some tokens are not so strict."""
        modulus = self._modulus
        return modulus is None or (len(block) == len(modulus) and block < modulus)

    def _require_extractable(self) -> None:
        self._require_usable()
        if not self._key.options.extractable:
            raise PermissionDenied(f"{self!r} cannot leave its engine: it is not extractable=True")


class _Signer(Key):
    def sign(self, message: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """A signature or MAC that every engine, and OpenSSL, accepts."""
        route = self._route("sign", mechanism)
        if type(message) is not bytes or len(message) > MAX_CALL_BYTES:
            message = as_bytes(message, "message", MAX_CALL_BYTES)
        return route.run(message, route.mechanism)


class _Verifier(Key):
    def verify(
        self, signature: Buffer, message: Buffer, mechanism: Mechanism | None = None
    ) -> None:
        """Return None, or raise `InvalidSignature`. A truncated MAC is invalid."""
        route = self._route("verify", mechanism)
        # A verification is so quick that two needless calls would show.
        if type(signature) is not bytes:
            signature = as_bytes(signature, "signature")
        if type(message) is not bytes or len(message) > MAX_CALL_BYTES:
            message = as_bytes(message, "message", MAX_CALL_BYTES)
        if not self._in_range(signature):
            route.refuse(InvalidSignature())
        route.run(signature, message, route.mechanism)


class PrivateKey(_Signer):
    """A key pair."""

    def sign_digest(self, digest: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """The same signature, of a message that the caller hashed with the mechanism's hash."""
        route = self._route("sign_digest", mechanism)
        return route.run(_as_digest(digest, route.mechanism), route.mechanism)

    def sign_many(
        self, messages: Iterable[Buffer], mechanism: Mechanism | None = None
    ) -> list[bytes]:
        """The signatures in order, made with as many in flight as the engine needs.

        `messages` is read a little at a time, by the calling thread. The first error ends the job.
        """
        route = self._route("sign_many", mechanism)
        if isinstance(messages, str | bytes | bytearray | memoryview):
            raise TypeError("messages must be several, as in a list; sign() takes a single one")
        return route.sign_all(iter(messages))

    async def sign_async(self, message: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """As `sign`, without blocking asyncio's loop. Calls that overlap fill the engine."""
        import asyncio

        data = as_bytes(message, "message", MAX_CALL_BYTES)
        if ("sign_many", getattr(mechanism, "_cache_key", None)) not in self._routes:
            await asyncio.to_thread(self._route, "sign_many", mechanism)  # it may ask a token
        route = self._route("sign_many", mechanism)
        return await asyncio.wrap_future(route.workers.sign_soon(route, data))

    def decrypt(self, ciphertext: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """The plaintext, or `DecryptionFailed`. PKCS#1 v1.5 may give unrelated bytes instead."""
        route = self._route("decrypt", mechanism)
        data = as_bytes(ciphertext, "ciphertext")
        if not self._in_range(data):
            route.refuse(DecryptionFailed())
        return route.run(data, mechanism or route.mechanism)

    def exchange(self, peer_public_key: PublicKey | PublicKeyTypes) -> bytes:
        """The raw ECDH or DH secret, to be put through a KDF. The peer may be of any engine."""
        return self._route("exchange", None).run(_as_peer(peer_public_key, self.spec))

    def as_cryptography(self) -> Any:
        """This RSA, EC or Ed25519 key as one of pyca's, for X.509 builders, PyJWT and the like.

        It works on this key's engine, and never gives out the private key.
        """
        self._require_usable()
        return family_of(self.spec).adapter_type(self.spec)(self)  # type: ignore[arg-type]

    def public_key(self) -> PublicKey:
        """The public half, which works on the same engine for as long as the pair exists."""
        self._require_usable()
        if self._key.public is None:
            raise KeyNotFound(
                f"{self!r} has no public half; store its public key or certificate beside it"
            )
        public = PublicKey(self._engine, self._key)
        public._pair, public._routes = self, self._routes
        return public

    def export(self, *, password: Buffer | str | None = None) -> bytes:
        """An extractable key as PKCS#8 PEM, encrypted if there is a password."""
        secret = as_password(password)
        if secret is not None and not 1 <= len(secret) <= 1023:
            raise InvalidInput("a password has 1 to 1023 bytes")
        self._require_extractable()
        key: Any = self._dispatcher.call("export a key", self._key.export)
        from ._formats import keys

        return keys.dump(key, secret)


class PublicKey(_Verifier):
    """The public half of a pair, or a public key on its own."""

    def verify_digest(
        self, signature: Buffer, digest: Buffer, mechanism: Mechanism | None = None
    ) -> None:
        """As `verify`, for a message that the caller hashed with the mechanism's hash."""
        route = self._route("verify_digest", mechanism)
        signature, data = as_bytes(signature, "signature"), _as_digest(digest, route.mechanism)
        if not self._in_range(signature):
            route.refuse(InvalidSignature())
        route.run(signature, data, route.mechanism)

    def encrypt(self, plaintext: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """One RSA block, so the plaintext must be short: a key, not a document."""
        route = self._route("encrypt", mechanism)
        mechanism = mechanism or route.mechanism
        room = _rules.rsa_room(of_type(self.spec, RSA, "spec"), "encrypt", mechanism)
        return route.run(as_bytes(plaintext, f"plaintext for {self.spec}", room), mechanism)

    def as_cryptography(self) -> Any:
        """pyca's own public key, which works on the host and outlives the engine."""
        return self._pyca()

    def pem(self) -> bytes:
        """SubjectPublicKeyInfo, as PEM."""
        return self._encode(serialization.Encoding.PEM)

    def der(self) -> bytes:
        """SubjectPublicKeyInfo, as DER."""
        return self._encode(serialization.Encoding.DER)

    def export(self) -> bytes:
        """The same as `pem`: a public key is always extractable."""
        return self.pem()

    def destroy(self) -> None:
        """Remove a lone public key. A pair is destroyed through its `PrivateKey` only."""
        if self._pair:
            self._require_usable()
            raise InvalidInput(f"{self!r} is half of a pair; destroy() the private key instead")
        super().destroy()

    def _pyca(self) -> PublicKeyTypes:
        self._require_undestroyed()
        assert self._key.public is not None
        return self._key.public

    def _encode(self, encoding: serialization.Encoding) -> bytes:
        return self._pyca().public_bytes(encoding, serialization.PublicFormat.SubjectPublicKeyInfo)


class SecretKey(_Signer, _Verifier):
    """An AES or HMAC key."""

    def encrypt(self, plaintext: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """Encrypt in one call. By default: a fresh nonce, then GCM's ciphertext and tag."""
        route = self._route("encrypt", mechanism)
        if type(plaintext) is not bytes or len(plaintext) > MAX_CALL_BYTES:
            plaintext = as_bytes(plaintext, "plaintext", MAX_CALL_BYTES)
        return route.run(plaintext, mechanism or _GCM)

    def decrypt(self, ciphertext: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """The plaintext, or `DecryptionFailed`."""
        route = self._route("decrypt", mechanism)
        data = as_bytes(ciphertext, "ciphertext", _modes.MAX_CIPHERTEXT_BYTES)
        return route.run(data, mechanism or _GCM)

    def encryptor(self, mechanism: Mechanism | None = None) -> Stream:
        """A stream whose outputs, joined, are what `encrypt` would give."""
        return Stream(self, *self._route("encryptor", mechanism).run(mechanism or _GCM))

    def decryptor(self, mechanism: Mechanism | None = None) -> Stream:
        """A stream for `decrypt`. With GCM, all plaintext comes from `finalize`, once verified."""
        return Stream(self, *self._route("decryptor", mechanism).run(mechanism or _GCM))

    def wrap(self, key: SecretKey) -> bytes:
        """An extractable secret key of the same engine, encrypted as RFC 3394 says."""
        route = self._route("wrap", None)
        if not isinstance(of_type(key, Key, "key"), SecretKey):
            raise Unsupported(f"only secret keys can be wrapped, not {key!r}; see export()")
        if key._engine is not self._engine:
            raise InvalidInput(f"{key!r} belongs to another engine than the key that wraps it")
        key._require_extractable()
        _require_wrappable(secret_spec(key.spec))
        return route.run(key._key)

    def unwrap(
        self,
        blob: Buffer,
        spec: AES | HMACKey,
        *,
        label: str | None = None,
        id: Buffer | None = None,
        persistent: bool = False,
        extractable: bool = False,
    ) -> SecretKey:
        """The key in a blob from `wrap`, on this engine, or `DecryptionFailed`."""
        route = self._route("unwrap", None)
        _require_wrappable(secret_spec(spec))
        data = as_bytes(blob, "blob")
        naming = self._engine._naming(label, id, persistent, extractable)
        if len(data) != spec.bits // 8 + _WRAP_OVERHEAD_BYTES:
            route.refuse(DecryptionFailed())
        return route.run(data, spec, naming)


def secret_spec(spec: object) -> AES | HMACKey:
    if not isinstance(spec, AES | HMACKey):
        raise InvalidInput(f"{of_type(spec, KeySpec, 'spec')} is not a secret key: AES or HMACKey")
    return spec


def _modulus_of(key: Any) -> bytes | None:
    if not isinstance(key.spec, RSA):
        return None
    bound = key.public.public_numbers().n if key.public else (1 << key.spec.bits) - 1
    return int(bound).to_bytes((key.spec.bits + 7) // 8)


def _require_wrappable(spec: AES | HMACKey) -> None:
    # Tokens would pad any other size with zeros, and so hand back a different key.
    if spec.bits < 128 or spec.bits % 64:
        raise InvalidInput(f"RFC 3394 wraps keys of 128 bits or more in steps of 64, not {spec}")


def _as_digest(digest: Buffer, mechanism: Any) -> bytes:
    data, size = as_bytes(digest, "digest"), DIGEST_BYTES[mechanism.hash]
    if len(data) != size:
        raise InvalidInput(f"a {mechanism.hash} digest has {size} bytes, not {len(data)}")
    return data


def _as_peer(peer: Any, spec: KeySpec) -> PublicKeyTypes:
    if isinstance(peer, PublicKey):
        peer = peer._pyca()
    elif not is_public_key(peer):
        raise TypeError(f"peer_public_key must be a public key, not {type(peer).__name__}")
    try:
        peer_spec: object = spec_of(peer)
    except Unsupported:
        peer_spec = "of another kind"
    if peer_spec != spec:
        raise InvalidInput(f"the peer's key is {peer_spec}, and this one is {spec}")
    # RFC 7919, section 5.1. pyca has already checked that an EC point is on its curve.
    if isinstance(spec, DH) and not 1 < peer.public_numbers().y < spec.prime - 1:
        raise InvalidInput("the peer's DH value is out of range")
    public: PublicKeyTypes = peer
    return public
