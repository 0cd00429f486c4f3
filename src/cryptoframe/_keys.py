"""The keys that applications hold."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, cast

from cryptography.hazmat.primitives import serialization

from . import _modes, _rules
from ._arguments import MAX_CALL_BYTES, as_bytes, as_password, of_type
from ._errors import (
    DecryptionFailed,
    InvalidInput,
    InvalidSignature,
    KeyNotFound,
    PermissionDenied,
    Unsupported,
)
from ._mechanisms import DIGEST_BYTES, GCM, Mechanism
from ._pyca import is_public, spec_of
from ._specs import AES, DH, RSA, HMACKey, KeySpec
from ._stats import Counter
from ._streams import Stream
from .provider import KeyOptions, ProviderKey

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
        self._destroyed = False
        self._pair: Key | None = None
        self._accepted: dict[tuple[str, str | None], tuple[Any, Counter]] = {}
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
        self._dispatcher.call("destroy a key", self._key.destroy)
        self._destroyed = True
        self._engine._forget(self)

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
        if self._destroyed or (self._pair and self._pair._destroyed):
            raise KeyNotFound(f"{self!r} has been destroyed")

    def _accept(self, method: str, mechanism: Mechanism | None) -> tuple[Any, Counter]:
        """The completed mechanism and its counter, once the rules and the engine have agreed."""
        if self._destroyed or self._dispatcher.closed or (self._pair and self._pair._destroyed):
            self._require_usable()
        try:
            return self._accepted[method, None if mechanism is None else mechanism._shape]
        except (KeyError, AttributeError):
            pass
        try:
            request = _rules.request(method, self.spec, mechanism, self._key)
        except Unsupported as error:
            raise self._dispatcher.explain(method, error) from None
        self._dispatcher.require(request)
        counter = self._dispatcher.counter(request.operation, _rules.algorithm(request))
        self._accepted[method, mechanism._shape if mechanism else None] = request.mechanism, counter
        return request.mechanism, counter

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
        mechanism, counter = self._accept("sign", mechanism)
        data = as_bytes(message, "message", MAX_CALL_BYTES)
        return self._dispatcher.run(counter, self._key.sign, data, mechanism)


class _Verifier(Key):
    def verify(
        self, signature: Buffer, message: Buffer, mechanism: Mechanism | None = None
    ) -> None:
        """Return None, or raise `InvalidSignature`. A truncated MAC is invalid."""
        mechanism, counter = self._accept("verify", mechanism)
        # A verification is so quick that two needless calls would show.
        if type(signature) is not bytes:
            signature = as_bytes(signature, "signature")
        if type(message) is not bytes or len(message) > MAX_CALL_BYTES:
            message = as_bytes(message, "message", MAX_CALL_BYTES)
        verify = self._key.verify if self._in_range(signature) else _invalid_signature
        self._dispatcher.run(counter, verify, signature, message, mechanism)


class PrivateKey(_Signer):
    """A key pair."""

    def sign_digest(self, digest: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """The same signature, of a message that the caller hashed with the mechanism's hash."""
        mechanism, counter = self._accept("sign_digest", mechanism)
        data = _as_digest(digest, mechanism)
        return self._dispatcher.run(counter, self._key.sign_digest, data, mechanism)

    def decrypt(self, ciphertext: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """The plaintext, or `DecryptionFailed`. PKCS#1 v1.5 may give unrelated bytes instead."""
        default, counter = self._accept("decrypt", mechanism)
        data = as_bytes(ciphertext, "ciphertext")
        decrypt = self._key.decrypt if self._in_range(data) else _decryption_failed
        return self._dispatcher.run(counter, decrypt, data, mechanism or default)

    def exchange(self, peer_public_key: PublicKey | PublicKeyTypes) -> bytes:
        """The raw ECDH or DH secret, to be put through a KDF. The peer may be of any engine."""
        _, counter = self._accept("exchange", None)
        peer = _as_peer(peer_public_key, self.spec)
        return self._dispatcher.run(counter, self._key.exchange, peer)

    def public_key(self) -> PublicKey:
        """The public half, which works on the same engine for as long as the pair exists."""
        self._require_usable()
        if self._key.public is None:
            raise KeyNotFound(
                f"{self!r} has no public half; store its public key or certificate beside it"
            )
        public = PublicKey(self._engine, self._key)
        public._pair, public._accepted = self, self._accepted
        return public

    def export(self, *, password: Buffer | str | None = None) -> bytes:
        """An extractable key as PKCS#8 PEM, encrypted if there is a password."""
        secret = as_password(password)
        if secret is not None and not 1 <= len(secret) <= 1023:
            raise InvalidInput("a password has 1 to 1023 bytes")
        self._require_extractable()
        key: Any = self._dispatcher.call("export a key", self._key.export)
        pem: bytes = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(secret)
            if secret
            else serialization.NoEncryption(),
        )
        return pem


