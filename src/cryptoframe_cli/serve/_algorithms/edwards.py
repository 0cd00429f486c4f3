"""Ed25519, without a context or prehashing."""

from asn1crypto.core import ObjectIdentifier, OctetString
from asn1crypto.keys import PublicKeyInfo
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

import cryptoframe as cf
from pkcs11 import Attribute, KeyType, Mechanism

from .._protocol.codes import CKR, CallError
from .._protocol.wire import Attributes
from .base import Operation, ServedFamily

_CURVE_OID = ObjectIdentifier("1.3.101.112").dump()
_CURVE_NAME = b"\x13\x0cedwards25519"
_KEY_BYTES = 32
# p11-kit's client hides CKM_EDDSA. From 0.25 on, it passes IBM's equivalent mechanism through.
_IBM_ED25519_SHA512 = 0x8001001C


class Ed25519(Operation):
    output_bytes = 2 * _KEY_BYTES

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


def _attributes(spec: cf.Ed25519, public: PublicKeyInfo | None) -> Attributes:
    values: Attributes = {Attribute.EC_PARAMS: _CURVE_OID}
    if public:
        values[Attribute.EC_POINT] = OctetString(public["public_key"].native).dump()
    return values


def _public_key(values: dict[int, bytes]) -> Ed25519PublicKey:
    if values[Attribute.EC_PARAMS] not in (_CURVE_OID, _CURVE_NAME):
        raise ValueError("another curve")
    point = values[Attribute.EC_POINT]  # PKCS#11 3.0 has it in DER, and 3.1 has it bare
    bare = point if len(point) == _KEY_BYTES else OctetString.load(point, strict=True).native
    return Ed25519PublicKey.from_public_bytes(bare)


FAMILY = ServedFamily(
    spec=cf.Ed25519,
    key_type=KeyType.EC_EDWARDS,
    mechanisms=dict.fromkeys((Mechanism.EDDSA, _IBM_ED25519_SHA512), (Ed25519, None)),
    attributes=_attributes,
    public_key=_public_key,
    secrets=(Attribute.VALUE,),
    bits=lambda spec: 255,
)
