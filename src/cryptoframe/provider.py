"""What the author of an engine implements.

Subclass `Provider` and `ProviderKey`, and name the provider in the entry-point group
`cryptoframe.engines`. Its constructor's parameters are the engine's options. Only `Provider.check`
is required: every other method, today's and any added later, has a default.

The framework does what is the same on all engines. By the time that a method here is called:

- `check` has accepted the request, and weak requests have been refused unless allowed;
- data is `bytes`, and a digest, signature or RSA block has the right length, form and range;
- the mechanism is complete: it has its hash and, for GCM, its nonce (but see `takes_bare_gcm`);
- CBC needs no padding, and gets whole blocks only, in streams too.

Methods are called from any thread, several at once. They raise `cryptoframe`'s errors; the
framework adds the operation and the engine's name, and turns anything else into `Error`.
"""

from __future__ import annotations

import hashlib
import hmac
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes, PublicKeyTypes

from ._algorithms.aes import GCM, GCM_NONCE_BYTES
from ._algorithms.base import KeySpec, Mechanism
from ._algorithms.catalogue import Algorithm, algorithms, pyca_classes, spec_of
from ._algorithms.pyca_signatures import is_valid_signature, signing_arguments
from ._algorithms.rsa import OAEP
from ._concurrency import call_abandoned, reset_after_fork
from ._errors import InvalidSignature, Unsupported, raised_by_signal_handler
from ._formats.pbes2 import PasswordKey
from ._util.arguments import as_password
from ._util.files import atomic_write, file_errors
from ._util.text import read_bytes, read_secret, read_text

if TYPE_CHECKING:
    from ._formats.chains import CertificateIndex
    from ._formats.signed import Certificate

