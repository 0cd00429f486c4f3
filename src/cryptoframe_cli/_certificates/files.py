"""Reading certificate requests, and describing certificates."""

import hashlib
from typing import Any

from cryptography import x509

import cryptoframe as cf
from cryptoframe.provider import Certificate, spec_of
from cryptoframe.tools import CertificateRequest, family_of, load_request

from .. import _files
from . import builders
from .names import alternative_name_text, subject_text


def read_request(name: str, *, allow_weak: bool) -> CertificateRequest:
    """Read a request, and check that its own key has signed it."""
    content = _files.read_small(name, "a certificate request")
    with _files.named_in_errors(name):
        request = load_request(content)
        if not request.is_signed_by(public := request.public_key()):
            raise cf.InvalidInput("the request is not signed by its own key")
        if request.signature_hash in ("md5", "sha1"):
            raise cf.InvalidInput(f"the request is signed with the broken {request.signature_hash}")
        spec = spec_of(public)
        if (weakness := family_of(spec).weakness(spec)) and not allow_weak:
            raise cf.Unsupported(weakness, needs="allow_weak")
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
