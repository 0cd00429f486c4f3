"""X.509 certificates and requests, kept as the very bytes that were signed.

Java, Windows and secure chips write encodings that OpenSSL accepts and pyca refuses. So asn1crypto
reads these objects, one field at a time, and pyca is asked only when a caller wants its object.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

from asn1crypto import algos, csr, pem, x509
from cryptography import x509 as pyca
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import dsa, ec, padding, rsa
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes

from .._errors import Error, InvalidInput, raised_by_signal_handler
from . import der
from .limits import ignore_warnings, parsing, require_simple, require_within

Pyca = TypeVar("Pyca", pyca.Certificate, pyca.CertificateSigningRequest)

_MAX_DECODED_BYTES = 1 << 15
_PRINTABLE_STRING = re.compile(r"[A-Za-z0-9 '()+,./:=?-]*")
_FIELDS_BY_PYCA_NAME = {
    "signature_alg": "signature algorithm",
    "::serial": "serial number",
    "version": "version",
    "::validity": "validity",
    "::spki": "public key",
    "extension": "extensions",
    "::attributes": "attributes",
    "::issuer": "issuer name",
    "::subject": "subject name",
    "attributetypevalue": "subject or issuer name",
}


class Signed(Generic[Pyca]):
    """A certificate or a request. Its fields are the DER that it was made of, unchanged."""

    _kind: ClassVar[str]
    _structure: ClassVar[Any]
    _load_pyca: ClassVar[Any]

    subject: bytes
    public_key_info: bytes

    def __init__(self, encoded: bytes) -> None:
        """Parse DER, ignoring any bytes after its end. Raise `InvalidInput` if it is damaged."""
        with parsing(InvalidInput(f"the data is not a {self._kind}, or is damaged")):
            self.der = require_simple(encoded)
            self._body, self._algorithm, self._signature = der.fields(self.der)
            self._take_fields(der.fields(self._body))

    def _take_fields(self, fields: list[bytes]) -> None:
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Signed) and self.der == other.der

    def __hash__(self) -> int:
        return hash(self.der)

    def pem(self) -> bytes:
        return bytes(pem.armor(self._kind.upper(), self.der))

    def public_key(self) -> PublicKeyTypes:
        """Return the subject's key, or raise `InvalidInput` or `Unsupported`."""
        ignore_warnings()
        with parsing(InvalidInput(f"the {self._kind}'s public key is damaged")):
            return der.public_key(self.public_key_info)

    @cached_property
    def public(self) -> PublicKeyTypes | None:
        """The subject's key, or None if it is damaged or of an unknown kind."""
        with suppress(Error):
            return self.public_key()
        return None

    def is_signed_by(self, key: Any) -> bool:
        """Return whether pyca's public key made the signature, with any hash, even a weak one."""
        with suppress(Error, InvalidSignature), parsing(Error()):
            arguments = _verifying_arguments(key, algos.SignedDigestAlgorithm.load(self._algorithm))
            key.verify(der.contents(self._signature)[1:], self._body, *arguments)
            return True
        return False

    @property
    def signature_hash(self) -> str | None:
        """The name of the signature's hash, such as "sha256", or None if it is not known."""
        with suppress(Error), parsing(Error()):
            return str(algos.SignedDigestAlgorithm.load(self._algorithm).hash_algo)
        return None

    def as_cryptography(self) -> Pyca:
        """Return pyca's object for these bytes, or raise `InvalidInput` that names the field."""
        return self._to_pyca(self.der)

    def readable(self) -> Pyca:
        """Return a pyca object whose names and extensions can be read.

        It may be a copy in strict DER, so never store, export or verify it.
        """
        with suppress(InvalidInput):
            return self._fully_parsed(self.as_cryptography())
        encoded = self.der
        with suppress(InvalidInput), parsing(InvalidInput()):
            encoded = _in_strict_der(self._decoded())
        return self._fully_parsed(self._to_pyca(encoded))

    def _decoded(self) -> Any:
        """Return asn1crypto's object. `require_simple` has not seen inside the extensions."""
        require_within(len(self.der), _MAX_DECODED_BYTES, "bytes")
        return self._structure.load(self.der)

    def _to_pyca(self, encoded: bytes) -> Pyca:
        ignore_warnings()
        try:
            loaded: Pyca = type(self)._load_pyca(encoded)
        except (ValueError, pyca.InvalidVersion) as error:
            if raised_by_signal_handler(error):
                raise
            raise self._refusal(refused_field(error)) from error
        return loaded

    def _fully_parsed(self, loaded: Pyca) -> Pyca:
        for field in ("subject", "issuer", "extensions"):  # pyca parses these on first use
            with parsing(self._refusal(field)):
                getattr(loaded, field, None)
        return loaded

    def _refusal(self, field: str) -> InvalidInput:
        return InvalidInput(f"pyca/cryptography refuses the encoding of the {self._kind}'s {field}")