class PublicKey(_Verifier):
    """The public half of a pair, or a public key on its own."""

    def verify_digest(
        self, signature: Buffer, digest: Buffer, mechanism: Mechanism | None = None
    ) -> None:
        """As `verify`, for a message that the caller hashed with the mechanism's hash."""
        mechanism, counter = self._accept("verify_digest", mechanism)
        signature, data = as_bytes(signature, "signature"), _as_digest(digest, mechanism)
        verify = self._key.verify_digest if self._in_range(signature) else _invalid_signature
        self._dispatcher.run(counter, verify, signature, data, mechanism)

    def encrypt(self, plaintext: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """One RSA block, so the plaintext must be short: a key, not a document."""
        default, counter = self._accept("encrypt", mechanism)
        mechanism = mechanism or default
        room = _rules.rsa_room(of_type(self.spec, RSA, "spec"), "encrypt", mechanism)
        data = as_bytes(plaintext, f"plaintext for {self.spec}", room)
        return self._dispatcher.run(counter, self._key.encrypt, data, mechanism)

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
        _, counter = self._accept("encrypt", mechanism)
        if type(plaintext) is not bytes or len(plaintext) > MAX_CALL_BYTES:
            plaintext = as_bytes(plaintext, "plaintext", MAX_CALL_BYTES)
        return self._dispatcher.run(
            counter, _modes.encrypt, self._key, plaintext, mechanism or _GCM
        )

    def decrypt(self, ciphertext: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """The plaintext, or `DecryptionFailed`."""
        _, counter = self._accept("decrypt", mechanism)
        data = as_bytes(ciphertext, "ciphertext", _modes.MAX_CIPHERTEXT_BYTES)
        return self._dispatcher.run(counter, _modes.decrypt, self._key, data, mechanism or _GCM)

    def encryptor(self, mechanism: Mechanism | None = None) -> Stream:
        """A stream whose outputs, joined, are what `encrypt` would give."""
        _, counter = self._accept("encryptor", mechanism)
        cipher = self._dispatcher.call("encrypt", _modes.encryptor, self._key, mechanism or _GCM)
        return Stream(self, cipher, counter)

    def decryptor(self, mechanism: Mechanism | None = None) -> Stream:
        """A stream for `decrypt`. With GCM, all plaintext comes from `finalize`, once verified."""
        _, counter = self._accept("decryptor", mechanism)
        cipher = self._dispatcher.call("decrypt", _modes.decryptor, self._key, mechanism or _GCM)
        return Stream(self, cipher, counter)

    def wrap(self, key: SecretKey) -> bytes:
        """An extractable secret key of the same engine, encrypted as RFC 3394 says."""
        _, counter = self._accept("wrap", None)
        if not isinstance(of_type(key, Key, "key"), SecretKey):
            raise Unsupported(f"only secret keys can be wrapped, not {key!r}; see export()")
        if key._engine is not self._engine:
            raise InvalidInput(f"{key!r} belongs to another engine than the key that wraps it")
        key._require_extractable()
        _require_wrappable(secret_spec(key.spec))
        return self._dispatcher.run(counter, self._key.wrap, key._key)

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
        _, counter = self._accept("unwrap", None)
        _require_wrappable(secret_spec(spec))
        data = as_bytes(blob, "blob")
        fits = len(data) == spec.bits // 8 + _WRAP_OVERHEAD_BYTES

        def unwrap(options: KeyOptions) -> ProviderKey:
            function = self._key.unwrap if fits else _decryption_failed
            return self._dispatcher.run(counter, function, data, spec, options)

        key: SecretKey = self._engine._create(unwrap, label, id, persistent, extractable)
        return key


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
    elif not is_public(peer):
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


def _raising(error: type[Exception]) -> Callable[..., Any]:
    """Stands in for the provider when data has the wrong length, to fail just as it would."""

    def fail(*_: object) -> NoReturn:
        raise error

    return fail


_invalid_signature = _raising(InvalidSignature)
_decryption_failed = _raising(DecryptionFailed)
