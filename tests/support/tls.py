"""A small PKI, and TLS handshakes that need no socket."""

import datetime
import ipaddress
import ssl
from contextlib import suppress
from functools import cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import cryptoframe as cf

HOST = "127.0.0.1"
TLS_1_2, TLS_1_3 = ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3


def _issue(name, public, issuer_name, issuer_key, ca=False):
    def named(text):
        return x509.Name.from_rfc4514_string(f"CN={text}")

    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(
        named(issuer_name), named(name), public, x509.random_serial_number(), now - day, now + day
    )
    for extension in (
        x509.BasicConstraints(ca, None),
        x509.KeyUsage(True, False, False, False, False, ca, ca, False, False),
        x509.SubjectKeyIdentifier.from_public_key(public),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()),
        x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HOST))]),
    ):
        builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
    return builder.sign(issuer_key, hashes.SHA256())


_root_key, _issuing_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
ROOT = _issue("root", _root_key.public_key(), "root", _root_key, ca=True)
ISSUER = _issue("issuer", _issuing_key.public_key(), "root", _root_key, ca=True)


def chain_of(key, name="leaf"):
    """The leaf and its issuer, which peers do not have: they trust only the root."""
    public = key.public_key()
    public = public.as_cryptography() if isinstance(public, cf.PublicKey) else public
    return [_issue(name, public, "issuer", _issuing_key), ISSUER]


def pem(*certificates):
    return b"".join(each.public_bytes(serialization.Encoding.PEM) for each in certificates)


@cache
def key_file_contents():
    """An ordinary key and its chain, for the other end."""
    key = ec.generate_private_key(ec.SECP256R1())
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*form, serialization.NoEncryption()) + pem(*chain_of(key, "file"))


def new_context(side, key=None, *, name="leaf", version=None):
    """A context that demands a certificate of its peer."""
    context = ssl.SSLContext(getattr(ssl, f"PROTOCOL_TLS_{side.upper()}"))
    context.load_verify_locations(cadata=pem(ROOT).decode())
    context.verify_mode = ssl.CERT_REQUIRED
    if version:
        context.minimum_version = context.maximum_version = version
    if key:
        cf.load_cert_chain(context, key, chain_of(key, name))
    return context


class Connection:
    """Both ends of a connection in memory, before their handshake."""

    def __init__(self, client, server, session=None):
        up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.client = client.wrap_bio(down, up, server_hostname=HOST, session=session)
        self.server = server.wrap_bio(up, down, server_side=True)

    def handshake(self):
        for end in (self.client, self.server) * 3:
            with suppress(ssl.SSLWantReadError):
                end.do_handshake()
        self.client.write(b"ping")
        self.server.write(self.server.read())
        assert self.client.read() == b"ping"
        return self


def handshake(client, server):
    return Connection(client, server).handshake()


def peer_name(end):
    return end.getpeercert()["subject"][0][0][1]


def signatures(engine):
    return sum(row["count"] for row in engine.stats() if row["operation"] == "sign")
