"""What the vault engine costs beside hvac, what its batches gain, and a key ring beside Tink.

    python scripts/vault_ratios.py [WORD ...] [--rounds N]

It needs the program `vault`, which it runs on loopback with TLS.
"""

import hashlib
import os
import socket
import subprocess
import sys
import tempfile
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import hvac
import tink
from tink import aead

import cryptoframe as cf
from targets import Comparison, loop, main, tight_loop

MESSAGE, MANY = bytes(32), 1024
FIELD, CONTEXT = bytes(100), b"people.tax_id"


def start_vault(resources: ExitStack) -> dict[str, str]:
    """Start a development server, and return the variables that lead to it."""
    folder, token = resources.enter_context(tempfile.TemporaryDirectory()), os.urandom(16).hex()
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = f"-dev-tls-cert-dir={folder}", f"-dev-listen-address={address}", "-log-level=error"
    server = subprocess.Popen(
        ["vault", "server", "-dev-tls", "-dev-no-store-token", *options],
        stdout=subprocess.PIPE,
        env=os.environ | {"VAULT_DEV_ROOT_TOKEN_ID": token},
    )
    resources.enter_context(server)
    resources.callback(server.kill)
    if not any(b"Root Token" in line for line in server.stdout or ()):
        sys.exit("vault did not start")
    ca_cert = str(Path(folder, "vault-ca.pem"))
    return {"VAULT_ADDR": f"https://{address}", "VAULT_TOKEN": token, "VAULT_CACERT": ca_cert}


def sign_with_hvac(client: Any, name: str) -> bytes:
    digest = b64encode(hashlib.sha256(MESSAGE).digest()).decode()
    answer = client.secrets.transit.sign_data(name, digest, key_version=1, prehashed=True)
    return b64decode(answer["data"]["signature"].rpartition(":")[2])


def rate_in_bulk(key: cf.PrivateKey) -> float:
    return MANY * loop(lambda: key.sign_many([MESSAGE] * MANY))


def ring_beside_tink(engine: cf.Engine) -> Iterator[Comparison]:
    aead.register()
    keyset = tink.new_keyset_handle(aead.aead_key_templates.AES256_GCM).primitive(aead.Aead)
    both = cf.KeyRing.create(engine, "fields", cf.AES(256)), keyset
    calls = {
        "encrypt": [partial(each.encrypt, FIELD, CONTEXT) for each in both],
        "decrypt": [partial(each.decrypt, each.encrypt(FIELD, CONTEXT), CONTEXT) for each in both],
    }
    for verb, (ours, theirs) in calls.items():
        name = f"key ring {verb} 100 B / Tink in memory"
        yield Comparison(name, 0.8, partial(tight_loop, ours), partial(tight_loop, theirs))


def comparisons(resources: ExitStack) -> Iterator[Comparison]:
    os.environ.update(start_vault(resources), VAULT_NAMESPACE="", no_proxy="127.0.0.1")
    client = hvac.Client(verify=os.environ["VAULT_CACERT"])
    client.sys.enable_secrets_engine("transit")
    engine = resources.enter_context(cf.open("vault"))
    for name, spec in (("RSA-2048", cf.RSA(2048)), ("P-256", cf.EC("P-256"))):
        key = engine.generate_key(spec, label=name, persistent=True)
        singly = partial(loop, partial(key.sign, MESSAGE))
        direct = partial(loop, partial(sign_with_hvac, client, name))
        yield Comparison(f"{name} sign / hvac", 0.9, singly, direct)
    yield Comparison("P-256 sign_many / a loop of sign", 8, partial(rate_in_bulk, key), singly, 0.3)
    yield from ring_beside_tink(engine)


if __name__ == "__main__":
    sys.exit(main(__doc__, 101, comparisons))
