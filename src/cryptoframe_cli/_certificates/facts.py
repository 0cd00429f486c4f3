"""What the commands read from a certificate or a request."""

import hashlib
from typing import Any, TypeVar

from cryptography import x509

import cryptoframe as cf
from cryptoframe.provider import Certificate

from .names import alternative_name_text, subject_text

Extension = TypeVar("Extension", bound=x509.ExtensionType)


def extension(signed: Any, kind: type[Extension]) -> Extension | None:
    return next((each.value for each in signed.extensions if isinstance(each.value, kind)), None)


def facts_of(der: bytes) -> dict[str, Any]:
    """Return the facts to show. A certificate that pyca cannot read has no names among them."""
    facts = {"sha256": hashlib.sha256(der).hexdigest()}
    try:
        start, end = (certificate := Certificate(der)).validity
        facts |= {"not_before": start.isoformat(), "not_after": end.isoformat()}
        readable = certificate.readable()
    except cf.InvalidInput as error:
        return {"subject": f"({error})", "alternative_names": [], **facts}
    constraints = extension(readable, x509.BasicConstraints)
    names = extension(readable, x509.SubjectAlternativeName) or ()
    return {
        "subject": subject_text(readable.subject),
        "issuer": subject_text(readable.issuer),
        "alternative_names": list(map(alternative_name_text, names)),
        "ca": bool(constraints and constraints.ca),
        "serial": f"{readable.serial_number:x}",
        **facts,
    }


def may_issue(issuer: x509.Certificate, authorities_below: int = 0) -> bool:
    """Return whether this is a CA's certificate, whose path length allows that many more CAs."""
    constraints, usage = extension(issuer, x509.BasicConstraints), extension(issuer, x509.KeyUsage)
    if not (constraints and constraints.ca) or (usage and not usage.key_cert_sign):
        return False
    return constraints.path_length is None or constraints.path_length >= authorities_below
