"""A signature, verification or decryption, from its Init to the engine's answer."""

from __future__ import annotations

import hashlib
from typing import Any

import cryptoframe as cf
from cryptoframe_engines._common.encodings import (
    byte_length,
    digest_info,
    signature_to_der,
    signature_to_raw,
)

from ._codes import CKR, Refusal
from ._mechanisms import DIGEST_BYTES, Scheme

_BY_DIGEST_INFO = {digest_info(hash, b""): cf.PKCS1v15(hash) for hash in DIGEST_BYTES}
_BY_DIGEST_BYTES = {size: cf.ECDSA(hash) for hash, size in DIGEST_BYTES.items()}


class Operation:
    """`data` is None in a Final call, where it is all that `update` was given."""

    def __init__(self, key: Any, scheme: Scheme, mechanism: Any) -> None:
        self._key, self._scheme, self._mechanism = key, scheme, mechanism
        self._hasher: Any = None
        self._key_bytes = byte_length(key.spec.bits)
        self.output_bytes = self._key_bytes * (2 if scheme.key is cf.EC else 1)
        """A signature's size, and a bound on a plaintext's."""

    @property
    def takes_parts(self) -> bool:
        return self._scheme.hash is not None

    def update(self, data: bytes) -> None:
        if self._scheme.hash is None:
            raise Refusal(CKR.FUNCTION_NOT_SUPPORTED)
        self._hasher = self._hasher or hashlib.new(self._scheme.hash)
        self._hasher.update(data)

    def sign(self, data: bytes | None) -> bytes:
        if self._is_message(data):
            signature = self._key.sign(data, self._mechanism)
        else:
            signature = self._key.sign_digest(*self._digest(data))
        if self._scheme.key is cf.EC:
            return signature_to_raw(signature, self._key_bytes)
        return bytes(signature)

    def verify(self, data: bytes | None, signature: bytes) -> None:
        if len(signature) != self.output_bytes:
            raise Refusal(CKR.SIGNATURE_LEN_RANGE)
        if self._scheme.key is cf.EC:
            signature = signature_to_der(signature)
        if self._is_message(data):
            self._key.verify(signature, data, self._mechanism)
        else:
            self._key.verify_digest(signature, *self._digest(data))

    def decrypt(self, ciphertext: bytes) -> bytes:
        if len(ciphertext) != self._key_bytes:
            raise Refusal(CKR.ENCRYPTED_DATA_LEN_RANGE)
        plaintext: bytes = self._key.decrypt(ciphertext, self._mechanism)
        return plaintext

    def _is_message(self, data: bytes | None) -> bool:
        if data is not None and self._hasher:
            raise Refusal(CKR.OPERATION_ACTIVE)  # what began in parts must end with Final
        return data is not None and self._scheme.hash is not None

    def _digest(self, data: bytes | None) -> tuple[bytes, Any]:
        if data is None:
            self.update(b"")
            return self._hasher.digest(), self._mechanism
        if self._scheme.kind is cf.ECDSA:
            return self._ecdsa_digest(data)
        if self._scheme.kind is cf.PKCS1v15:
            return _unwrapped(data)
        if len(data) != DIGEST_BYTES[self._mechanism.hash]:
            raise Refusal(CKR.DATA_LEN_RANGE, "CKM_RSA_PKCS_PSS takes a digest, not a message")
        return data, self._mechanism

    def _ecdsa_digest(self, data: bytes) -> tuple[bytes, cf.ECDSA]:
        """CKM_ECDSA signs any input's leading bytes as a number, and an engine wants a digest."""
        if len(data) not in _BY_DIGEST_BYTES:
            size = min(self._key_bytes, DIGEST_BYTES["sha512"])
            data = data[: self._key_bytes].rjust(size, b"\0")
            if len(data) != size:
                raise Refusal(CKR.DATA_LEN_RANGE, "CKM_ECDSA on P-521 takes at most 64 bytes")
        return data, _BY_DIGEST_BYTES[len(data)]


def _unwrapped(data: bytes) -> tuple[bytes, cf.PKCS1v15]:
    for prefix, mechanism in _BY_DIGEST_INFO.items():
        if data.startswith(prefix) and len(data) == len(prefix) + DIGEST_BYTES[mechanism.hash]:
            return data[len(prefix) :], mechanism
    raise Refusal(
        CKR.DATA_INVALID,
        "CKM_RSA_PKCS takes the DigestInfo of a SHA-1 or SHA-2 digest; engines sign nothing raw",
    )