__all__ = [
    "Algorithm",
    "Certificate",
    "CertificateIndex",
    "KeyOptions",
    "PasswordKey",
    "Prediction",
    "Provider",
    "ProviderKey",
    "ProviderStream",
    "Request",
    "algorithms",
    "as_password",
    "atomic_write",
    "call_abandoned",
    "file_errors",
    "is_valid_signature",
    "load_key",
    "pyca_classes",
    "raised_by_signal_handler",
    "read_bytes",
    "read_secret",
    "read_text",
    "reset_after_fork",
    "signing_arguments",
    "spec_of",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> type:
        """Load the certificate classes on first use, since X.509 is slow to import."""
        if name not in ("Certificate", "CertificateIndex"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ._formats import chains

        return getattr(chains, name)


@dataclass(frozen=True, kw_only=True)
class Request:
    """A question to an engine about whether it can do something."""

    operation: str
    """One of generate, import, sign, verify, encrypt, decrypt, exchange, wrap, unwrap, encapsulate
    and decapsulate. Later releases may add more."""
    spec: KeySpec
    mechanism: Mechanism | None = None
    prehashed: bool = False
    """Whether the call is `sign_digest` or `verify_digest`."""
    streamed: bool = False
    """Whether the call is `encryptor` or `decryptor`."""
    key: ProviderKey | None = None
    """The key to be used, or None when the question is about any key of the spec."""
    options: KeyOptions | None = None
    """The options of a key that is about to be generated or imported. `supports` gives None."""
    any_nonce: bool = False
    """The caller gave GCM no nonce, so the engine may choose it."""


@dataclass(frozen=True, kw_only=True)
class KeyOptions:
    """How a key is named and kept."""

    label: str | None = None
    id: bytes = b""
    persistent: bool = False
    extractable: bool = False
    """Whether it may be exported in clear."""
    wrappable: bool = False
    """Whether it may leave wrapped. An extractable key may, whatever this says."""
    usage: frozenset[str] | None = None
    """What the key may do, as in `Key.usage`. None means all that its spec can do."""
    any_id: bool = field(default=False, compare=False)
    """The caller gave no id, so an engine that cannot keep `id` may choose another."""
    any_usage: bool = field(default=False, compare=False)
    """The caller gave no usage, so the engine may leave out of `usage` what it cannot do."""


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """What a simulated device would do under a steady load. None of it is measured."""

    device: str
    """The name of the simulated device."""
    ops: int
    """How many operations it completes in `seconds`."""
    seconds: float
    """The length of the simulation, in the device's time."""
    cpu_seconds: float
    """The CPU time of the modelled host's threads."""
    latency: dict[str, float]
    """p50, p95 and p99, in seconds."""
    queue_wait: float
    """The mean of the seconds that a call waits for a unit."""
    unit_utilisation: float
    cpu_utilisation: float
    """This and `unit_utilisation` are shares, from 0 to 1, of the modelled machine's capacity."""
    paced: bool
    """Whether the engine holds real calls to this rate."""
    extrapolated: bool = False
    """Whether no measurement of this algorithm and operation supports the model."""


def load_key(data: bytes) -> PrivateKeyTypes | PublicKeyTypes:
    """Return pyca's key from an unencrypted key file, or raise as `Engine.import_key` does."""
    from ._formats import keys  # slow to import

    return keys.load(data, None)


class ProviderStream(Protocol):
    """A running cipher. Any `close()` that it has is called at its end, perhaps by a finaliser."""

    def update(self, data: bytes, /) -> bytes:
        """Process the data, and return the output that is ready."""

    def finalize(self) -> bytes:
        """Return the rest of the output."""


class ProviderKey:
    """A key pair, a public key on its own, or a secret key.

    A method that is not overridden raises `Unsupported`, unless it describes another default.
    Mechanisms are typed `Any`, because `Provider.check` has already settled which ones can arrive.

    Args:
        spec: The key's algorithm and size.
        options: The key's names and protection.
        public: The public half as pyca's object, or None if there is none.
        public_only: Whether there is no private half.
    """

    verify_hint: str | None = None
    """Advice that is added to this key's `InvalidSignature`, such as that older versions exist."""
    opaque: bool = False
    """Whether this is an AES key whose default mechanism is `Opaque`."""
    takes_bare_gcm: bool = False
    """Whether `encrypt` and `decrypt` take a `GCM` without a nonce, and handle the leading nonce
    themselves. That only makes small calls faster."""
    has_older_versions: bool = False
    """Whether `decrypt` also tries older keys, and so takes RSA blocks above this key's modulus."""
    sign_batch_size: int = 0
    """If set, this replaces `Provider.batch_size` for signing, unless a `call_timeout` applies."""
    other_names: tuple[str | bytes, ...] = ()
    """Further labels (str) and ids (bytes) by which `find_key` finds this key, such as an ARN."""

    def __init__(
        self,
        spec: KeySpec,
        options: KeyOptions,
        public: PublicKeyTypes | None = None,
        *,
        public_only: bool = False,
    ) -> None:
        self.spec = spec
        self.options = options
        self.public = public
        self.public_only = public_only

    def is_same_as(self, other: ProviderKey) -> bool:
        """Return whether two searches found one key. By default, compare names and public keys."""
        if self is other or not (self.options.persistent and self.public):
            return self is other
        return (self.options, self.public) == (other.options, other.public)

    def sign(self, message: bytes, mechanism: Any) -> bytes:
        """Return a signature or MAC. By default, hash on the host and call `sign_digest`."""
        return self.sign_digest(hashlib.new(mechanism.hash, message).digest(), mechanism)

    def sign_digest(self, digest: bytes, mechanism: Any) -> bytes:
        """Return the signature of a digest. DSA and ECDSA signatures are in DER."""
        raise Unsupported("this key does not sign")

    def sign_batch(self, messages: list[bytes], mechanism: Any) -> list[bytes]:
        """Return the signatures, in order, of at most `Provider.batch_size` messages.

        If that size is 1 and this is overridden, it gets lists that take about 10 ms to sign.
        """
        return [self.sign(message, mechanism) for message in messages]

    def verify(self, signature: bytes, message: bytes, mechanism: Any) -> None:
        """Return, or raise `InvalidSignature`. By default, call `verify_digest` or compare MACs."""
        if self.public is not None:
            self.verify_digest(signature, hashlib.new(mechanism.hash, message).digest(), mechanism)
        elif not hmac.compare_digest(signature, self.sign(message, mechanism)):
            raise InvalidSignature

    def verify_batch(self, pairs: list[tuple[bytes, bytes]], mechanism: Any) -> list[bool]:
        """Return whether each `(signature, message)` is valid. It needs a `batch_size` over 1."""
        valid = [True] * len(pairs)
        for index, (signature, message) in enumerate(pairs):
            try:
                self.verify(signature, message, mechanism)
            except InvalidSignature:
                valid[index] = False
        return valid

    def verify_digest(self, signature: bytes, digest: bytes, mechanism: Any) -> None:
        """Return if the signature of the digest is valid, or raise `InvalidSignature`."""
        raise Unsupported("this key does not verify")

    def encrypt(self, plaintext: bytes, mechanism: Any) -> bytes:
        """Return the ciphertext. With GCM, the tag follows it."""
        raise Unsupported("this key does not encrypt")

    def encrypt_with_new_nonce(self, plaintext: bytes, aad: bytes) -> bytes:
        """Return a fresh 12-byte GCM nonce, the ciphertext and the tag.

        A device that insists on choosing the nonce overrides this.
        """
        nonce = os.urandom(GCM_NONCE_BYTES)
        return nonce + self.encrypt(plaintext, GCM(nonce=nonce, aad=aad))

    def decrypt(self, ciphertext: bytes, mechanism: Any) -> bytes:
        """Return the plaintext, or raise `DecryptionFailed`."""
        raise Unsupported("this key does not decrypt")

    def encryptor(self, mechanism: Any) -> ProviderStream:
        """Return a cipher that encrypts. With GCM, the output of `finalize` ends with the tag."""
        raise Unsupported("this key does not stream")

    def decryptor(self, mechanism: Any) -> ProviderStream:
        """Return a cipher that decrypts. For GCM, the framework calls `decrypt` instead."""
        raise Unsupported("this key does not stream")

    def exchange(self, peer: PublicKeyTypes) -> bytes:
        """Return the shared secret, which is as long as the curve's field or the group's prime."""
        raise Unsupported("this key does not agree on secrets")

    def wrap(self, key: ProviderKey) -> bytes:
        """Wrap a wrappable secret key of the same provider, as RFC 3394 says."""
        raise Unsupported("this key does not wrap")

    def unwrap(self, blob: bytes, spec: KeySpec, options: KeyOptions) -> ProviderKey:
        """Return the secret key in a blob from `wrap`, or raise `DecryptionFailed`."""
        raise Unsupported("this key does not unwrap")

    def wrap_padded(self, key: ProviderKey) -> bytes:
        """Wrap a wrappable secret key of the same provider, as RFC 5649 says."""
        raise Unsupported("this engine does not wrap secret keys with KWP")

    def unwrap_padded(self, blob: bytes, spec: KeySpec, options: KeyOptions) -> ProviderKey:
        """Unwrap a secret key. One of another size than the spec's is `DecryptionFailed`."""
        raise Unsupported("this engine does not unwrap secret keys with KWP")

    def wrap_private(self, key: ProviderKey) -> bytes:
        """Wrap the PKCS#8 form of a wrappable private key of the same provider (RFC 5649)."""
        raise Unsupported("this engine does not wrap private keys")

    def unwrap_private(
        self, blob: bytes, spec: KeySpec, options: KeyOptions, public: PublicKeyTypes | None
    ) -> ProviderKey:
        """Unwrap a private key, and keep `public`, if it is given, as its public half.

        A blob that holds no key of the spec is `DecryptionFailed`, and leaves nothing behind. The
        framework then checks that the halves match, and destroys the key if they do not.
        """
        raise Unsupported("this engine does not unwrap private keys")

    def wrap_oaep(self, key: ProviderKey, mechanism: OAEP) -> bytes:
        """Encrypt a wrappable secret key of the same provider under this RSA public key."""
        raise Unsupported("this engine does not wrap with RSA")

    def unwrap_oaep(
        self, blob: bytes, spec: KeySpec, options: KeyOptions, mechanism: OAEP
    ) -> ProviderKey:
        """Unwrap a secret key. One of another size than the spec's is `DecryptionFailed`."""
        raise Unsupported("this engine does not unwrap with RSA")

    def encapsulate(self) -> tuple[bytes, bytes]:
        """Return a new shared secret, and the ciphertext that carries it."""
        raise Unsupported("this key does not encapsulate")

    def decapsulate(self, ciphertext: bytes) -> bytes:
        """Return the shared secret that the ciphertext carries."""
        raise Unsupported("this key does not decapsulate")

    def pkcs11_uri(self) -> str | None:
        """Return the key's RFC 7512 URI, without a PIN or a module, if it is on a token."""
        return None

    def set_label(self, label: str) -> None:
        """Rename both halves and the certificate, and update `options`, or raise `KeyExists`."""
        if self.options.persistent:
            raise Unsupported("this engine does not rename stored keys")

    def certificate_chain(self) -> list[bytes]:
        """Return a persistent key's certificates in DER, the leaf first."""
        return []

    def set_certificate_chain(self, chain: list[bytes]) -> None:
        """Replace a persistent key's certificates. `destroy` removes them with the key."""
        raise Unsupported("this engine does not store certificates")

    def export(self) -> PrivateKeyTypes | bytes:
        """Return pyca's private key or a secret key's value. Only extractable keys are asked."""
        raise Unsupported("this key cannot be exported")

    def host_copy(self) -> PrivateKeyTypes | bytes:
        """Return what `export` does, so that a metaslot can load the key into another member.

        This is called only if no member holds keys. A key that is in this process's memory anyway
        may allow it without being extractable.
        """
        if not self.options.extractable:
            raise Unsupported("the key is not extractable")
        return self.export()

    def destroy(self) -> None:
        """Remove the key for good. A key that is only in memory needs nothing done."""
        if self.options.persistent:
            raise Unsupported("this engine does not delete stored keys")


class Provider(ABC):
    """One opened engine. A method with no other default raises `Unsupported` unless overridden."""

    name: str = ""
    """A name that tells two devices apart and holds no secret. It defaults to the engine's name."""
    holds_keys: bool = False
    """Whether keys live outside the process, as on a token."""
    stores_keys: bool = False
    """Whether new keys can be persistent. If so, a label or id already taken is `KeyExists`."""
    cooperative: bool = False
    """Whether the engine waits only in Python's sockets, so that under gevent its calls can stay in
    greenlets. It is read from the class, before the engine is opened."""
    uses_pyca: bool = False
    """Whether pyca itself signs and verifies, so that the framework need not check it with pyca."""
    public_on_host: bool = False
    """Whether public-key operations run on the host, so that `stats` credits them to `software`."""
    billed: bool = False
    """Whether keys and requests cost money, so that the benchmark must make no keys."""
    left_out: Mapping[str, str] = {}
    """The names of the keys that the last listing could not read, each with the reason."""
    path_options: tuple[str, ...] = ()
    """The options that name files. In a configuration file they are relative to its folder."""
    concurrency: int = 0
    """How many calls must be in flight to fill the engine. 0 means one for each host CPU."""
    batch_size: int = 1
    """The most messages for one `sign_batch` or `verify_batch`. If over 1, bulk calls use them."""

    @classmethod
    def why_unavailable(cls) -> str | None:
        """Return what this machine lacks for the engine to be opened, or None."""
        return None

    @staticmethod
    def metered(request: Request) -> AbstractContextManager[None]:
        """Return a context for a use of a key that no caller asked for, as in pairing halves.

        The framework replaces this with a function that raises `Unsupported` if the allow and deny
        lists forbid the request, and otherwise counts it in `stats`.
        """
        return nullcontext()

    @abstractmethod
    def check(self, request: Request) -> None:
        """Return if the engine can do this, or raise `Unsupported` with the reason.

        Refuse every spec, mechanism, operation and key option that the engine does not know, since
        later releases add more. An acceptance is remembered for the key. It holds for any IV or
        AAD, any nonce of the same length and, if the request had an OAEP label, any other label.
        """

    def generate_key(self, spec: KeySpec, options: KeyOptions) -> ProviderKey:
        """Return a new key. If it is persistent, store its `usage` and protection with it."""
        raise Unsupported("this engine does not generate keys")

    def import_key(self, key: PrivateKeyTypes | PublicKeyTypes, options: KeyOptions) -> ProviderKey:
        """Return the engine's key for pyca's private or public key."""
        raise Unsupported("this engine does not import keys")

    def import_secret(self, spec: KeySpec, raw: bytes, options: KeyOptions) -> ProviderKey:
        """Return the engine's key for the value of an AES or HMAC key."""
        raise Unsupported("this engine does not import keys")

    def wrapping_key(self) -> RSAPublicKey | None:
        """Return the public key to wrap keys under, if this is a service that imports that way."""
        return None

    def import_wrapped(
        self, spec: KeySpec, blob: bytes, oaep: OAEP, options: KeyOptions
    ) -> ProviderKey:
        """Import a key from a blob of two parts, as in PKCS#11's CKM_RSA_AES_KEY_WRAP.

        The first is an AES-256 key, encrypted under `wrapping_key`. The second is the secret key's
        value or the private key's PKCS#8, wrapped under that AES key as RFC 5649 says.
        """
        raise Unsupported("this engine does not import wrapped keys")

    def find_keys(self, label: str | None, id: bytes | None) -> Iterable[ProviderKey]:
        """Return the persistent keys. The framework keeps track of the others.

        The arguments may be used to narrow the search, and None matches every key. The framework
        filters the result again. An engine that cannot tell must raise `EngineUnavailable`. It may
        raise `KeyNotFound` to say why the key with this label or id can no longer be used.
        """
        return ()

    def keys_named_in_spec(self) -> Iterable[ProviderKey] | None:
        """Return what `find_key()` with no argument finds, or None if the spec names no key."""
        return None

    def stored_certificates(self) -> Iterable[bytes]:
        """Return the X.509 certificates that are kept beside the keys, in DER."""
        return ()

    def storing_many(self) -> AbstractContextManager[None]:
        """Return a context in which many keys are stored in turn, so that they can share work."""
        return nullcontext()

    def ping(self) -> None:
        """Make one cheap request of the device. By default, search for a key that is not there."""
        list(self.find_keys("cryptoframe-ping", None))

    def device_info(self) -> Mapping[str, str]:
        """Return what is known of "maker", "model", "firmware" and "module", with no secret."""
        return {}

    def digest(self, data: bytes, hash: str) -> bytes:
        """Return the digest of the data under a hash such as "sha256", computed by the device."""
        raise Unsupported("this engine does not compute digests; the software engine does")

    def random(self, size: int) -> bytes:
        """Return `size` bytes from the device's random generator."""
        raise Unsupported("this engine has no random generator; the software engine does")

    def predict(self, request: Request, size: int, threads: int) -> Prediction | None:
        """Return what a simulated device would do for `threads` callers of `size` bytes each."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release everything. This is called once, perhaps while other threads are in calls."""
