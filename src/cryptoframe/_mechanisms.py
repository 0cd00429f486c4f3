"""Mechanisms: how a key is used."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ._errors import InvalidInput
from ._util.arguments import MAX_CALL_BYTES, as_bytes, of_type, one_of

if TYPE_CHECKING:
    from typing_extensions import Buffer

DIGEST_BYTES = {"sha1": 20, "sha224": 28, "sha256": 32, "sha384": 48, "sha512": 64}
HASHES = tuple(DIGEST_BYTES)
BLOCK_BYTES = 16
GCM_NONCE_BYTES = 12
GCM_TAG_BYTES = 16

_set = object.__setattr__  # how a frozen value sets its own fields


@dataclass(frozen=True)
class Mechanism:
    """The base of all mechanisms: frozen, hashable values."""

    _shape: str = field(init=False, repr=False, compare=False)
    """What decides whether an engine supports this, less IVs and the like: a key for caches."""

    def __init_subclass__(cls) -> None:
        if cls.__module__ != __name__:
            raise TypeError("mechanisms cannot be subclassed: engines go by the exact type")


@dataclass(frozen=True, init=False)
class _Hashed(Mechanism):
    hash: str

    def __init__(self, hash: str | None = None) -> None:
        _set(self, "hash", "sha256" if hash is None else one_of(hash, HASHES, "hash"))
        _set(self, "_shape", f"{type(self).__name__} {self.hash}")


class PKCS1v15(_Hashed):
    """RSA signatures or, under `allow_weak`, encryption, which has no use for the hash."""


@dataclass(frozen=True, init=False)
class PSS(_Hashed):
    """RSA signatures, with MGF1 over the same hash. The salt defaults to the digest's length."""

    salt_length: int

    def __init__(self, hash: str | None = None, salt_length: int | None = None) -> None:
        super().__init__(hash)
        if salt_length is None:
            salt_length = DIGEST_BYTES[self.hash]
        if of_type(salt_length, int, "salt_length") < 0:
            raise InvalidInput(f"salt_length cannot be negative, got {salt_length}")
        _set(self, "salt_length", salt_length)
        _set(self, "_shape", f"{self._shape} {salt_length}")


@dataclass(frozen=True, init=False)
class OAEP(_Hashed):
    """RSA encryption, with MGF1 over the same hash."""

    label: bytes

    def __init__(self, hash: str | None = None, label: Buffer = b"") -> None:
        super().__init__(hash)
        _set(self, "label", as_bytes(label, "label", MAX_CALL_BYTES))
        _set(self, "_shape", f"{self._shape} {bool(self.label)}")


@dataclass(frozen=True)
class ECDSA(Mechanism):
    """DER-encoded signatures. With no hash, the one that matches the key's curve."""

    hash: str | None = None

    def __post_init__(self) -> None:
        if self.hash is not None:
            one_of(self.hash, HASHES, "hash")
        _set(self, "_shape", f"ECDSA {self.hash}")


class DSS(_Hashed):
    """DER-encoded DSA signatures."""


@dataclass(frozen=True)
class EdDSA(Mechanism):
    """Pure Ed25519 (RFC 8032), which signs whole messages only."""

    def __post_init__(self) -> None:
        _set(self, "_shape", "EdDSA")


class HMAC(_Hashed):
    """A MAC as long as the digest."""


@dataclass(frozen=True, init=False)
class CBC(Mechanism):
    """AES-CBC, with PKCS#7 padding unless turned off. It does not detect tampering."""

    iv: bytes
    padding: bool

    def __init__(self, iv: Buffer, padding: bool = True) -> None:
        # One is made for every message, so the usual case takes the short way.
        if type(iv) is not bytes or len(iv) != BLOCK_BYTES or type(padding) is not bool:
            iv, padding = _as_block(iv, "iv"), of_type(padding, bool, "padding")
        self.__dict__.update(iv=iv, padding=padding, _shape="CBC")


@dataclass(frozen=True, init=False)
class CTR(Mechanism):
    """AES-CTR. All 128 bits count up, and wrap. It does not detect tampering."""

    counter_block: bytes

    def __init__(self, counter_block: Buffer) -> None:
        _set(self, "counter_block", _as_block(counter_block, "counter_block"))
        _set(self, "_shape", "CTR")


@dataclass(frozen=True, init=False)
class GCM(Mechanism):
    """AES-GCM with a 16-byte tag. With no nonce, one is drawn and leads the ciphertext."""

    nonce: bytes | None
    aad: bytes

    def __init__(self, *, nonce: Buffer | None = None, aad: Buffer = b"") -> None:
        given = None if nonce is None else as_bytes(nonce, "nonce")
        if given is not None and not 8 <= len(given) <= 128:
            raise InvalidInput(f"a GCM nonce has 8 to 128 bytes (12 is usual), not {len(given)}")
        _set(self, "nonce", given)
        _set(self, "aad", as_bytes(aad, "aad", MAX_CALL_BYTES))
        _set(self, "_shape", f"GCM {len(given) if given else GCM_NONCE_BYTES}")


def _as_block(value: Buffer, name: str) -> bytes:
    block = as_bytes(value, name)
    if len(block) != BLOCK_BYTES:
        raise InvalidInput(f"{name} must have {BLOCK_BYTES} bytes, not {len(block)}")
    return block
