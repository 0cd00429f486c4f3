"""What serving a family of keys takes: an operation for each of its mechanisms."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, ClassVar

import cryptoframe as cf
from cryptoframe.tools import DIGEST_BYTES
from cryptoframe_engines._common.encodings import byte_length
from pkcs11 import Attribute, Mechanism

from .._protocol.codes import CKR, CallError

HASHES: dict[int, str] = {
    Mechanism["SHA_1" if hash == "sha1" else hash.upper()]: hash for hash in DIGEST_BYTES
}


class Operation:
    """One use of a key, from its Init to the engine's answer. `data` is None in a Final call."""

    kind: ClassVar[Callable[..., cf.Mechanism]]
    uses: ClassVar[tuple[str, ...]] = ("sign", "verify")

    def __init__(
        self, key: Any, hash: str | None, mechanism: Any, names: Mapping[str, str]
    ) -> None:
        """`hash` is what the token hashes its input with. `names` are for the audit log."""
        self.key, self.hash, self.mechanism, self.names = key, hash, mechanism, names
        self._hasher: Any = None

    @classmethod
    def parse(cls, hash: str | None, parameters: bytes) -> cf.Mechanism | None:
        """Return the library's mechanism, or None if its hash depends on the data."""
        if parameters:
            raise CallError(CKR.MECHANISM_PARAM_INVALID)
        return cls.kind(hash) if hash else None

    @classmethod
    def examples(cls, hash: str | None) -> list[cf.Mechanism]:
        return [cls.kind(each) for each in ([hash] if hash else DIGEST_BYTES)]

    @classmethod
    def takes_digests(cls, hash: str | None) -> bool:
        return hash is None and "sign" in cls.uses

    @classmethod
    def method(cls, use: str, hash: str | None) -> str:
        """Return the name of the key's method that does the work."""
        return f"{use}_digest" if cls.takes_digests(hash) else use

    @property
    def output_bytes(self) -> int:
        """The size of a signature, which is also a bound on that of a plaintext."""
        return byte_length(self.key.spec.bits)

    def update(self, data: bytes) -> None:
        if self.hash is None:
            raise CallError(CKR.FUNCTION_NOT_SUPPORTED)
        self._hasher = self._hasher or hashlib.new(self.hash)
        self._hasher.update(data)

    def sign(self, data: bytes | None) -> bytes:
        if self._is_message(data):
            return bytes(self.key.sign(data, self.mechanism))
        return bytes(self.key.sign_digest(*self._digest(data)))

    def verify(self, data: bytes | None, signature: bytes) -> None:
        if self._is_message(data):
            self.key.verify(signature, data, self.mechanism)
        else:
            self.key.verify_digest(signature, *self._digest(data))

    def decrypt(self, ciphertext: bytes) -> bytes:
        if len(ciphertext) != self.output_bytes:
            raise CallError(CKR.ENCRYPTED_DATA_LEN_RANGE)
        return bytes(self.key.decrypt(ciphertext, self.mechanism))

    def _is_message(self, data: bytes | None) -> bool:
        self._check_ending(data)
        return data is not None and not self.takes_digests(self.hash)

    def _check_ending(self, data: bytes | None) -> None:
        if data is not None and self._hasher:
            raise CallError(CKR.OPERATION_ACTIVE)  # what began in parts must end with Final

    def _digest(self, data: bytes | None) -> tuple[bytes, cf.Mechanism]:
        if data is not None:
            return self._raw(data)
        self.update(b"")
        return self._hasher.digest(), self.mechanism

    def _raw(self, data: bytes) -> tuple[bytes, cf.Mechanism]:
        """Return the digest and mechanism that the input of an unhashed mechanism stands for."""
        raise NotImplementedError


class Digest(Operation):
    """A digest, which Java needs for PSS. It holds no secret, so the server computes it."""

    @property
    def output_bytes(self) -> int:
        return DIGEST_BYTES[self.hash or ""]

    def digest(self, data: bytes | None) -> bytes:
        self._check_ending(data)
        self.update(data or b"")
        return bytes(self._hasher.digest())


@dataclass(frozen=True, kw_only=True)
class ServedFamily:
    spec: type[cf.KeySpec]
    mechanisms: Mapping[int, tuple[type[Operation], str | None]]
    """For each CKM_ number, the operation and the hash that the token applies."""
    secrets: tuple[int, ...] = (Attribute.VALUE,)
    """The attributes of a private key that clients may never read."""
    bits: Callable[[cf.KeySpec], int] = attrgetter("bits")
    mechanism_flags: int = 0
