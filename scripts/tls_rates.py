"""What an engine's key costs in Python's own TLS: its handshake rate as a share of a key file's.

    python scripts/tls_rates.py [WORD ...] [--rounds N]

Client and server take turns in one thread, over memory, and the server has the key.
"""

import datetime
import ssl
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

import cryptoframe as cf
from targets import Comparison, loop, main


def self_signed(key: cf.PrivateKey) -> bytes:
    name, signer = x509.Name.from_rfc4514_string("CN=localhost"), key.as_cryptography()
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, signer.public_key(), 1, now - day, now + day)
    return builder.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def handshake(client: ssl.SSLContext, server: ssl.SSLContext) -> None:
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = [client.wrap_bio(down, up, False, "localhost"), server.wrap_bio(up, down, True)]
    while ends:
        with suppress(ssl.SSLWantReadError):
            ends[0].do_handshake()
            del ends[0]
        ends.reverse()


def comparisons(resources: ExitStack) -> Iterator[Comparison]:
    engine = resources.enter_context(cf.open("software"))
    for name, spec, target in ("RSA-2048", cf.RSA(2048), 0.85), ("P-256", cf.EC("P-256"), 0.75):
        key = engine.generate_key(spec, extractable=True)
        certificate = self_signed(key)
        ours, from_file = (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) for _ in range(2))
        cf.load_cert_chain(ours, key, certificate)
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(key.export() + certificate)
            from_file.load_cert_chain(file.name)
        for version in ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3:
            client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            client.load_verify_locations(cadata=certificate.decode())
            client.maximum_version = version
            client.set_ecdh_curve("prime256v1")  # a slower group would hide our cost
            yield Comparison(
                f"{name} {version.name} handshake, software / key file",
                target,
                partial(loop, partial(handshake, client, ours)),
                partial(loop, partial(handshake, client, from_file)),
            )


if __name__ == "__main__":
    sys.exit(main(__doc__, 101, comparisons))
