"""X.509 certificates, alone and in chains: PEM, DER, PKCS#7 and PKCS#12."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from asn1crypto import cms
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from .._errors import Error, InvalidInput
from .._util.arguments import as_bytes
from . import der, pem, pkcs12
from .limits import (
    MAX_FILE_BYTES,
    MAX_ITEMS,
    ignore_warnings,
    parsing,
    require_simple,
    require_within,
)

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes


def load_chain(chain: Any, password: bytes | None = None) -> list[x509.Certificate]:
    """Read pyca's certificate, a file's content, or a list of those, in the order given.

    PKCS#7 and PKCS#12 keep no order, so their certificates are put in issuing order.
    """
    ignore_warnings()
    found: list[x509.Certificate] = []
    size = 0
    for item in chain if isinstance(chain, list | tuple) else [chain]:
        if isinstance(item, x509.Certificate):
            item = item.public_bytes(Encoding.DER)
        content = as_bytes(item, "a certificate that is not one of pyca's objects", MAX_FILE_BYTES)
        require_within(size := size + len(content), MAX_FILE_BYTES, "bytes of certificates")
        found += _from_file(content, password)
        require_within(len(found), MAX_ITEMS, "certificates")
    return found


def from_blocks(blocks: Iterable[pem.Block]) -> list[x509.Certificate]:
    found = []
    for block in blocks:
        if block.label.endswith(("CERTIFICATE", "PKCS7")):
            with parsing(block.damaged()):
                encoded = block.der()  # OpenSSL's trust settings may follow the certificate
                found += _from_der(require_simple(encoded))
    return found


def public_key(certificate: x509.Certificate) -> PublicKeyTypes:
    """Return the subject's key, under the limits of any other public key."""
    with parsing(InvalidInput("the certificate's public key is damaged")):
        fields = der.fields(certificate.tbs_certificate_bytes)
        return der.public_key(fields[6 if fields[0][0] == 0xA0 else 5])  # version 1 is not stated


def in_issuing_order(
    certificates: list[x509.Certificate], key: PublicKeyTypes | None = None
) -> list[x509.Certificate]:
    """Put the leaf first, then its issuers, then the rest. With no leaf for `key`, return none."""
    with parsing(InvalidInput("a certificate's name is damaged")):
        rest = {
            each: (each.subject.public_bytes(), each.issuer.public_bytes()) for each in certificates
        }
    issuers = {issuer for subject, issuer in rest.values() if issuer != subject}
    if key is None:
        leaves = [each for each in rest if rest[each][0] not in issuers] or list(rest)
    else:
        leaves = [each for each in rest if _certifies(each, key)]
    chain = []
    while leaves:
        chain.append(leaves[0])
        _, issuer = rest.pop(leaves[0])
        leaves = [each for each, (subject, _) in rest.items() if subject == issuer]
    return chain + list(rest) if chain else []


def _certifies(certificate: x509.Certificate, key: PublicKeyTypes) -> bool:
    with suppress(Error):
        return public_key(certificate) == key
    return False


def _from_file(content: bytes, password: bytes | None) -> list[x509.Certificate]:
    if blocks := pem.blocks(content):
        if not (found := from_blocks(blocks)):
            labels = ", ".join(dict.fromkeys(block.label for block in blocks))
            raise InvalidInput(f"the file has no certificate, only {labels}")
        return found
    if der.form_of(content) == "PKCS#12":
        key, found = pkcs12.load(content, password)
        found = in_issuing_order(found, key.public_key() if key else None)
    else:
        with parsing(InvalidInput("the data is not a certificate: PEM, DER, PKCS#7 or PKCS#12")):
            found = _from_der(content)
    if not found:
        raise InvalidInput("the file has no certificate")
    return found


def _from_der(content: bytes) -> list[x509.Certificate]:
    if der.form_of(content) == "PKCS#7":
        bundle = cms.ContentInfo.load(content)["content"]["certificates"]
        require_within(len(bundle), MAX_ITEMS, "certificates")
        return in_issuing_order([x509.load_der_x509_certificate(each.dump()) for each in bundle])
    found = []
    while content.strip():  # several may follow one another, and then a line end
        end = len(require_simple(content))
        found.append(x509.load_der_x509_certificate(content[:end]))
        require_within(len(found), MAX_ITEMS, "certificates")
        content = content[end:]
    return found
