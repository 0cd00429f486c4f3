"""PKCS#11's mechanisms as the library's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cryptoframe as cf
from pkcs11 import MGF, Mechanism

from . import _limits
from ._codes import CKR, Refusal
from ._wire import Malformed, Reader

DIGEST_BYTES = {"sha1": 20, "sha224": 28, "sha256": 32, "sha384": 48, "sha512": 64}

# A PSS or OAEP parameter names a hash, and then a mask function, which must use the same one.
_HASH_PAIRS: dict[tuple[int, int], str] = {
    (Mechanism["SHA_1" if hash == "sha1" else hash.upper()], MGF[hash.upper()]): hash
    for hash in DIGEST_BYTES
}
_LABEL_SOURCES = (0, 1)  # none, and CKZ_DATA_SPECIFIED


@dataclass(frozen=True)
class Scheme:
    key: type[cf.RSA | cf.EC]
    kind: type[cf.PKCS1v15 | cf.PSS | cf.ECDSA | cf.OAEP]
    hash: str | None = None
    """What the token hashes its input with. None: the caller has done any hashing."""

    @property
    def uses(self) -> tuple[str, ...]:
        return ("decrypt",) if self.kind is cf.OAEP else ("sign", "verify")

    def method(self, use: str) -> str:
        """The key's method for that use."""
        return use if self.hash or use == "decrypt" else f"{use}_digest"

    def mechanism(self, parameters: bytes) -> Any:
        """None if only the data will tell which hash was used."""
        if self.kind in (cf.PKCS1v15, cf.ECDSA):
            if parameters:
                raise Refusal(CKR.MECHANISM_PARAM_INVALID)
            return self.kind(self.hash) if self.hash else None
        try:
            return self._parsed(Reader(parameters))
        except Malformed:
            raise Refusal(CKR.MECHANISM_PARAM_INVALID) from None

    def _parsed(self, reader: Reader) -> cf.PSS | cf.OAEP:
        hash = _HASH_PAIRS.get((reader.ulong(), reader.ulong()))
        if hash is None or self.hash not in (None, hash):
            raise Refusal(
                CKR.MECHANISM_PARAM_INVALID,
                f"{self.kind.__name__} takes SHA-1 or SHA-2, and MGF1 over the same hash",
            )
        salt_length_or_source = reader.ulong()
        label = reader.string() if self.kind is cf.OAEP else b""
        reader.finish()
        if self.kind is cf.PSS:
            return cf.PSS(hash, salt_length_or_source)
        if salt_length_or_source not in _LABEL_SOURCES or len(label) > _limits.OAEP_LABEL_BYTES:
            raise Refusal(CKR.MECHANISM_PARAM_INVALID)
        return cf.OAEP(hash, label)


SCHEMES: dict[int, Scheme] = {
    Mechanism.RSA_PKCS: Scheme(cf.RSA, cf.PKCS1v15),
    Mechanism.RSA_PKCS_PSS: Scheme(cf.RSA, cf.PSS),
    Mechanism.RSA_PKCS_OAEP: Scheme(cf.RSA, cf.OAEP),
    Mechanism.ECDSA: Scheme(cf.EC, cf.ECDSA),
}
for _hash in DIGEST_BYTES:
    SCHEMES[Mechanism[f"{_hash.upper()}_RSA_PKCS"]] = Scheme(cf.RSA, cf.PKCS1v15, _hash)
    SCHEMES[Mechanism[f"{_hash.upper()}_RSA_PKCS_PSS"]] = Scheme(cf.RSA, cf.PSS, _hash)
    SCHEMES[Mechanism[f"ECDSA_{_hash.upper()}"]] = Scheme(cf.EC, cf.ECDSA, _hash)
