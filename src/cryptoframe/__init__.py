"""One interface for keys, wherever they live: in memory, on a PKCS#11 token, on an accelerator.

`open` gives an `Engine`. An engine makes, imports and finds keys, each of some *spec* (`RSA(2048)`,
`AES(256)`). Keys sign, verify, encrypt and decrypt under a *mechanism* (`PSS("sha256")`, `GCM()`),
and choose a safe one when none is named:

    with cryptoframe.open("software") as engine:
        key = engine.generate_key(cryptoframe.EC("P-256"))
        key.public_key().verify(key.sign(b"message"), b"message")

An engine that cannot do exactly what was asked raises `Unsupported`; it never does something else.
To write an engine, see `cryptoframe.provider` and `cryptoframe.testing`.
"""

from ._engine import Engine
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
    Unsupported,
)
from ._keys import Key, PrivateKey, PublicKey, SecretKey
from ._mechanisms import CBC, CTR, DSS, ECDSA, GCM, HMAC, OAEP, PSS, EdDSA, Mechanism, PKCS1v15
from ._registry import Availability, available, open, register
from ._specs import AES, DH, DSA, EC, RSA, Ed25519, HMACKey, KeySpec
from ._streams import Stream

__all__ = [
    "AES",
    "CBC",
    "CTR",
    "DH",
    "DSA",
    "DSS",
    "EC",
    "ECDSA",
    "GCM",
    "HMAC",
    "OAEP",
    "PSS",
    "RSA",
    "AmbiguousKey",
    "AuthenticationFailed",
    "Availability",
    "Closed",
    "DecryptionFailed",
    "Ed25519",
    "EdDSA",
    "Engine",
    "EngineUnavailable",
    "Error",
    "HMACKey",
    "InvalidInput",
    "InvalidSignature",
    "Key",
    "KeyExists",
    "KeyNotFound",
    "KeySpec",
    "Mechanism",
    "PKCS1v15",
    "PermissionDenied",
    "PrivateKey",
    "PublicKey",
    "SecretKey",
    "Stream",
    "Unsupported",
    "available",
    "open",
    "register",
]
