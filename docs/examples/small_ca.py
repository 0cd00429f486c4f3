"""A small certificate authority for TLS servers. Its public files are in the folder ca/.

python small_ca.py init
python small_ca.py issue server.csr www.example.com > server.pem
python small_ca.py revoke server.pem
python small_ca.py crl > crl.pem
"""

import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

import cryptoframe as cf

LABEL = "example-ca"
ROOT, REVOKED = Path("ca/root.pem"), Path("ca/revoked")
NAME = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Example CA")])
NOW = datetime.now(UTC)


def init(engine: cf.Engine) -> None:
    if ROOT.exists():
        sys.exit(f"{ROOT} exists")
    try:
        key = engine.find_key(label=LABEL)
    except cf.KeyNotFound:
        key = engine.generate_key(cf.EC("P-384"), label=LABEL, persistent=True, usage={"sign"})
    root = (
        certificate(NAME, key.public_key().as_cryptography(), days=3650, is_ca=True)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .sign(key.as_cryptography(), hashes.SHA384())
    )
    REVOKED.mkdir(parents=True, exist_ok=True)
    ROOT.write_bytes(root.public_bytes(Encoding.PEM))


def issue(key: cf.PrivateKey, request_file: str, host: str) -> x509.Certificate:
    """Only the key comes from the request. The name is the operator's word."""
    request = x509.load_pem_x509_csr(Path(request_file).read_bytes())
    if not request.is_signature_valid:
        sys.exit("the request is not signed by its own key")
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, host)])
    return (
        certificate(subject, request.public_key(), days=90, is_ca=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(authority(key), critical=False)
        .sign(key.as_cryptography(), hashes.SHA384())
    )


def revoke(certificate_file: str) -> None:
    revoked = x509.load_pem_x509_certificate(Path(certificate_file).read_bytes())
    revoked.verify_directly_issued_by(x509.load_pem_x509_certificate(ROOT.read_bytes()))
    (REVOKED / str(revoked.serial_number)).write_text(NOW.isoformat())


def crl(key: cf.PrivateKey) -> x509.CertificateRevocationList:
    entries = [
        x509.RevokedCertificateBuilder(int(f.name), datetime.fromisoformat(f.read_text())).build()
        for f in REVOKED.iterdir()
    ]
    return (
        x509.CertificateRevocationListBuilder(revoked_certificates=entries)
        .issuer_name(NAME)
        .last_update(NOW)
        .next_update(NOW + timedelta(days=7))
        .add_extension(x509.CRLNumber(time.time_ns()), critical=False)
        .add_extension(authority(key), critical=False)
        .sign(key.as_cryptography(), hashes.SHA384())
    )


def certificate(subject: x509.Name, public, days: int, is_ca: bool) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=not is_ca,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder(NAME, subject, public, x509.random_serial_number())
        .not_valid_before(NOW - timedelta(minutes=5))
        .not_valid_after(NOW + timedelta(days=days))
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
    )


def authority(key: cf.PrivateKey) -> x509.AuthorityKeyIdentifier:
    return x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key().as_cryptography())


if __name__ == "__main__":
    with cf.open() as engine:
        match sys.argv[1:]:
            case ["init"]:
                init(engine)
            case ["issue", request_file, host]:
                issued = issue(engine.find_key(label=LABEL), request_file, host)
                sys.stdout.buffer.write(issued.public_bytes(Encoding.PEM))
            case ["revoke", certificate_file]:
                revoke(certificate_file)
            case ["crl"]:
                sys.stdout.buffer.write(
                    crl(engine.find_key(label=LABEL)).public_bytes(Encoding.PEM)
                )
            case _:
                sys.exit(__doc__)
