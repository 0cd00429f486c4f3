"""One interface for keys, wherever they live: in memory, on a PKCS#11 token, on an accelerator.

`open` gives an `Engine`. An engine makes, imports and finds keys, each of some *spec* (`RSA(2048)`,
`AES(256)`). Keys sign, verify, encrypt and decrypt under a *mechanism* (`PSS("sha256")`, `GCM()`),
and choose a safe one when none is named:

    with cryptoframe.open("software") as engine:
        key = engine.generate_key(cryptoframe.EC("P-256"))
        key.public_key().verify(key.sign(b"message"), b"message")

An engine that cannot do exactly what was asked raises `Unsupported`; it never does something else.
A `Metaslot` is an engine that then fails over to another, and says so.
To write an engine, see `cryptoframe.provider` and `cryptoframe.testing`.
"""

from ._algorithms.aes import AES, CBC, CMAC, CTR, GCM, KWP, Opaque
from ._algorithms.base import KeySpec, Mechanism
from ._algorithms.dh import DH
from ._algorithms.dsa import DSA, DSS
from ._algorithms.ec import EC, ECDSA
from ._algorithms.edwards import Ed448, Ed25519, EdDSA
from ._algorithms.hmac import HMAC, HMACKey
from ._algorithms.mldsa import MLDSA, PureMLDSA
from ._algorithms.mlkem import MLKEM
from ._algorithms.rsa import OAEP, PSS, RSA, PKCS1v15
from ._algorithms.x25519 import X25519
from ._config.registry import Availability, available, register
from ._core.backends.routes import Explanation
from ._core.backends.streams import Stream
from ._core.calls.events import Event
from ._core.engine import Engine
from ._core.keys import Key, PrivateKey, PublicKey, SecretKey
from ._errors import (
    AmbiguousKey,
    AuthenticationFailed,
    Closed,
    DecryptionFailed,
    EngineUnavailable,
    Error,
    InvalidInput,
    InvalidSignature,
    KeyExists,
    KeyNotFound,
    PermissionDenied,
    Timeout,
    Unsupported,
)
from ._integrations.file_encryption import decrypt_file, encrypt_file
from ._integrations.tls import load_cert_chain
from ._key_ring.ring import KeyRing
from ._opening import Metaslot, open
from .provider import Prediction

__all__ = [
    "AES",
    "CBC",
    "CMAC",
    "CTR",
    "DH",
    "DSA",
    "DSS",
    "EC",
    "ECDSA",
    "GCM",
    "HMAC",
    "KWP",
    "MLDSA",
    "MLKEM",
    "OAEP",
    "PSS",
    "RSA",
    "X25519",
    "AmbiguousKey",
    "AuthenticationFailed",
    "Availability",
    "Closed",
    "DecryptionFailed",
    "Ed448",
    "Ed25519",
    "EdDSA",
    "Engine",
    "EngineUnavailable",
    "Error",
    "Event",
    "Explanation",
    "HMACKey",
    "InvalidInput",
    "InvalidSignature",
    "Key",
    "KeyExists",
    "KeyNotFound",
    "KeyRing",
    "KeySpec",
    "Mechanism",
    "Metaslot",
    "Opaque",
    "PKCS1v15",
    "PermissionDenied",
    "Prediction",
    "PrivateKey",
    "PublicKey",
    "PureMLDSA",
    "SecretKey",
    "Stream",
    "Timeout",
    "Unsupported",
    "available",
    "decrypt_file",
    "encrypt_file",
    "load_cert_chain",
    "open",
    "register",
]
