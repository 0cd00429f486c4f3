"""Building certificates and requests with pyca, signed by a key of any engine."""

from argparse import Namespace
from datetime import UTC, datetime, timedelta
from typing import Any

from asn1crypto.core import OctetBitString
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID

import cryptoframe as cf
from cryptoframe.provider import Certificate
from cryptoframe.tools import der, hash_of

from .._file_commands import signature_mechanism
from .facts import extension, may_issue

PURPOSES = {
    "server": ExtendedKeyUsageOID.SERVER_AUTH,
    "client": ExtendedKeyUsageOID.CLIENT_AUTH,
    "code": ExtendedKeyUsageOID.CODE_SIGNING,
    "email": ExtendedKeyUsageOID.EMAIL_PROTECTION,
}
LEAF_DAYS, CA_DAYS = 365, 3650

_ISSUER, _SUBJECT = 3, 5  # their positions in a TBSCertificate
_CLOCK_SKEW = timedelta(minutes=5)


def request(key: cf.PrivateKey, options: Namespace) -> bytes:
    """Return a request in PEM, for the names in the options."""
    signed = _signed(x509.CertificateSigningRequestBuilder(), key, options)
    return bytes(signed.public_bytes(Encoding.PEM))


def self_sign(key: cf.PrivateKey, options: Namespace) -> Certificate:
    builder = _builder(options, key.public_key().as_cryptography(), options.subject)
    signed = _signed(builder.not_valid_after(_end(options)), key, options)
    return Certificate(signed.public_bytes(Encoding.DER))


def issue(
    key: cf.PrivateKey, options: Namespace, ca: Certificate, public: Any, subject: bytes
) -> Certificate:
    """Certify `public` for no longer than the CA's certificate lasts. `subject` is in DER."""
    _require_authority(issuer := ca.readable(), options)
    builder = _builder(options, public, issuer.subject)
    builder = builder.not_valid_after(min(_end(options), issuer.not_valid_after_utc))
    # The CA's key identifier is copied and not computed, because tools compute it differently.
    if identifier := extension(issuer, x509.SubjectKeyIdentifier):
        authority = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(identifier)
        builder = builder.add_extension(authority, critical=False)
    signed = _signed(builder, key, options).public_bytes(Encoding.DER)
    # pyca rewrites a loosely encoded name, but many verifiers compare names byte for byte.
    body, algorithm, _ = der.fields(signed)
    fields = der.fields(body)
    fields[_ISSUER], fields[_SUBJECT] = ca.subject, subject
    if (exact := der.sequence(*fields)) != body:
        signature = key.sign(exact, signature_mechanism(key.spec, options))
        signed = der.sequence(exact, algorithm, OctetBitString(signature).dump())
    return Certificate(signed)


def _end(options: Namespace) -> datetime:
    return datetime.now(UTC) + timedelta(options.days or (CA_DAYS if options.ca else LEAF_DAYS))


def _require_authority(issuer: x509.Certificate, options: Namespace) -> None:
    """Refuse to issue what no verifier would accept."""
    if not may_issue(issuer):
        hint = "`cryptoframe certificate self-sign --ca` makes one"
        raise cf.InvalidInput("the key's certificate is not a CA's", hint=hint)
    if issuer.not_valid_after_utc < datetime.now(UTC):
        raise cf.InvalidInput(f"the CA's certificate expired on {issuer.not_valid_after_utc:%F}")
    if options.ca and not may_issue(issuer, authorities_below=1):
        raise cf.InvalidInput("the CA's path length is 0, so it cannot certify another CA")
    if options.subject == issuer.subject and not options.ca:
        hint = "give another with --subject"
        raise cf.InvalidInput("the request has the same subject as the CA", hint=hint)


def _builder(options: Namespace, public: Any, issuer: x509.Name) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=options.ca,
        crl_sign=options.ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        x509.CertificateBuilder(issuer, None, public, x509.random_serial_number())
        .not_valid_before(datetime.now(UTC) - _CLOCK_SKEW)
        .add_extension(x509.BasicConstraints(options.ca, options.path_length), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
    )
    is_host = any(isinstance(name, x509.DNSName | x509.IPAddress) for name in options.san or ())
    purposes = options.purpose or (("server", "client") if is_host and not options.ca else ())
    if oids := [oid for name, oid in PURPOSES.items() if name in purposes]:
        builder = builder.add_extension(x509.ExtendedKeyUsage(oids), critical=False)
    return builder


def _signed(builder: Any, key: cf.PrivateKey, options: Namespace) -> Any:
    """Add the subject's names to one of pyca's builders, and sign it."""
    builder = builder.subject_name(options.subject)
    if options.san:  # RFC 5280 makes the extension critical if there is no subject
        names = x509.SubjectAlternativeName(options.san)
        builder = builder.add_extension(names, critical=not options.subject)
    mechanism = signature_mechanism(key.spec, options)
    if (name := hash_of(mechanism)) == "sha1":
        raise cf.Unsupported("certificates are not signed with SHA-1")
    hash, scheme = getattr(hashes, name.upper())() if name else None, None
    if hash and isinstance(mechanism, cf.PSS):
        scheme = padding.PSS(padding.MGF1(hash), padding.PSS.DIGEST_LENGTH)
    return builder.sign(key.as_cryptography(), hash, rsa_padding=scheme)
