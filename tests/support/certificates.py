"""Certificates and requests, also in the loose encodings that Java, Windows and chips write."""

import os
from datetime import UTC, datetime, timedelta

from asn1crypto import core
from asn1crypto.parser import emit
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def sequence(*parts):
    """Encode a SEQUENCE. A number stands for an INTEGER, and text for an OBJECT IDENTIFIER."""
    encode = {int: lambda n: core.Integer(n).dump(), str: lambda s: core.ObjectIdentifier(s).dump()}
    return emit(0, 1, 16, b"".join(encode.get(type(part), bytes)(part) for part in parts))


def octets(data):
    return core.OctetString(data).dump()


def common_name(text, string=core.UTF8String, then=b""):
    return sequence(emit(0, 1, 17, sequence("2.5.4.3", string(text).dump()) + then))


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


ECDSA_SHA256 = "1.2.840.10045.4.3.2"
IS_CA = sequence("2.5.29.19", b"\1\1\xff", octets(sequence(b"\1\1\xff")))
_COUNTRY = sequence("2.5.4.6", core.PrintableString("NZ").dump())
_HOST = octets(sequence(emit(2, 0, 2, b"localhost")))

LOOSE = {
    "signature algorithm": {"algorithm": sequence(ECDSA_SHA256, core.Null().dump())},
    "subject name": {"subject": common_name("localhost", then=_COUNTRY)},
    "subject or issuer name": {"subject": common_name("local_host", core.PrintableString)},
    "extensions": {"extensions": [sequence("2.5.29.17", b"\1\1\0", _HOST)]},
}
"""Arguments for `certificate` and `request`, by the field that pyca refuses them for."""


def certificate(key, subject="localhost", *, by=None, days=(-1, 1), extensions=(), algorithm=None):
    """Certify an EC key. `by` is the issuer's key and name, and defaults to the subject's."""
    signer, issuer = by or (key, subject)
    algorithm = algorithm or sequence(ECDSA_SHA256)
    now = datetime.now(UTC).replace(microsecond=0)
    body = sequence(
        emit(2, 1, 0, core.Integer(2).dump()),
        int.from_bytes(b"\1" + os.urandom(8)),
        algorithm,
        _name(issuer),
        sequence(*(core.UTCTime(now + timedelta(each)).dump() for each in days)),
        _name(subject),
        _key_info(key),
        emit(2, 1, 3, sequence(*extensions)) if extensions else b"",
    )
    return _signed(body, signer, algorithm)


def request(key, subject="localhost", *, extensions=(), algorithm=None):
    wanted = sequence("1.2.840.113549.1.9.14", emit(0, 1, 17, sequence(*extensions)))
    body = sequence(0, _name(subject), _key_info(key), emit(2, 1, 0, wanted if extensions else b""))
    return _signed(body, key, algorithm or sequence(ECDSA_SHA256))


def _name(name):
    return common_name(name) if isinstance(name, str) else name


def _key_info(key):
    spki = serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_key().public_bytes(serialization.Encoding.DER, spki)


def _signed(body, key, algorithm):
    signature = key.sign(body, ec.ECDSA(hashes.SHA256()))
    return sequence(body, algorithm, core.OctetBitString(signature).dump())
