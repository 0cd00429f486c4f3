"""Reading the certificates and requests that users give, and describing them."""

from typing import Any

from asn1crypto import parser
from cryptography import x509
from cryptography.hazmat.primitives import hashes

import cryptoframe as cf
from cryptoframe._algorithms import family_of, spec_of
from cryptoframe._formats import certificates, der, pem
from cryptoframe._formats.limits import MAX_FILE_BYTES, parsing

from .. import _options
from . import builders
from .names import alternative_name_text, subject_text


def read_chain(name: str) -> list[x509.Certificate]:
    content = _options.small_file(name, MAX_FILE_BYTES, "certificates")
    try:
        return certificates.load_chain(content)
    except cf.AuthenticationFailed:
        hint = "`cryptoframe import` reads a PKCS#12 file, with its certificates"
        raise cf.InvalidInput(f"{name} is encrypted", hint=hint) from None
    except cf.InvalidInput as error:
        raise cf.InvalidInput(f"{name}: {error}") from None


def read_request(name: str, *, allow_weak: bool) -> x509.CertificateSigningRequest:
    """Return a request that its own key has signed."""
    content = _options.small_file(name, MAX_FILE_BYTES, "a certificate request")
    if blocks := pem.blocks(content):
        requests = [block for block in blocks if block.label.endswith("CERTIFICATE REQUEST")]
        if len(requests) != 1:
            raise cf.InvalidInput(f"{name} must have one certificate request, not {len(requests)}")
        content = requests[0].der()
    with parsing(cf.InvalidInput(f"{name} is not a certificate request, or is damaged")):
        request = x509.load_der_x509_csr(content[: parser.peek(content)])
        subject_text(request.subject), request.extensions
        spec = spec_of(der.public_key(der.fields(request.tbs_certrequest_bytes)[2]))
        is_signed = request.is_signature_valid
    if not is_signed:
        raise cf.InvalidInput(f"{name} is not signed by its own key, or is signed with SHA-1")
    if (weakness := family_of(spec).weakness(spec)) and not allow_weak:
        raise cf.Unsupported(f"{name}: {weakness}", needs="allow_weak")
    return request


def described(certificate: x509.Certificate) -> dict[str, Any]:
    with parsing(cf.InvalidInput("a certificate is damaged")):
        constraints = builders.extension(certificate, x509.BasicConstraints)
        names = builders.extension(certificate, x509.SubjectAlternativeName) or ()
        return {
            "subject": subject_text(certificate.subject),
            "issuer": subject_text(certificate.issuer),
            "alternative_names": list(map(alternative_name_text, names)),
            "ca": bool(constraints and constraints.ca),
            "serial": f"{certificate.serial_number:x}",
            "not_before": certificate.not_valid_before_utc.isoformat(),
            "not_after": certificate.not_valid_after_utc.isoformat(),
            "sha256": certificate.fingerprint(hashes.SHA256()).hex(),
        }
