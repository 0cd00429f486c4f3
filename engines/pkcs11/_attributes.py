"""Keys as a token sees them: attributes to and from specs and pyca's objects."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from asn1crypto.core import ObjectIdentifier, OctetBitString, OctetString, PrintableString
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from pkcs11.attributes import AttributeMapper, handle_ulong

import cryptoframe as cf
import pkcs11
from cryptoframe.provider import KeyOptions
from pkcs11 import Attribute, KeyType, ObjectClass

from .._common import host_keys
from .._common.encodings import byte_length

Attributes = dict[Attribute, Any]

# Other tools write labels that are not UTF-8, and vendors have types that the binding lacks.
MAPPER = AttributeMapper()
MAPPER.register_handler(
    Attribute.LABEL,
    lambda label: label.encode(errors="surrogateescape"),
    lambda label: label.decode(errors="surrogateescape"),
)
MAPPER.register_handler(Attribute.KEY_TYPE, *handle_ulong)
MAPPER.register_handler(Attribute.CLASS, *handle_ulong)

KEY_TYPES: dict[type[cf.KeySpec], KeyType] = {
    cf.RSA: KeyType.RSA,
    cf.DSA: KeyType.DSA,
    cf.EC: KeyType.EC,
    cf.Ed25519: KeyType.EC_EDWARDS,
    cf.DH: KeyType.DH,
    cf.AES: KeyType.AES,
    cf.HMACKey: KeyType.GENERIC_SECRET,
}
USAGE_FLAGS = {
    "sign": Attribute.SIGN,
    "verify": Attribute.VERIFY,
    "encrypt": Attribute.ENCRYPT,
    "decrypt": Attribute.DECRYPT,
    "wrap": Attribute.WRAP,
    "unwrap": Attribute.UNWRAP,
    "exchange": Attribute.DERIVE,
}
_FLAGS_OF_CLASS = {
    ObjectClass.PRIVATE_KEY: ("sign", "decrypt", "unwrap", "exchange"),
    ObjectClass.PUBLIC_KEY: ("verify", "encrypt", "wrap"),
    ObjectClass.SECRET_KEY: tuple(USAGE_FLAGS),
}
_USES: dict[type[cf.KeySpec], tuple[str, ...]] = {
    cf.RSA: ("sign", "verify", "encrypt", "decrypt"),
    cf.EC: ("sign", "verify", "exchange"),
    cf.DH: ("exchange",),
    cf.AES: ("encrypt", "decrypt", "wrap", "unwrap"),
}
_PUBLIC_PARTS: dict[int, tuple[Attribute, ...]] = {
    KeyType.RSA: (Attribute.MODULUS, Attribute.PUBLIC_EXPONENT),
    KeyType.DSA: (Attribute.PRIME, Attribute.SUBPRIME, Attribute.BASE),
    KeyType.DH: (Attribute.PRIME, Attribute.BASE),
    KeyType.EC: (Attribute.EC_PARAMS, Attribute.EC_POINT),
    KeyType.EC_EDWARDS: (Attribute.EC_PARAMS, Attribute.EC_POINT),
}
_HMAC_KEY_TYPES = (
    KeyType.GENERIC_SECRET,
    KeyType.SHA_1_HMAC,
    KeyType.SHA224_HMAC,
    KeyType.SHA256_HMAC,
    KeyType.SHA384_HMAC,
    KeyType.SHA512_HMAC,
)
_CURVE_OIDS: dict[cf.KeySpec, bytes] = {
    cf.EC("P-256"): ObjectIdentifier("1.2.840.10045.3.1.7").dump(),
    cf.EC("P-384"): ObjectIdentifier("1.3.132.0.34").dump(),
    cf.EC("P-521"): ObjectIdentifier("1.3.132.0.35").dump(),
    cf.Ed25519(): ObjectIdentifier("1.3.101.112").dump(),
}
_CURVES = {oid: spec for spec, oid in _CURVE_OIDS.items()}
_CURVES[PrintableString("edwards25519").dump()] = cf.Ed25519()


def template(object_class: ObjectClass, spec: cf.KeySpec, options: KeyOptions) -> Attributes:
    """A new object's attributes, less its numbers. Nothing is left to the token's defaults."""
    uses = _USES.get(type(spec), ("sign", "verify"))
    attributes: Attributes = {
        Attribute.CLASS: object_class,
        Attribute.KEY_TYPE: KEY_TYPES[type(spec)],
        Attribute.TOKEN: options.persistent,
        Attribute.PRIVATE: object_class != ObjectClass.PUBLIC_KEY,
        Attribute.LABEL: options.label or "",
        Attribute.ID: options.id,
    }
    attributes |= {USAGE_FLAGS[use]: use in uses for use in _FLAGS_OF_CLASS[object_class]}
    if object_class != ObjectClass.PUBLIC_KEY:
        attributes[Attribute.SENSITIVE] = not options.extractable
        attributes[Attribute.EXTRACTABLE] = options.extractable
    return attributes


def domain(spec: cf.KeySpec) -> Attributes:
    """What a token needs to know to generate a pair, other than RSA's."""
    match spec:
        case cf.DSA(bits):
            p, q, g = host_keys.dsa_parameters(bits)
            return _integers(PRIME=p, SUBPRIME=q, BASE=g)
        case cf.DH():
            return _integers(PRIME=spec.prime, BASE=2)
    return {Attribute.EC_PARAMS: _CURVE_OIDS[spec]} if spec in _CURVE_OIDS else {}


