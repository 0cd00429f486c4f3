"""The library's mechanisms as PKCS#11 names them."""

from __future__ import annotations

import hashlib
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import cryptoframe as cf
from pkcs11 import MGF, Mechanism

from .._common.encodings import digest_info
from ._binding import Parameters

DIGESTS = {
    "sha1": Mechanism.SHA_1,
    "sha224": Mechanism.SHA224,
    "sha256": Mechanism.SHA256,
    "sha384": Mechanism.SHA384,
    "sha512": Mechanism.SHA512,
}
HMACS = {hash: Mechanism[f"{digest.name}_HMAC"] for hash, digest in DIGESTS.items()}
GENERATORS: dict[type[cf.KeySpec], Mechanism] = {
    cf.RSA: Mechanism.RSA_PKCS_KEY_PAIR_GEN,
    cf.DSA: Mechanism.DSA_KEY_PAIR_GEN,
    cf.EC: Mechanism.EC_KEY_PAIR_GEN,
    cf.Ed25519: Mechanism.EC_EDWARDS_KEY_PAIR_GEN,
    cf.DH: Mechanism.DH_PKCS_KEY_PAIR_GEN,
    cf.AES: Mechanism.AES_KEY_GEN,
    cf.HMACKey: Mechanism.GENERIC_SECRET_KEY_GEN,
}
EXCHANGES: dict[type[cf.KeySpec], Mechanism] = {
    cf.EC: Mechanism.ECDH1_DERIVE,
    cf.DH: Mechanism.DH_PKCS_DERIVE,
}
# For each signature scheme, the mechanism that takes a digest and the names of those that hash.
_SCHEMES: dict[type[cf.Mechanism], tuple[Mechanism, str]] = {
    cf.PKCS1v15: (Mechanism.RSA_PKCS, "{}_RSA_PKCS"),
    cf.PSS: (Mechanism.RSA_PKCS_PSS, "{}_RSA_PKCS_PSS"),
    cf.ECDSA: (Mechanism.ECDSA, "ECDSA_{}"),
    cf.DSS: (Mechanism.DSA, "DSA_{}"),
}
# A longer message is hashed on the host: tokens limit a call's size, and their links are slow.
_LONGEST_MESSAGE_BYTES = 16 * 1024


@dataclass(frozen=True)
class Signing:
    """How one token makes or checks one kind of signature."""

    mechanism: Any
    of_message: Mechanism | None
    of_digest: Mechanism | None
    parameters: bytes | None
    order_bytes: int

    @staticmethod
    def on(offered: Container[Mechanism], mechanism: Any, order_bytes: int = 0) -> Signing:
        """`order_bytes` is the size of r and of s, for DSA and ECDSA."""
        of_digest = parameters = None
        if isinstance(mechanism, cf.EdDSA):
            of_message = Mechanism.EDDSA
        elif isinstance(mechanism, cf.HMAC):
            of_message = HMACS[mechanism.hash]
        else:
            of_digest, name = _SCHEMES[type(mechanism)]
            of_message = Mechanism[name.format(mechanism.hash.upper())]
        if isinstance(mechanism, cf.PSS):
            parameters = Parameters.pss(*_hash_and_mgf(mechanism.hash), mechanism.salt_length)
        return Signing(
            mechanism,
            of_message if of_message in offered else None,
            of_digest if of_digest in offered else None,
            parameters,
            order_bytes,
        )

    def for_message(self, message: bytes, prefer_host: bool = False) -> tuple[Mechanism, bytes]:
        """The mechanism to use and its input. The host hashes faster than a token does."""
        on_host = self.of_digest and (prefer_host or len(message) > _LONGEST_MESSAGE_BYTES)
        if self.of_message and not on_host:
            return self.of_message, message
        return self.for_digest(getattr(hashlib, self.mechanism.hash)(message).digest())

    def for_digest(self, digest: bytes) -> tuple[Mechanism, bytes]:
        if self.of_digest is None:
            raise cf.Unsupported("the token does not sign digests in this scheme")
        if isinstance(self.mechanism, cf.PKCS1v15):
            digest = digest_info(self.mechanism.hash, digest)
        elif self.order_bytes:  # the standards cut a long digest short; not every token does
            digest = digest[: self.order_bytes]
        return self.of_digest, digest


_AES_CBC = Mechanism.AES_CBC  # looking a member up is slow


def encryption(mechanism: Any) -> tuple[Mechanism, bytes | None]:
    kind = type(mechanism)
    if kind is cf.CBC:
        return _AES_CBC, mechanism.iv
    if kind is cf.GCM:
        return Mechanism.AES_GCM, Parameters.gcm(mechanism.nonce, mechanism.aad)
    if kind is cf.CTR:
        return Mechanism.AES_CTR, Parameters.ctr(mechanism.counter_block)
    if kind is cf.OAEP:
        parameters = Parameters.oaep(*_hash_and_mgf(mechanism.hash), mechanism.label)
        return Mechanism.RSA_PKCS_OAEP, parameters
    return Mechanism.RSA_PKCS, None


def _hash_and_mgf(hash: str) -> tuple[int, int]:
    return DIGESTS[hash], MGF[hash.upper()]
