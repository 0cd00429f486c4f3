"""Building certificates and requests with pyca, signed by a key of any engine."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from asn1crypto.core import OctetBitString
from asn1crypto.parser import emit
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID

import cryptoframe as cf
from cryptoframe.provider import Certificate
from cryptoframe.tools import der_fields, hash_of

PURPOSES = {
    "server": ExtendedKeyUsageOID.SERVER_AUTH,
    "client": ExtendedKeyUsageOID.CLIENT_AUTH,
    "code": ExtendedKeyUsageOID.CODE_SIGNING,
    "email": ExtendedKeyUsageOID.EMAIL_PROTECTION,
}

_ISSUER, _SUBJECT = 3, 5  # their positions in a TBSCertificate
_CLOCK_SKEW = timedelta(minutes=5)
_Extension = TypeVar("_Extension", bound=x509.ExtensionType)


@dataclass(frozen=True)
class Profile:
    """What a certificate says about its subject."""

    subject: x509.Name
    alternative_names: Sequence[x509.GeneralName]
    purposes: Collection[str] = ()
    ca: bool = False
    path_length: int | None = None
    encoded_subject: bytes | None = None
    """The subject exactly as a request has it."""


def request(
    key: cf.PrivateKey, mechanism: cf.Mechanism, profile: Profile
) -> x509.CertificateSigningRequest:
    builder = x509.CertificateSigningRequestBuilder().subject_name(profile.subject)
    if profile.alternative_names:
        builder = builder.add_extension(*_alternative_names(profile))
    return builder.sign(**_signing_arguments(key, mechanism))


def self_sign(
    key: cf.PrivateKey, mechanism: cf.Mechanism, profile: Profile, days: int
) -> Certificate:
    builder = _builder(profile, key.public_key().as_cryptography()).issuer_name(profile.subject)
    builder = builder.not_valid_after(datetime.now(UTC) + timedelta(days))
    return Certificate(
        builder.sign(**_signing_arguments(key, mechanism)).public_bytes(Encoding.DER)
    )


def issue(
    key: cf.PrivateKey,
    mechanism: cf.Mechanism,
    ca: Certificate,
    profile: Profile,
    public: CertificatePublicKeyTypes,
    days: int,
) -> Certificate:
    """Certify `public` with the CA's key, for no longer than the CA's own certificate lasts."""
    issuer = ca.readable()
    _require_authority(issuer, profile)
    end = min(datetime.now(UTC) + timedelta(days), issuer.not_valid_after_utc)
    builder = _builder(profile, public).issuer_name(issuer.subject).not_valid_after(end)
    # The CA's key identifier is copied and not computed, because tools compute it differently.
    if identifier := extension(issuer, x509.SubjectKeyIdentifier):
        authority = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(identifier)
        builder = builder.add_extension(authority, critical=False)
    signed = builder.sign(**_signing_arguments(key, mechanism)).public_bytes(Encoding.DER)
    # pyca rewrites a loosely encoded name, but many verifiers compare names byte for byte.
    body, algorithm, _ = der_fields(signed)
    fields = der_fields(body)
    fields[_ISSUER], fields[_SUBJECT] = ca.subject, profile.encoded_subject or fields[_SUBJECT]
    if (exact := _sequence(*fields)) != body:
        signed = _sequence(exact, algorithm, OctetBitString(key.sign(exact, mechanism)).dump())
    return Certificate(signed)


def _sequence(*fields: bytes) -> bytes:
    return bytes(emit(0, 1, 16, b"".join(fields)))


def extension(
    signed: x509.Certificate | x509.CertificateSigningRequest, kind: type[_Extension]
) -> _Extension | None:
    try:
        return signed.extensions.get_extension_for_class(kind).value
    except x509.ExtensionNotFound:
        return None


def _require_authority(issuer: x509.Certificate, profile: Profile) -> None:
    """Refuse to issue what no verifier would accept."""
    constraints, usage = extension(issuer, x509.BasicConstraints), extension(issuer, x509.KeyUsage)
    if not (constraints and constraints.ca) or (usage and not usage.key_cert_sign):
        hint = "`cryptoframe certificate self-sign --ca` makes one"
        raise cf.InvalidInput("the key's certificate is not a CA's", hint=hint)
    if issuer.not_valid_after_utc < datetime.now(UTC):
        raise cf.InvalidInput(f"the CA's certificate expired on {issuer.not_valid_after_utc:%F}")
    if profile.ca and constraints.path_length == 0:
        raise cf.InvalidInput("the CA's path length is 0, so it cannot certify another CA")
    if profile.subject == issuer.subject and not profile.ca:
        hint = "give another with --subject"
        raise cf.InvalidInput("the request has the same subject as the CA", hint=hint)


def _builder(profile: Profile, public: CertificatePublicKeyTypes) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=profile.ca,
        crl_sign=profile.ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        x509.CertificateBuilder()
        .subject_name(profile.subject)
        .public_key(public)
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.now(UTC) - _CLOCK_SKEW)
        .add_extension(x509.BasicConstraints(profile.ca, profile.path_length), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
    )
    if profile.alternative_names:
        builder = builder.add_extension(*_alternative_names(profile))
    if profile.purposes:
        purposes = (oid for name, oid in PURPOSES.items() if name in profile.purposes)
        builder = builder.add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
    return builder


def _alternative_names(profile: Profile) -> tuple[x509.SubjectAlternativeName, bool]:
    """Return the extension, and whether it is critical, as it must be if there is no subject."""
    return x509.SubjectAlternativeName(profile.alternative_names), not profile.subject


def _signing_arguments(key: cf.PrivateKey, mechanism: cf.Mechanism) -> dict[str, Any]:
    if (name := hash_of(mechanism)) == "sha1":
        raise cf.Unsupported("certificates are not signed with SHA-1")
    hash = getattr(hashes, name.upper())() if name else None
    arguments = {"private_key": key.as_cryptography(), "algorithm": hash}
    if hash and isinstance(mechanism, cf.PSS):
        arguments["rsa_padding"] = padding.PSS(padding.MGF1(hash), padding.PSS.DIGEST_LENGTH)
    return arguments