def public_numbers(spec: cf.KeySpec, key: Any) -> Attributes:
    if isinstance(spec, cf.EC | cf.Ed25519):
        # SoftHSM also imports a bare point, and then verifies nothing with it.
        return domain(spec) | {Attribute.EC_POINT: OctetString(public_value(spec, key)).dump()}
    numbers = key.public_numbers()
    if isinstance(spec, cf.RSA):
        return _integers(MODULUS=numbers.n, PUBLIC_EXPONENT=numbers.e)
    group = numbers.parameter_numbers
    order = {"SUBPRIME": group.q} if isinstance(spec, cf.DSA) else {}
    return _integers(PRIME=group.p, BASE=group.g, VALUE=numbers.y, **order)


def private_numbers(spec: cf.KeySpec, key: Any) -> Attributes:
    if isinstance(spec, cf.Ed25519):
        return domain(spec) | {Attribute.VALUE: key.private_bytes_raw()}
    numbers = key.private_numbers()
    if isinstance(spec, cf.EC):
        scalar = numbers.private_value.to_bytes(byte_length(spec.bits))
        return domain(spec) | {Attribute.VALUE: scalar}
    public = public_numbers(spec, key.public_key())
    if not isinstance(spec, cf.RSA):
        return public | _integers(VALUE=numbers.x)
    return public | _integers(
        PRIVATE_EXPONENT=numbers.d,
        PRIME_1=numbers.p,
        PRIME_2=numbers.q,
        EXPONENT_1=numbers.dmp1,
        EXPONENT_2=numbers.dmq1,
        COEFFICIENT=numbers.iqmp,
    )


def public_value(spec: cf.KeySpec, key: Any) -> bytes:
    """The bare point or DH value."""
    if isinstance(spec, cf.DH):
        return int(key.public_numbers().y).to_bytes(byte_length(spec.bits))
    if isinstance(spec, cf.EC):
        return bytes(key.public_bytes(Encoding.X962, PublicFormat.UncompressedPoint))
    return bytes(key.public_bytes_raw())


def describe(found: Any, object_class: ObjectClass) -> Attributes:
    """All that can be known of a key object, apart from its secret."""
    names = [Attribute.KEY_TYPE, Attribute.LABEL, Attribute.ID]
    names += [USAGE_FLAGS[use] for use in _FLAGS_OF_CLASS[object_class]]
    if object_class == ObjectClass.SECRET_KEY:
        names += [Attribute.EXTRACTABLE, Attribute.VALUE_LEN]
    elif object_class == ObjectClass.PRIVATE_KEY:
        names += [Attribute.EXTRACTABLE, Attribute.ALWAYS_AUTHENTICATE]
    attributes: Attributes = {Attribute.LABEL: "", Attribute.ID: b""}
    attributes |= read(found, names)
    key_type = attributes.get(Attribute.KEY_TYPE)
    parts = _PUBLIC_PARTS.get(key_type or 0, ())
    if object_class == ObjectClass.PUBLIC_KEY and key_type in (KeyType.DSA, KeyType.DH):
        parts += (Attribute.VALUE,)
    return {Attribute.CLASS: object_class} | attributes | read(found, parts)


