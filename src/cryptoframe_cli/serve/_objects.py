"""Keys and certificates as PKCS#11 objects. They are made of public values alone."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from asn1crypto import core, keys, x509

import cryptoframe as cf
from pkcs11 import Attribute, CertificateType, KeyType, ObjectClass

from ._wire import PUBLIC_KEY_INFO, Value

_CURVES = {"P-256": "secp256r1", "P-384": "secp384r1", "P-521": "secp521r1"}
_RSA_SECRETS = (
    *(Attribute.PRIVATE_EXPONENT, Attribute.PRIME_1, Attribute.PRIME_2),
    *(Attribute.EXPONENT_1, Attribute.EXPONENT_2, Attribute.COEFFICIENT),
)
_CERTIFICATE_AUTHORITY, _TOKEN_USER, _OTHER_ENTITY = 2, 1, 3


@dataclass(frozen=True)
class TokenObject:
    attributes: dict[int, Value]
    key: cf.PrivateKey | cf.PublicKey | None = None
    secrets: tuple[int, ...] = ()
    """The attributes that it has in PKCS#11's eyes, but never gives."""


@dataclass(frozen=True)
class ServedKey:
    key: cf.PrivateKey | cf.PublicKey
    label: str
    id: bytes

    @property
    def public(self) -> cf.PublicKey | None:
        return public_half(self.key)


def public_half(key: cf.PrivateKey | cf.PublicKey) -> cf.PublicKey | None:
    """A token's private key may have none, and still signs."""
    with suppress(cf.KeyNotFound):
        return key if isinstance(key, cf.PublicKey) else key.public_key()
    return None


def key_identifier(public_key_info: bytes) -> bytes:
    """RFC 5280's: the same at every start, and the same for a key and its certificate."""
    return bytes(keys.PublicKeyInfo.load(public_key_info).sha1)


def key_objects(served: ServedKey, needs_login: bool) -> list[TokenObject]:
    is_rsa, public = isinstance(served.key.spec, cf.RSA), served.public
    shared = _stored(served.label, served.id) | _public_values(served.key.spec, public)
    shared |= {Attribute.SUBJECT: b""} | _flags(False, "LOCAL DERIVE")
    objects = []
    if isinstance(served.key, cf.PrivateKey):
        private: dict[int, Value] = {
            Attribute.CLASS: ObjectClass.PRIVATE_KEY,
            Attribute.PRIVATE: needs_login,
            Attribute.DECRYPT: is_rsa,
            **_flags(True, "SIGN SENSITIVE"),
            **_flags(False, "EXTRACTABLE SIGN_RECOVER UNWRAP WRAP_WITH_TRUSTED"),
            # The key's past is unknown, and it may well have come from a file.
            **_flags(False, "ALWAYS_SENSITIVE NEVER_EXTRACTABLE ALWAYS_AUTHENTICATE"),
        }
        secrets = _RSA_SECRETS if is_rsa else ()
        objects.append(TokenObject(shared | private, served.key, (*secrets, Attribute.VALUE)))
    if public:
        shared |= {Attribute.CLASS: ObjectClass.PUBLIC_KEY, Attribute.VERIFY: True}
        shared |= _flags(False, "ENCRYPT VERIFY_RECOVER WRAP TRUSTED")
        objects.append(TokenObject(shared, public))
    return objects


def certificate_object(certificate: x509.Certificate, owner: ServedKey | None) -> TokenObject:
    """It is named after its key if that is served, which is how programs pair the two."""
    public_key_info = certificate.public_key.dump()
    if owner:
        label, id, category = owner.label, owner.id, _TOKEN_USER
    else:
        label, id = certificate.subject.human_friendly, key_identifier(public_key_info)
        category = _CERTIFICATE_AUTHORITY if certificate.ca else _OTHER_ENTITY
    own: dict[int, Value] = {
        Attribute.CLASS: ObjectClass.CERTIFICATE,
        Attribute.CERTIFICATE_TYPE: CertificateType.X_509,
        Attribute.CERTIFICATE_CATEGORY: category,
        Attribute.TRUSTED: False,
        Attribute.VALUE: certificate.dump(),
        Attribute.SUBJECT: certificate.subject.dump(),
        Attribute.ISSUER: certificate.issuer.dump(),
        Attribute.SERIAL_NUMBER: certificate["tbs_certificate"]["serial_number"].dump(),
        PUBLIC_KEY_INFO: public_key_info,
    }
    return TokenObject(_stored(label, id) | own)


def _stored(label: str, id: bytes) -> dict[int, Value]:
    return {
        Attribute.LABEL: label.encode(errors="replace"),
        Attribute.ID: id,
        Attribute.TOKEN: True,
        Attribute.DESTROYABLE: b"\0",
        Attribute.START_DATE: b"",
        Attribute.END_DATE: b"",
        **_flags(False, "PRIVATE MODIFIABLE COPYABLE"),
    }


def _public_values(spec: cf.KeySpec, public: cf.PublicKey | None) -> dict[int, Value]:
    values: dict[int, Value] = {}
    if isinstance(spec, cf.EC):
        values[Attribute.KEY_TYPE] = KeyType.EC
        values[Attribute.EC_PARAMS] = keys.NamedCurve(_CURVES[spec.curve]).dump()
    elif isinstance(spec, cf.RSA):
        values[Attribute.KEY_TYPE] = KeyType.RSA
        values[Attribute.MODULUS_BITS] = spec.bits
    if public:
        values[PUBLIC_KEY_INFO] = der = public.der()
        numbers = keys.PublicKeyInfo.load(der)["public_key"]
        if isinstance(spec, cf.EC):
            values[Attribute.EC_POINT] = core.OctetString(numbers.native).dump()
        else:
            values[Attribute.MODULUS] = numbers.parsed["modulus"].contents.lstrip(b"\0")
            exponent = numbers.parsed["public_exponent"]
            values[Attribute.PUBLIC_EXPONENT] = exponent.contents.lstrip(b"\0")
    return values


def _flags(value: bool, names: str) -> dict[int, Value]:
    return {Attribute[name]: value for name in names.split()}
