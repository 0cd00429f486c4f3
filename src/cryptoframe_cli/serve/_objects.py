"""Keys and certificates as PKCS#11 objects. They are made of public values alone."""

import hashlib
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import cast

from asn1crypto import core, x509

import cryptoframe as cf
from cryptoframe.provider import Certificate
from cryptoframe.tools import der
from cryptoframe_engines.pkcs11.algorithms import family_of, spec_from
from pkcs11 import Attribute, CertificateType, KeyType, ObjectClass

from ._protocol import CKR, PUBLIC_KEY_INFO, Attributes, CallError

FAMILIES, FAMILY_NAMES = (cf.RSA, cf.EC, cf.Ed25519), "RSA, EC or Ed25519"

_RSA_SECRETS = "VALUE PRIVATE_EXPONENT PRIME_1 PRIME_2 EXPONENT_1 EXPONENT_2 COEFFICIENT"
_CERTIFICATE_AUTHORITY, _TOKEN_USER, _OTHER_ENTITY = 2, 1, 3


@dataclass(frozen=True, eq=False)
class TokenObject:
    attributes: Attributes
    identity: Hashable
    """Identifies the object across listings and renames, so that it keeps its handle."""
    key: cf.PrivateKey | cf.PublicKey | None = None
    secrets: tuple[int, ...] = ()
    """The attributes that clients may never read."""

    @property
    def label(self) -> str:
        return cast(bytes, self.attributes[Attribute.LABEL]).decode(errors="replace")

    @property
    def id(self) -> bytes:
        return cast(bytes, self.attributes[Attribute.ID])


class ServedKey:
    """A key, under the label and id that clients see."""

    def __init__(self, key: cf.Key, label: str, id: bytes = b"") -> None:
        if not isinstance(key, cf.PrivateKey | cf.PublicKey) or type(key.spec) not in FAMILIES:
            raise cf.Unsupported(f"{label!r} is {key.spec}, not an {FAMILY_NAMES} key")
        self.key, self.label, self.usage = key, label, key.usage
        self.certificates: list[Certificate] = []
        self.public = key if isinstance(key, cf.PublicKey) else None
        if isinstance(key, cf.PrivateKey):
            with suppress(cf.KeyNotFound):  # a token's key may have no public half, and still signs
                self.public = key.public_key()
        self.info = self.public.der() if self.public else b""
        self.id = id or (self.info and _key_identifier(self.info))


def key_objects(served: ServedKey, needs_login: bool) -> list[TokenObject]:
    """Describe a key's private and public halves, with the uses that the server offers."""
    spec, usage = served.key.spec, served.usage
    family, identity = family_of(spec), (served.info or served.key, served.id)
    shared = _stored(served.label, served.id) | family.domain(spec, ())
    shared.pop(Attribute.PUBLIC_EXPONENT, None)  # that is the default for new keys, not this key's
    shared |= {Attribute.KEY_TYPE: family.key_types[0], Attribute.SUBJECT: b""}
    shared |= _flags(False, "LOCAL DERIVE")
    if served.public:
        shared |= family.public_attributes(spec, served.public.as_cryptography(), ())
        shared[PUBLIC_KEY_INFO] = served.info
    objects = []
    if isinstance(served.key, cf.PrivateKey):
        private: Attributes = {
            Attribute.CLASS: ObjectClass.PRIVATE_KEY,
            Attribute.PRIVATE: needs_login,
            Attribute.DECRYPT: "decrypt" in usage,
            Attribute.SIGN: "sign" in usage,
            Attribute.SENSITIVE: True,
            **_flags(False, "EXTRACTABLE SIGN_RECOVER UNWRAP WRAP_WITH_TRUSTED"),
            # The key's past is unknown, and it may well have come from a file.
            **_flags(False, "ALWAYS_SENSITIVE NEVER_EXTRACTABLE ALWAYS_AUTHENTICATE"),
        }
        names = _RSA_SECRETS if isinstance(spec, cf.RSA) else "VALUE"
        secrets = tuple(Attribute[name] for name in names.split())
        objects.append(TokenObject(shared | private, ("private", identity), served.key, secrets))
    if served.public:
        shared |= {Attribute.CLASS: ObjectClass.PUBLIC_KEY, Attribute.VERIFY: "sign" in usage}
        shared |= _flags(False, "ENCRYPT VERIFY_RECOVER WRAP TRUSTED")
        objects.append(TokenObject(shared, ("public", identity), served.public))
    return objects


