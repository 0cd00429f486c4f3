"""What several families share: the forms in which a token keeps their keys."""

import os
from typing import Any, ClassVar, NamedTuple

from asn1crypto.core import ObjectIdentifier, OctetBitString, OctetString, PrintableString

import cryptoframe as cf
from pkcs11 import KDF, Attribute, Mechanism

from ..cryptoki import Attributes, CkMechanism
from ..quirks import Quirk, Quirks
from .family import TokenFamily


class SecretFamily(TokenFamily):
    """A family of secret keys."""

    secret = True
    shown = Attribute.VALUE_LEN, Attribute.CHECK_VALUE

    def spec_from(self, attributes: Attributes) -> cf.KeySpec:
        spec_type: Any = self.spec_type
        spec: cf.KeySpec = spec_type(8 * attributes[Attribute.VALUE_LEN])
        return spec

    def domain(self, spec: Any, quirks: Quirks) -> Attributes:
        return {Attribute.VALUE_LEN: spec.bits // 8}

    def private_attributes(self, spec: Any, key: bytes, quirks: Quirks) -> Attributes:
        return {Attribute.VALUE: key}

    def private_key(self, spec: Any, attributes: Attributes) -> bytes:
        return bytes(attributes[Attribute.VALUE])

    def generate_on_host(self, spec: Any) -> bytes:
        return os.urandom(spec.bits // 8)


class RawKeyFamily(TokenFamily):
    """A family of one curve, whose keys are strings of bytes (RFC 8410)."""

    shown = Attribute.EC_PARAMS, Attribute.EC_POINT
    wrapped_form_varies = True
    oid: ClassVar[str]
    curve_name: ClassVar[str]
    key_bytes: ClassVar[int]
    private_class: ClassVar[Any]
    public_class: ClassVar[Any]

    def spec_from(self, attributes: Attributes) -> cf.KeySpec | None:
        forms = ObjectIdentifier(self.oid).dump(), PrintableString(self.curve_name).dump()
        return self.spec_type() if attributes[Attribute.EC_PARAMS] in forms else None

    def domain(self, spec: Any, quirks: Quirks) -> Attributes:
        by_name = Quirk.CURVE_NAMES in quirks
        curve = PrintableString(self.curve_name) if by_name else ObjectIdentifier(self.oid)
        return {Attribute.EC_PARAMS: curve.dump()}

    def public_key(self, spec: Any, attributes: Attributes) -> Any:
        point = bare(attributes[Attribute.EC_POINT], self.key_bytes)
        return self.public_class.from_public_bytes(point)

    def public_attributes(self, spec: Any, key: Any, quirks: Quirks) -> Attributes:
        return self.domain(spec, quirks) | point_attribute(key.public_bytes_raw(), quirks)

    def private_attributes(self, spec: Any, key: Any, quirks: Quirks) -> Attributes:
        return self.domain(spec, quirks) | {Attribute.VALUE: key.private_bytes_raw()}

    def private_key(self, spec: Any, attributes: Attributes) -> Any:
        value = bare(attributes[Attribute.VALUE], self.key_bytes)
        return self.private_class.from_private_bytes(value)

    def generate_on_host(self, spec: Any) -> Any:
        return self.private_class.generate()


class ParameterSet(NamedTuple):
    number: int
    """The value of CKA_PARAMETER_SET."""
    private_class: Any
    public_class: Any
    output_bytes: int
    """The size of a signature or a ciphertext."""


class LatticeFamily(TokenFamily):
    """A family whose keys are a parameter set, a public value and a seed (PKCS#11 3.2)."""

    shown = (Attribute.PARAMETER_SET,)
    public_value = (Attribute.VALUE,)
    secret_attributes = (Attribute.SEED,)
    parameter_sets: ClassVar[dict[cf.KeySpec, ParameterSet]]

    def spec_from(self, attributes: Attributes) -> cf.KeySpec:
        specs = {each.number: spec for spec, each in self.parameter_sets.items()}
        return specs[attributes[Attribute.PARAMETER_SET]]

    def domain(self, spec: Any, quirks: Quirks) -> Attributes:
        return {Attribute.PARAMETER_SET: self.parameter_sets[spec].number}

    def public_key(self, spec: Any, attributes: Attributes) -> Any:
        return self.parameter_sets[spec].public_class.from_public_bytes(attributes[Attribute.VALUE])

    def public_attributes(self, spec: Any, key: Any, quirks: Quirks) -> Attributes:
        return self.domain(spec, quirks) | {Attribute.VALUE: key.public_bytes_raw()}

    def private_attributes(self, spec: Any, key: Any, quirks: Quirks) -> Attributes:
        return self.domain(spec, quirks) | {Attribute.SEED: key.private_bytes_raw()}

    def private_key(self, spec: Any, attributes: Attributes) -> Any:
        return self.parameter_sets[spec].private_class.from_seed_bytes(attributes[Attribute.SEED])

    def generate_on_host(self, spec: Any) -> Any:
        return self.parameter_sets[spec].private_class.generate()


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
