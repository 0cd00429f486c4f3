"""How a kind of signature is asked of a token."""

import hashlib
from collections.abc import Container
from dataclasses import dataclass, replace

import cryptoframe as cf
from pkcs11 import Mechanism

from ..._common.encodings import signature_to_der, signature_to_raw
from ..cryptoki import CkMechanism

DIGESTS = {
    "sha1": Mechanism.SHA_1,
    "sha224": Mechanism.SHA224,
    "sha256": Mechanism.SHA256,
    "sha384": Mechanism.SHA384,
    "sha512": Mechanism.SHA512,
}


@dataclass(frozen=True)
class SignatureScheme:
    """The token's mechanisms for one kind of signature, over a message and over a digest.

    Signing a digest is preferred, because the host hashes faster and a card takes little data.
    """

    size: int
    """The length of the token's signatures. Some tokens insist on a buffer of exactly this size."""
    of_message: CkMechanism | None
    of_digest: CkMechanism | None = None
    hash: str = ""
    digest_prefix: bytes = b""
    is_r_and_s: bool = False
    is_rsa: bool = False

    @staticmethod
    def r_and_s(raw: Mechanism, hash: str, order_bytes: int) -> "SignatureScheme":
        hashing = CkMechanism(Mechanism[f"{raw.name}_{hash.upper()}"])
        return SignatureScheme(2 * order_bytes, hashing, CkMechanism(raw), hash, is_r_and_s=True)

    def restricted_to(self, offered: Container[int]) -> "SignatureScheme":
        of_message, of_digest = (
            each if each is not None and each.type in offered else None
            for each in (self.of_message, self.of_digest)
        )
        return replace(self, of_message=of_message, of_digest=of_digest)

    def input(self, data: bytes, prehashed: bool) -> tuple[CkMechanism, bytes]:
        if self.of_digest is not None:
            digest = data if prehashed else getattr(hashlib, self.hash)(data).digest()
            if self.is_r_and_s:  # the standards cut a long digest short; not every token does
                return self.of_digest, digest[: self.size // 2]
            return self.of_digest, self.digest_prefix + digest
        if prehashed or self.of_message is None:
            raise cf.Unsupported("the token has no mechanism for this")
        return self.of_message, data

    def from_token(self, signature: bytes) -> bytes:
        size = len(signature)
        if self.is_r_and_s and 0 < size <= self.size and size % 2 == 0:
            return signature_to_der(signature)
        if size == self.size or (self.is_rsa and self.size - 8 < size < self.size):
            return signature.rjust(self.size, b"\0")
        raise cf.Error(f"the token's signature has {size} bytes, not {self.size}")

    def to_token(self, signature: bytes) -> bytes:
        if self.is_r_and_s:
            return signature_to_raw(signature, self.size // 2)
        if len(signature) != self.size:
            raise cf.InvalidSignature
        return signature