def session_key(template: Attributes) -> TokenObject:
    """Make a client's own public key. It stays in software, and costs the engine nothing."""
    is_rsa = template.get(Attribute.KEY_TYPE) == KeyType.RSA
    needed = "MODULUS PUBLIC_EXPONENT" if is_rsa else "KEY_TYPE EC_PARAMS EC_POINT"
    if any(Attribute[name] not in template for name in needed.split()):
        raise CallError(CKR.TEMPLATE_INCOMPLETE)
    try:
        spec = spec_from(template)
        if spec is None or type(spec) not in FAMILIES:
            raise CallError(CKR.ATTRIBUTE_VALUE_INVALID)
        key = _software().import_key(family_of(spec).public_key(spec, template))
    except (ValueError, cf.Error):
        raise CallError(CKR.ATTRIBUTE_VALUE_INVALID) from None
    [public] = key_objects(ServedKey(key, ""), needs_login=False)
    chosen = Attribute.LABEL, Attribute.ID, Attribute.SUBJECT, Attribute.VERIFY
    public.attributes.update({each: template[each] for each in chosen if each in template})
    public.attributes.update({Attribute.TOKEN: False, Attribute.DESTROYABLE: b"\1"})
    return public


@cache
def _software() -> cf.Engine:
    return cf.open("software", allow_weak=True)  # a client may verify with any key that it likes


def certificate_object(certificate: Certificate, owner: ServedKey | None) -> TokenObject:
    """Describe a certificate. It takes its key's label and id, by which programs pair the two."""
    if owner:
        label, id, category = owner.label, owner.id, _TOKEN_USER
    else:
        label, id, category = "", b"", _OTHER_ENTITY
        with suppress(ValueError, TypeError, KeyError):  # it is served even if it cannot be named
            id = _key_identifier(certificate.public_key_info)
            label = x509.Name.load(certificate.subject).human_friendly
            if x509.Certificate.load(certificate.der).ca:
                category = _CERTIFICATE_AUTHORITY
    own: Attributes = {
        Attribute.CLASS: ObjectClass.CERTIFICATE,
        Attribute.CERTIFICATE_TYPE: CertificateType.X_509,
        Attribute.CERTIFICATE_CATEGORY: category,
        Attribute.TRUSTED: False,
        Attribute.VALUE: certificate.der,
        Attribute.SUBJECT: certificate.subject,
        Attribute.ISSUER: certificate.issuer,
        Attribute.SERIAL_NUMBER: certificate.serial_number,
        PUBLIC_KEY_INFO: certificate.public_key_info,
    }
    return TokenObject(_stored(label, id) | own, certificate)


def _key_identifier(key_info: bytes) -> bytes:
    """Return RFC 5280's key identifier, which a key and its certificate share."""
    _algorithm, key = der.fields(key_info)  # asn1crypto does not know every algorithm
    return hashlib.sha1(core.OctetBitString.load(key).native).digest()


def _stored(label: str, id: bytes) -> Attributes:
    return {
        Attribute.LABEL: label.encode(errors="replace"),
        Attribute.ID: id,
        Attribute.TOKEN: True,
        Attribute.DESTROYABLE: b"\0",
        Attribute.START_DATE: b"",
        Attribute.END_DATE: b"",
        **_flags(False, "PRIVATE MODIFIABLE COPYABLE"),
    }


def _flags(value: bool, names: str) -> Attributes:
    return {Attribute[name]: value for name in names.split()}
