"""RSA: PKCS#1 v1.5 and PSS signatures, and OAEP decryption."""

import cryptoframe as cf
from cryptoframe.tools import DIGEST_BYTES
from cryptoframe_engines._common.encodings import digest_info
from pkcs11 import MGF, Attribute, Mechanism

from .. import _limits
from .._protocol.codes import CKR, CallError
from .._protocol.wire import Reader
from .base import HASHES, Operation, ServedFamily

_BY_DIGEST_INFO = {digest_info(hash, b""): cf.PKCS1v15(hash) for hash in DIGEST_BYTES}
_LABEL_SOURCES = (0, 1)  # none, and CKZ_DATA_SPECIFIED
_SECRETS = "VALUE PRIVATE_EXPONENT PRIME_1 PRIME_2 EXPONENT_1 EXPONENT_2 COEFFICIENT"


class Pkcs1(Operation):
    kind = cf.PKCS1v15

    def _raw(self, data: bytes) -> tuple[bytes, cf.Mechanism]:
        for prefix, mechanism in _BY_DIGEST_INFO.items():
            if data.startswith(prefix) and len(data) == len(prefix) + DIGEST_BYTES[mechanism.hash]:
                return data[len(prefix) :], mechanism
        reason = "CKM_RSA_PKCS takes a DigestInfo of SHA-1 or SHA-2; engines sign nothing raw"
        raise CallError(CKR.DATA_INVALID, reason)


class Pss(Operation):
    kind = cf.PSS

    @classmethod
    def parse(cls, hash: str | None, parameters: bytes) -> cf.PSS:
        reader = Reader(parameters, code=CKR.MECHANISM_PARAM_INVALID)
        hash, salt_length = _read_hash(reader, hash), reader.ulong()
        reader.finish()
        return cf.PSS(hash, salt_length)

    def _raw(self, data: bytes) -> tuple[bytes, cf.Mechanism]:
        if len(data) != DIGEST_BYTES[self.mechanism.hash]:
            raise CallError(CKR.DATA_LEN_RANGE, "CKM_RSA_PKCS_PSS takes a digest, not a message")
        return data, self.mechanism


class Oaep(Operation):
    kind, uses = cf.OAEP, ("decrypt",)

    @classmethod
    def parse(cls, hash: str | None, parameters: bytes) -> cf.OAEP:
        reader = Reader(parameters, code=CKR.MECHANISM_PARAM_INVALID)
        hash, source, label = _read_hash(reader, hash), reader.ulong(), reader.string()
        reader.finish()
        if source not in _LABEL_SOURCES or len(label) > _limits.OAEP_LABEL_BYTES:
            raise CallError(CKR.MECHANISM_PARAM_INVALID)
        return cf.OAEP(hash, label)


def _read_hash(reader: Reader, expected: str | None) -> str:
    hash, mask_function = HASHES.get(reader.ulong()), reader.ulong()
    if hash is None or expected not in (None, hash) or mask_function != MGF[hash.upper()]:
        reason = "PSS and OAEP take SHA-1 or SHA-2, and MGF1 over the same hash"
        raise CallError(CKR.MECHANISM_PARAM_INVALID, reason)
    return hash


FAMILY = ServedFamily(
    spec=cf.RSA,
    mechanisms={
        Mechanism.RSA_PKCS: (Pkcs1, None),
        Mechanism.RSA_PKCS_PSS: (Pss, None),
        Mechanism.RSA_PKCS_OAEP: (Oaep, None),
        **{Mechanism[f"{hash.upper()}_RSA_PKCS"]: (Pkcs1, hash) for hash in DIGEST_BYTES},
        **{Mechanism[f"{hash.upper()}_RSA_PKCS_PSS"]: (Pss, hash) for hash in DIGEST_BYTES},
    },
    secrets=tuple(Attribute[name] for name in _SECRETS.split()),
)
