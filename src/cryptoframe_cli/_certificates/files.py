"""Reading the certificates and requests that users give, and describing them."""

import hashlib
from typing import Any

from cryptography import x509

import cryptoframe as cf
from cryptoframe._algorithms import family_of, spec_of
from cryptoframe._formats.certificates import load_certificates, load_request
from cryptoframe._formats.limits import MAX_FILE_BYTES
from cryptoframe._formats.signed import Certificate, CertificateRequest

from .. import _options
from . import builders
from .names import alternative_name_text, subject_text


def read_chain(name: str) -> list[Certificate]:
    content = _options.small_file(name, MAX_FILE_BYTES, "certificates")
    try:
        return load_certificates(content)
    except cf.AuthenticationFailed:
        hint = "`cryptoframe import` reads a PKCS#12 file, with its certificates"
        raise cf.InvalidInput(f"{name} is encrypted", hint=hint) from None
    except cf.InvalidInput as error:
        raise cf.InvalidInput(f"{name}: {error}") from None


def read_request(name: str, *, allow_weak: bool) -> CertificateRequest:
    """Read a request, and check that its own key has signed it."""
    content = _options.small_file(name, MAX_FILE_BYTES, "a certificate request")
    try:
        request = load_request(content)
        public = request.public_key()
    except cf.InvalidInput as error:
        raise cf.InvalidInput(f"{name}: {error}") from None
    if not request.is_signed_by(public):
        raise cf.InvalidInput(f"{name} is not signed by its own key")
    if request.signature_hash in ("md5", "sha1"):
        raise cf.InvalidInput(f"{name} is signed with {request.signature_hash}, which is broken")
    spec = spec_of(public)
    if (weakness := family_of(spec).weakness(spec)) and not allow_weak:
        raise cf.Unsupported(f"{name}: {weakness}", needs="allow_weak")
    return request


def described(certificate: Certificate) -> dict[str, Any]:
    """Return the facts to show. A certificate that pyca cannot read has no names among them."""
    start, end = certificate.validity
    facts = {
        "not_before": start.isoformat(),
        "not_after": end.isoformat(),
        "sha256": hashlib.sha256(certificate.der).hexdigest(),
    }
    try:
        readable = certificate.readable()
    except cf.InvalidInput as error:
        return {"subject": f"({error})", "alternative_names": [], **facts}
    constraints = builders.extension(readable, x509.BasicConstraints)
    names = builders.extension(readable, x509.SubjectAlternativeName) or ()
    return {
        "subject": subject_text(readable.subject),
        "issuer": subject_text(readable.issuer),
        "alternative_names": list(map(alternative_name_text, names)),
        "ca": bool(constraints and constraints.ca),
        "serial": f"{readable.serial_number:x}",
        **facts,
    }