def read(found: Any, names: Iterable[Attribute]) -> Attributes:
    """Those of the attributes that the object has and will show."""
    withheld = (pkcs11.AttributeTypeInvalid, pkcs11.AttributeSensitive, pkcs11.FunctionFailed)
    names = list(names)
    with suppress(*withheld):
        return {Attribute(name): value for name, value in found.get_attributes(names).items()}
    attributes = {}  # some tokens fail the whole request over one attribute
    for name in names:
        with suppress(*withheld):
            attributes[name] = found[name]
    return attributes


def spec_from(attributes: Attributes) -> cf.KeySpec | None:
    """None for a kind or size of key that the library has no spec for."""
    key_type = attributes.get(Attribute.KEY_TYPE)
    with suppress(KeyError, cf.InvalidInput):
        if key_type == KeyType.RSA:
            return cf.RSA(_number(attributes, Attribute.MODULUS).bit_length())
        if key_type == KeyType.DSA:
            return cf.DSA(_number(attributes, Attribute.PRIME).bit_length())
        if key_type in (KeyType.EC, KeyType.EC_EDWARDS):
            return _CURVES[attributes[Attribute.EC_PARAMS]]
        if key_type == KeyType.AES:
            return cf.AES(8 * attributes[Attribute.VALUE_LEN])
        if key_type in _HMAC_KEY_TYPES:
            return cf.HMACKey(8 * attributes[Attribute.VALUE_LEN])
        if key_type == KeyType.DH:
            p, g = _number(attributes, Attribute.PRIME), _number(attributes, Attribute.BASE)
            spec = cf.DH(f"ffdhe{p.bit_length()}")
            return spec if (p, g) == (spec.prime, 2) else None
    return None


def public_key_from(attributes: Attributes) -> Any:
    """pyca's public key, or None if the attributes do not hold a valid one."""
    with suppress(KeyError, ValueError, UnsupportedAlgorithm):
        match spec_from(attributes):
            case cf.RSA():
                n, e = _numbers(attributes, "MODULUS", "PUBLIC_EXPONENT")
                return rsa.RSAPublicNumbers(e, n).public_key()
            case cf.DSA():
                numbers = _numbers(attributes, "PRIME", "SUBPRIME", "BASE", "VALUE")
                return host_keys.dsa_public_key(*numbers)
            case cf.DH():
                return host_keys.dh_public_key(*_numbers(attributes, "PRIME", "BASE", "VALUE"))
            case cf.EC(curve) as spec:
                point = _bare(attributes[Attribute.EC_POINT], 1 + 2 * byte_length(spec.bits))
                return ec.EllipticCurvePublicKey.from_encoded_point(host_keys.CURVES[curve], point)
            case cf.Ed25519():
                point = _bare(attributes[Attribute.EC_POINT], 32)
                return ed25519.Ed25519PublicKey.from_public_bytes(point)
    return None


def extract(found: Any, spec: cf.KeySpec) -> Any:
    """A readable key's secret, as bytes or pyca's private key."""

    def numbers(*names: str) -> list[int]:
        return [int.from_bytes(found[Attribute[name]]) for name in names]

    match spec:
        case cf.RSA():
            names = "PRIME_1", "PRIME_2", "PRIVATE_EXPONENT", "PUBLIC_EXPONENT"
            return host_keys.rsa_private_key(*numbers(*names))
        case cf.DSA():
            return host_keys.dsa_private_key(*numbers("PRIME", "SUBPRIME", "BASE", "VALUE"))
        case cf.DH():
            return host_keys.dh_private_key(*numbers("PRIME", "BASE", "VALUE"))
        case cf.EC(curve):
            return ec.derive_private_key(numbers("VALUE")[0], host_keys.CURVES[curve])
        case cf.Ed25519():
            return ed25519.Ed25519PrivateKey.from_private_bytes(_bare(found[Attribute.VALUE], 32))
    return found[Attribute.VALUE]


def _bare(value: bytes, size: int) -> bytes:
    """Tokens give a point bare, in an OCTET STRING or in a BIT STRING."""
    if len(value) == size:
        return value
    wrapper = OctetBitString if value[:1] == b"\x03" else OctetString
    return bytes(wrapper.load(value, strict=True).native)


def _integers(**numbers: int) -> Attributes:
    return {Attribute[name]: n.to_bytes(byte_length(n.bit_length())) for name, n in numbers.items()}


def _number(attributes: Attributes, name: Attribute) -> int:
    return int.from_bytes(attributes[name])


def _numbers(attributes: Attributes, *names: str) -> list[int]:
    return [_number(attributes, Attribute[name]) for name in names]
