"""Unencrypted keys in ASN.1, recognised by their structure.

pyca reads strict DER only, and checks a key before anyone can see its size. So asn1crypto reads
each key first, to refuse what would take too long and to correct what common tools write loosely.
"""

from typing import Any

from asn1crypto import core, keys, parser
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes, PublicKeyTypes

from .._algorithms.catalogue import algorithms
from .._algorithms.dh import DH
from .._algorithms.dsa import DSA
from .._algorithms.rsa import RSA
from .._errors import InvalidInput, Unsupported
from . import limits

_INTEGER, _BITS, _OCTETS, _OID, _SEQUENCE = 2, 3, 4, 6, 16
# Each form is known by the tags of its first fields. The first match counts.
_FORMS = {
    (_INTEGER,) * 9: "RSA private",
    (_INTEGER,) * 6: "DSA private",
    (_INTEGER, _OCTETS): "EC private",
    (_INTEGER, _SEQUENCE, _OCTETS): "PKCS#8",
    (_INTEGER, _SEQUENCE): "PKCS#12",
    (_SEQUENCE, _OCTETS): "encrypted",
    (_SEQUENCE, _BITS): "public",
    (_SEQUENCE, _SEQUENCE, _BITS): "signed",
    (_OID, 0): "PKCS#7",
}
PRIVATE_FORMS = "PKCS#8", "RSA private", "DSA private", "EC private"

_RSA = "1.2.840.113549.1.1.1", "1.2.840.113549.1.1.10"
_EC, _DSA = "1.2.840.10045.2.1", "1.2.840.10040.4.1"
_DH = "1.2.840.113549.1.3.1", "1.2.840.10046.2.1"
_SEED_BYTES = {f"2.16.840.1.101.3.4.3.{last}": 32 for last in (17, 18, 19)}  # ML-DSA
_SEED_BYTES |= {f"2.16.840.1.101.3.4.4.{last}": 64 for last in (2, 3)}  # ML-KEM
_MAX_FIELDS = 12


def fields(der: bytes) -> list[bytes]:
    """Return the encodings of a SEQUENCE's first fields. What follows the SEQUENCE is ignored."""
    if der[:1] != b"\x30":
        raise ValueError
    rest, found = contents(der), list[bytes]()
    while rest and len(found) < _MAX_FIELDS:
        end = parser.peek(rest)
        found.append(rest[:end])
        rest = rest[end:]
    return found


def form_of(der: bytes) -> str | None:
    """Return the name of the data's form, such as "PKCS#8", or None if it has no known form."""
    if der[:1] != b"\x30":
        return None
    tags: tuple[int, ...] = ()
    with limits.ignoring(ValueError):
        tags = tuple(parser.parse(field)[2] for field in fields(limits.require_simple(der)))
    if tags == (_INTEGER, _INTEGER):  # a longer run of integers may be domain parameters
        return "RSA public"
    return next((form for start, form in _FORMS.items() if tags[: len(start)] == start), None)


def private_key(der: bytes) -> PrivateKeyTypes:
    limits.require_within(len(limits.require_simple(der)), limits.MAX_KEY_BYTES, "bytes in one key")
    form, parts = form_of(der), fields(der)
    if form == "RSA private":
        return _rsa_private_key(parts)
    if form == "EC private":
        return serialization.load_der_private_key(_ec_private_key(parts, None), None)
    if form == "DSA private":
        _require_size(DSA, number(parts[1]))
        strict = (core.Integer(number(part)).dump() for part in parts)
        return serialization.load_der_private_key(sequence(*strict), None)
    if form != "PKCS#8":
        raise ValueError
    _, algorithm, value, *_ = parts  # the rest is attributes, or RFC 5958's public key
    oid, key = oid_of(algorithm), core.load(value).native
    if oid in _RSA:
        return _rsa_private_key(fields(key))
    if oid == _EC:
        key = _ec_private_key(fields(key), fields(algorithm)[1])
    elif oid in _SEED_BYTES:
        return _post_quantum_key(algorithm, key)
    return _pkcs8_key(algorithm, key)


def public_key(der: bytes) -> PublicKeyTypes:
    """Read a SubjectPublicKeyInfo, or PKCS#1's public key."""
    limits.require_within(len(limits.require_simple(der)), limits.MAX_KEY_BYTES, "bytes in one key")
    parts = fields(der)
    if form_of(der) == "public":
        algorithm, bits = parts
        if oid_of(algorithm) not in _RSA:
            spki = sequence(_checked(algorithm), parser.emit(0, 0, 3, contents(bits)))
            return serialization.load_der_public_key(spki)
        parts = fields(contents(bits)[1:])
    n, e = map(number, parts)
    return rsa.RSAPublicNumbers(e, n).public_key()


