"""ECDSA and ECDH, on the NIST curves and secp256k1."""

from typing import Any

from asn1crypto.core import ObjectIdentifier, OctetBitString, OctetString
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

import cryptoframe as cf
from cryptoframe.provider import Request
from pkcs11 import KDF, Attribute, KeyType, Mechanism

from ..._common.encodings import byte_length
from ..._common.host_keys import CURVES
from ..._common.host_mechanisms import HASHES
from ..cryptoki import Attributes, CkMechanism
from ..quirks import Quirk, Quirks
from ..sessions.client import Client
from .family import TokenFamily, numbers
from .key_object import KeyObject, Meter
from .signing import SignatureScheme

_PARAMETERS = {
    name: ObjectIdentifier(getattr(ec.EllipticCurveOID, curve.name.upper()).dotted_string).dump()
    for name, curve in CURVES.items()
}
_SPECS = {parameters: cf.EC(name) for name, parameters in _PARAMETERS.items()}
_LACKING = {"P-521": Quirk.NO_P521, "secp256k1": Quirk.NO_SECP256K1}


class TokenEc(TokenFamily):
    spec_type = cf.EC
    key_types = (KeyType.EC,)
    generator = Mechanism.EC_KEY_PAIR_GEN
    agreement = (Mechanism.ECDH1_DERIVE,)
    usage = frozenset({"sign", "exchange"})
    shown = Attribute.EC_PARAMS, Attribute.EC_POINT

    def spec_from(self, attributes: Attributes) -> cf.EC:
        return _SPECS[attributes[Attribute.EC_PARAMS]]

    def domain(self, spec: cf.EC, quirks: Quirks) -> Attributes:
        return {Attribute.EC_PARAMS: _PARAMETERS[spec.curve]}

    def public_key(self, spec: cf.EC, attributes: Attributes) -> ec.EllipticCurvePublicKey:
        point = bare(attributes[Attribute.EC_POINT], 1 + 2 * byte_length(spec.bits))
        return ec.EllipticCurvePublicKey.from_encoded_point(CURVES[spec.curve], point)

    def public_attributes(self, spec: cf.EC, key: Any, quirks: Quirks) -> Attributes:
        return self.domain(spec, quirks) | point_attribute(_point(key), quirks)

    def private_attributes(self, spec: cf.EC, key: Any, quirks: Quirks) -> Attributes:
        scalar = key.private_numbers().private_value.to_bytes(byte_length(spec.bits))
        return self.domain(spec, quirks) | {Attribute.VALUE: scalar}

    def private_key(self, spec: cf.EC, attributes: Attributes) -> ec.EllipticCurvePrivateKey:
        return ec.derive_private_key(numbers(attributes, "VALUE")[0], CURVES[spec.curve])

    def check(self, request: Request, client: Client, key: KeyObject | None) -> None:
        assert isinstance(request.spec, cf.EC)
        if _LACKING.get(request.spec.curve) in client.quirks:
            raise cf.Unsupported(f"the token cannot use {request.spec.curve} keys")
        self.require_listed_size(request, client, Mechanism.ECDSA)

    def is_commonplace(self, spec: cf.EC) -> bool:
        return spec.curve.startswith("P-")

    def signature(self, spec: cf.EC, mechanism: Any, attributes: Attributes) -> SignatureScheme:
        return SignatureScheme.r_and_s(Mechanism.ECDSA, mechanism.hash, byte_length(spec.bits))

    def exchange(self, key: KeyObject, peer: ec.EllipticCurvePublicKey) -> bytes:
        return key.derive(ecdh(_point(peer)), byte_length(key.spec.bits))

    def challenge_mechanism(self, spec: cf.EC) -> cf.ECDSA:
        """Use the curve's own hash, since some tokens sign no other digest."""
        return cf.ECDSA(f"sha{min(spec.bits, 512)}")

    def fingerprint(self, key: KeyObject, meter: Meter) -> bytes | None:
        """Return the x coordinate of the public point."""
        return self._x_by_signature(key, meter) or self._x_by_exchange(key, meter)

    def public_fingerprint(self, public: ec.EllipticCurvePublicKey) -> bytes:
        return public.public_bytes(Encoding.X962, PublicFormat.CompressedPoint)[1:]

    def public_keys_with(self, spec: cf.EC, fingerprint: bytes) -> list[Any]:
        decode = ec.EllipticCurvePublicKey.from_encoded_point
        return [decode(CURVES[spec.curve], sign + fingerprint) for sign in (b"\2", b"\3")]

    def _x_by_exchange(self, key: KeyObject, meter: Meter) -> bytes | None:
        generator = ec.derive_private_key(1, CURVES[key.spec.curve]).public_key()
        return key.probe(meter, "exchange", None, lambda: self.exchange(key, generator))

    def _x_by_signature(self, key: KeyObject, meter: Meter) -> bytes | None:
        """Compute x from a signature of the digest zero, for which the public point is (s/r)R.

        Anyone could forge that signature, so making it gives nothing away.
        """
        mechanism, curve = self.challenge_mechanism(key.spec), CURVES[key.spec.curve]
        zero = bytes(HASHES[str(mechanism.hash)].digest_size)
        signature = key.probe(meter, "sign", mechanism, lambda: key.sign(zero, mechanism, True))
        if not signature:
            return None
        r, s = decode_dss_signature(signature)
        point = self.public_keys_with(key.spec, r.to_bytes(byte_length(key.spec.bits)))[0]
        scalar = s * pow(r, -1, curve.group_order) % curve.group_order
        return ec.derive_private_key(scalar, curve).exchange(ec.ECDH(), point)


def _point(key: ec.EllipticCurvePublicKey) -> bytes:
    return key.public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)


def point_attribute(point: bytes, quirks: Quirks) -> Attributes:
    """Encode a point. A bare one is not the default: SoftHSM takes it, then verifies nothing."""
    return {Attribute.EC_POINT: point if Quirk.BARE_POINTS in quirks else OctetString(point).dump()}


def bare(value: bytes, size: int) -> bytes:
    """Return a value without the OCTET STRING or BIT STRING that some tokens put around it."""
    if len(value) == size:
        return value
    wrapper = OctetBitString if value[:1] == b"\x03" else OctetString
    return bytes(wrapper.load(value, strict=True).native)


def ecdh(point: bytes) -> CkMechanism:
    return CkMechanism.of(
        Mechanism.ECDH1_DERIVE,
        "CK_ECDH1_DERIVE_PARAMS",
        kdf=KDF.NULL,
        pPublicData=point,
        ulPublicDataLen=len(point),
    )