class CertificateRequest(Signed[pyca.CertificateSigningRequest]):
    """A PKCS#10 request."""

    _kind = "certificate request"
    _structure = csr.CertificationRequest
    _load_pyca = pyca.load_der_x509_csr

    def _take_fields(self, fields: list[bytes]) -> None:
        _, self.subject, self.public_key_info = fields[:3]
        if len(fields) > 4:
            raise ValueError


class Certificate(Signed[pyca.Certificate]):
    """An X.509 certificate, as any tool wrote it.

    `der` is the whole of it. `subject`, `issuer`, `serial_number` and `public_key_info` are the
    exact DER of those fields, which is what tokens are searched by.
    """

    _kind = "certificate"
    _structure = x509.Certificate
    _load_pyca = pyca.load_der_x509_certificate

    def _take_fields(self, fields: list[bytes]) -> None:
        start = 1 if fields[0][0] == 0xA0 else 0  # version 1 is not stated
        self.serial_number, _, self.issuer, self._validity, *rest = fields[start:]
        self.subject, self.public_key_info = rest[:2]
        if self._validity[0] != 0x30:  # a revocation list has a date here, and not a SEQUENCE
            raise ValueError

    @cached_property
    def validity(self) -> tuple[datetime, datetime]:
        """When it starts and ends. One whose dates cannot be read counts as long expired."""
        with suppress(Error), parsing(Error()):
            start, end = x509.Validity.load(self._validity).native.values()
            return start.astimezone(UTC), end.astimezone(UTC)
        return datetime.min.replace(tzinfo=UTC), datetime.min.replace(tzinfo=UTC)

    @cached_property
    def key_identifiers(self) -> tuple[bytes | None, bytes | None]:
        """The identifiers of the subject's key and of the issuer's, where it states them."""
        with suppress(Error), parsing(Error()):
            parsed = self._decoded()
            return parsed.key_identifier, parsed.authority_key_identifier
        return None, None


def refused_field(error: Exception) -> str:
    """Return the name of the field that one of pyca's parsing errors is about."""
    fields = (field for name, field in _FIELDS_BY_PYCA_NAME.items() if name in str(error).lower())
    return next(fields, "structure")


def _verifying_arguments(key: object, algorithm: algos.SignedDigestAlgorithm) -> tuple[object, ...]:
    """Return the arguments that follow the data in pyca's `verify`."""
    if not isinstance(key, rsa.RSAPublicKey | ec.EllipticCurvePublicKey | dsa.DSAPublicKey):
        return ()
    hash = getattr(hashes, algorithm.hash_algo.upper())()
    if not isinstance(key, rsa.RSAPublicKey):
        return (hash if isinstance(key, dsa.DSAPublicKey) else ec.ECDSA(hash),)
    if algorithm.signature_algo != "rsassa_pss":
        return padding.PKCS1v15(), hash
    parameters = algorithm["parameters"].native
    mask_hash = getattr(hashes, parameters["mask_gen_algorithm"]["parameters"]["algorithm"].upper())
    return padding.PSS(padding.MGF1(mask_hash()), parameters["salt_length"]), hash


def _in_strict_der(signed: Any) -> bytes:
    """Encode asn1crypto's object anew, which sorts names and leaves defaults out."""
    body = signed[0]
    for field in [signed[1], *(body[name] for name in body)]:
        if isinstance(field, algos.SignedDigestAlgorithm) and "rsa" not in field.signature_algo:
            field["parameters"] = None
        elif isinstance(field, x509.Name):
            for attribute in (attribute for part in field.chosen for attribute in part):
                value = attribute["value"]
                is_string = isinstance(value, x509.DirectoryString)
                if is_string and not _PRINTABLE_STRING.fullmatch(value.native):
                    attribute["value"] = x509.DirectoryString("utf8_string", value.native)
    signed.native  # noqa: B018 (only the fields that have been parsed are encoded anew)
    return bytes(signed.dump(force=True))
