"""Keys and certificates as PKCS#11 objects. They are made of public values alone."""

from contextlib import suppress
from dataclasses import dataclass

from asn1crypto import keys, x509

import cryptoframe as cf
from pkcs11 import Attribute, CertificateType, ObjectClass

from .._algorithms import FAMILIES
from .._protocol.wire import PUBLIC_KEY_INFO, Attributes

_CERTIFICATE_AUTHORITY, _TOKEN_USER, _OTHER_ENTITY = 2, 1, 3


@dataclass(frozen=True)
class TokenObject:
    attributes: Attributes
    key: cf.PrivateKey | cf.PublicKey | None = None
    secrets: tuple[int, ...] = ()
    """The attributes that it has and never gives."""


class ServedKey:
    """A key, under the label and id that clients see."""

    def __init__(self, key: cf.PrivateKey | cf.PublicKey, label: str, id: bytes = b"") -> None:
        self.key, self.label = key, label
        self.public = key if isinstance(key, cf.PublicKey) else None
        if isinstance(key, cf.PrivateKey):
            with suppress(cf.KeyNotFound):  # a token's key may have no public half, and still signs
                self.public = key.public_key()
        self.info = keys.PublicKeyInfo.load(self.public.der()) if self.public else None
        # RFC 5280's key identifier is the same at every start, and for a key and its certificate.
        self.id: bytes = id or (self.info.sha1 if self.info else b"")


def key_objects(served: ServedKey, needs_login: bool) -> list[TokenObject]:
    family = FAMILIES[type(served.key.spec)]
    shared = _stored(served.label, served.id) | family.attributes(served.key.spec, served.info)
    shared |= {Attribute.SUBJECT: b""} | _flags(False, "LOCAL DERIVE")
    if served.info:
        shared[PUBLIC_KEY_INFO] = served.info.dump()
    objects = []
    if isinstance(served.key, cf.PrivateKey):
        private: Attributes = {
            Attribute.CLASS: ObjectClass.PRIVATE_KEY,
            Attribute.PRIVATE: needs_login,
            Attribute.DECRYPT: isinstance(served.key.spec, cf.RSA),
            **_flags(True, "SIGN SENSITIVE"),
            **_flags(False, "EXTRACTABLE SIGN_RECOVER UNWRAP WRAP_WITH_TRUSTED"),
            # The key's past is unknown, and it may well have come from a file.
            **_flags(False, "ALWAYS_SENSITIVE NEVER_EXTRACTABLE ALWAYS_AUTHENTICATE"),
        }
        objects.append(TokenObject(shared | private, served.key, family.secrets))
    if served.public:
        shared |= {Attribute.CLASS: ObjectClass.PUBLIC_KEY, Attribute.VERIFY: True}
        shared |= _flags(False, "ENCRYPT VERIFY_RECOVER WRAP TRUSTED")
        objects.append(TokenObject(shared, served.public))
    return objects


def certificate_object(certificate: x509.Certificate, owner: ServedKey | None) -> TokenObject:
    """Name it after its key if that is served, since programs pair the two by label or id."""
    if owner:
        label, id, category = owner.label, owner.id, _TOKEN_USER
    else:
        label, id = certificate.subject.human_friendly, certificate.public_key.sha1
        category = _CERTIFICATE_AUTHORITY if certificate.ca else _OTHER_ENTITY
    own: Attributes = {
        Attribute.CLASS: ObjectClass.CERTIFICATE,
        Attribute.CERTIFICATE_TYPE: CertificateType.X_509,
        Attribute.CERTIFICATE_CATEGORY: category,
        Attribute.TRUSTED: False,
        Attribute.VALUE: certificate.dump(),
        Attribute.SUBJECT: certificate.subject.dump(),
        Attribute.ISSUER: certificate.issuer.dump(),
        Attribute.SERIAL_NUMBER: certificate["tbs_certificate"]["serial_number"].dump(),
        PUBLIC_KEY_INFO: certificate.public_key.dump(),
    }
    return TokenObject(_stored(label, id) | own)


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
