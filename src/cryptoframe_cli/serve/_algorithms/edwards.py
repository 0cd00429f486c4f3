"""Ed25519, without a context or prehashing."""

import cryptoframe as cf
from pkcs11 import Mechanism

from .._protocol.codes import CKR, CallError
from .base import Operation, ServedFamily

# p11-kit's client hides CKM_EDDSA. From 0.25 on, it passes IBM's equivalent mechanism through.
_IBM_ED25519_SHA512 = 0x8001001C


class Ed25519(Operation):
    output_bytes = 64

    @classmethod
    def parse(cls, hash: str | None, parameters: bytes) -> cf.EdDSA:
        if parameters:
            raise CallError(CKR.MECHANISM_PARAM_INVALID, "Ed25519ctx and Ed25519ph are not served")
        return cf.EdDSA()

    @classmethod
    def examples(cls, hash: str | None) -> list[cf.Mechanism]:
        return [cf.EdDSA()]

    @classmethod
    def takes_digests(cls, hash: str | None) -> bool:
        return False


FAMILY = ServedFamily(
    spec=cf.Ed25519,
    mechanisms=dict.fromkeys((Mechanism.EDDSA, _IBM_ED25519_SHA512), (Ed25519, None)),
    bits=lambda spec: 255,
)