def validated(key: Any) -> PrivateKeyTypes:
    """Check a key that pyca has loaded with `unsafe_skip_rsa_key_validation`."""
    return _validated_rsa(key.private_numbers()) if isinstance(key, rsa.RSAPrivateKey) else key


def _pkcs8_key(algorithm: bytes, key: bytes) -> PrivateKeyTypes:
    pkcs8 = sequence(core.Integer(0).dump(), _checked(algorithm), core.OctetString(key).dump())
    return serialization.load_der_private_key(pkcs8, None)


def _rsa_private_key(parts: list[bytes]) -> rsa.RSAPrivateKey:
    if len(parts) > 9:
        raise Unsupported("the RSA key has more than two primes, which no engine can use")
    _, n, e, d, p, q, dp, dq, q_inverse = map(number, parts)
    public = rsa.RSAPublicNumbers(e, n)
    return _validated_rsa(rsa.RSAPrivateNumbers(p, q, d, dp, dq, q_inverse, public))


def _validated_rsa(numbers: rsa.RSAPrivateNumbers) -> rsa.RSAPrivateKey:
    _require_size(RSA, numbers.public_numbers.n)
    limits.require_within(
        max(numbers.p, numbers.q).bit_length(), limits.MAX_RSA_PRIME_BITS, "bits in a prime"
    )
    with limits.parsing(InvalidInput("the RSA key is damaged: its numbers do not fit together")):
        return numbers.private_key()


def _ec_private_key(parts: list[bytes], curve: bytes | None) -> bytes:
    """Give the scalar its curve's length. PuTTY adds a sign byte, and old OpenSSL dropped zeros."""
    version, scalar, *optional = parts
    curve = curve or next((contents(part) for part in optional if part[0] == 0xA0), None)
    if not curve:
        raise InvalidInput("the EC key does not name its curve")
    size = len(contents(scalar))
    with limits.ignoring(ValueError):  # pyca's error will name a curve that is unknown
        size = keys.ECDomainParameters.load(curve).key_size
    padded = core.OctetString(number(scalar).to_bytes(size))
    return sequence(version, padded.dump(), *optional)


def _post_quantum_key(algorithm: bytes, key: bytes) -> PrivateKeyTypes:
    """Load the seed, which pyca wants alone. OpenSSL writes the expanded key beside it."""
    if len(key) == _SEED_BYTES[oid_of(algorithm)]:
        seed, expanded = key, None
    elif key[:1] == b"\x04":
        raise Unsupported("the file has only the expanded key, and keys are imported by their seed")
    else:
        seed, expanded = map(contents, fields(key)) if key[:1] == b"\x30" else (contents(key), None)
    loaded = _pkcs8_key(algorithm, parser.emit(2, 0, 0, seed))
    public: Any = loaded.public_key()
    # The expanded keys of both families contain the start of the public key.
    if expanded and public.public_bytes_raw()[:32] not in expanded:
        raise InvalidInput("the key is damaged: its seed does not give its expanded key")
    return loaded


def _checked(algorithm: bytes) -> bytes:
    """Refuse domain parameters that no spec has, before pyca spends minutes on testing them."""
    oid, parts = oid_of(algorithm), fields(algorithm)
    if oid == _DSA:
        if len(parts) < 2:
            raise Unsupported("the DSA key lacks its domain parameters")
        _require_size(DSA, number(fields(parts[1])[0]))
    elif oid in _DH:
        groups = [each.spec for each in algorithms() if isinstance(each.spec, DH)]
        p, g, *_ = fields(parts[1])
        if (number(p), number(g)) not in [(group.prime, 2) for group in groups]:
            names = ", ".join(group.group for group in groups)
            raise Unsupported(f"the key's DH group is not one of {names}")
    elif oid != _EC:
        parts = [part for part in parts if part != core.Null().dump()]  # as Java 11 adds to X25519
    return sequence(*parts)


def _require_size(spec: type[RSA | DSA], modulus: int) -> None:
    try:
        spec(modulus.bit_length())
    except InvalidInput as error:
        raise Unsupported(str(error)) from None


def contents(der: bytes) -> bytes:
    return bytes(parser.parse(der)[4])


def number(der: bytes) -> int:
    """Read an unsigned number, as OpenSSL does: some tools leave the sign byte out."""
    return int.from_bytes(contents(der))


def oid_of(algorithm: bytes) -> str:
    return str(core.ObjectIdentifier.load(fields(algorithm)[0]).dotted)


def sequence(*parts: bytes) -> bytes:
    return bytes(parser.emit(0, 1, 16, b"".join(parts)))
