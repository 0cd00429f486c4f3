"""X.509 certificates, alone and in chains: PEM, DER, PKCS#7 and PKCS#12."""

from collections.abc import Iterable
from typing import Any

from asn1crypto import cms
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from .._errors import InvalidInput
from .._util.arguments import as_bytes
from . import der, pem, pkcs12
from .chains import in_issuing_order
from .limits import MAX_FILE_BYTES, MAX_ITEMS, parsing, require_within
from .signed import Certificate, CertificateRequest


def load_certificates(chain: Any, password: bytes | None = None) -> list[Certificate]:
    """Read a certificate, pyca's or ours, a file's content, or a list of those, in that order.

    PKCS#7 and PKCS#12 keep no order, so their certificates are put in issuing order.
    """
    found: list[Certificate] = []
    size = 0
    for item in chain if isinstance(chain, list | tuple) else [chain]:
        if isinstance(item, x509.Certificate):
            item = item.public_bytes(Encoding.DER)
        elif isinstance(item, Certificate):
            item = item.der
        content = as_bytes(item, "a certificate that is not one of pyca's objects", MAX_FILE_BYTES)
        require_within(size := size + len(content), MAX_FILE_BYTES, "bytes of certificates")
        found += _from_file(content, password)
        require_within(len(found), MAX_ITEMS, "certificates")
    return found


def load_request(content: bytes) -> CertificateRequest:
    """Read a file that has one request, in PEM or DER. Its signature is not checked here."""
    if blocks := pem.blocks(content):
        requests = [block for block in blocks if block.label.endswith("CERTIFICATE REQUEST")]
        if len(requests) != 1:
            raise InvalidInput(f"the file must have one certificate request, not {len(requests)}")
        content = requests[0].der()
    return CertificateRequest(content)


def in_blocks(blocks: Iterable[pem.Block]) -> list[Certificate]:
    found = []
    for block in blocks:
        try:
            if block.label.endswith(("CERTIFICATE", "PKCS7")):
                encoded = block.der()
                is_bundle = der.form_of(encoded) == "PKCS#7"
                found += _from_pkcs7(encoded) if is_bundle else [Certificate(encoded)]
        except InvalidInput:
            raise block.damaged() from None
    return found


def _from_file(content: bytes, password: bytes | None) -> list[Certificate]:
    if blocks := pem.blocks(content):
        if not (found := in_blocks(blocks)):
            labels = ", ".join(dict.fromkeys(block.label for block in blocks))
            raise InvalidInput(f"the file has no certificate, only {labels}")
        return found
    form = der.form_of(content)
    if form == "PKCS#12":
        bundle = pkcs12.load(content, password)
        public = bundle.key.public_key() if bundle.key else None
        found = in_issuing_order(bundle.certificates(), public)
    elif content and form not in ("signed", "PKCS#7"):
        raise InvalidInput("the data is not a certificate: PEM, DER, PKCS#7 or PKCS#12")
    else:
        found = _from_pkcs7(content) if form == "PKCS#7" else _concatenated(content)
    if not found:
        raise InvalidInput("the file has no certificate")
    return found


def _from_pkcs7(content: bytes) -> list[Certificate]:
    with parsing(InvalidInput("the PKCS#7 file is damaged")):
        bundle = cms.ContentInfo.load(content)["content"]["certificates"]
        return in_issuing_order(_concatenated(bundle.contents))


def _concatenated(content: bytes) -> list[Certificate]:
    """Read certificates that follow one another, up to a line end or a secure chip's padding."""
    found = []
    while content.strip(b"\x00\xff \t\r\n"):
        found.append(Certificate(content))
        require_within(len(found), MAX_ITEMS, "certificates")
        content = content[len(found[-1].der) :]
    return found
