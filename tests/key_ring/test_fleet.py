"""One unchanged service on four gunicorn workers, through live rotations on each engine."""

import http.client
import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import jwt
import pytest

import cryptoframe as cf
from support.programs import python
from support.tokens import wait_until
from support.vault import running_vault

SERVICE = """
import json, os
import jwt
import cryptoframe as cf

engine = cf.open()
tokens = cf.KeyRing(engine, "tokens", refresh_seconds=0.5)
fields = cf.KeyRing(engine, "fields", refresh_seconds=0.5)

def application(environment, start_response):
    key = tokens.current
    kid = key.public_key().jwk()["kid"]
    answer = {
        "worker": os.getpid(),
        "jwks": tokens.jwks(),
        "token": jwt.encode({"sub": "alice"}, key.as_cryptography(), "ES256", {"kid": kid}),
        "field": fields.encrypt(b"field", b"context").hex(),
    }
    start_response("200 OK", [])
    return [json.dumps(answer).encode()]
"""
READER = """
import sys
import cryptoframe as cf

ring = cf.KeyRing(cf.open(), "fields")
print({ring.decrypt(bytes.fromhex(line), b"context") for line in sys.stdin})
"""


@pytest.fixture(params=["store", "token", pytest.param("vault", marks=pytest.mark.conda)])
def default_engine(request, tmp_path, monkeypatch):
    if request.param == "vault":
        with running_vault(tmp_path) as server:
            settings = {"ADDR": server.address, "TOKEN": server.token, "CACERT": server.ca_cert}
            for name, value in settings.items():
                monkeypatch.setenv(f"VAULT_{name}", value)
            monkeypatch.setenv("CRYPTOFRAME_ENGINE", f"vault:mount={server.mount()}")
            yield
        return
    if request.param == "token":
        request.getfixturevalue("softhsm_token")
    else:
        monkeypatch.setenv("CRYPTOFRAME_ENGINE", f"software:dir={tmp_path}/keys;plain=true")
    yield


@contextmanager
def serving(folder):
    """Run the service, and yield a function that makes one request of it."""
    (folder / "service.py").write_text(SERVICE)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = "--workers", "4", "--preload", "--bind", f"fd://{listener.fileno()}"
        command = sys.executable, "-m", "gunicorn", *options, "service:application"

        def request(_=None):
            with closing(http.client.HTTPConnection(*listener.getsockname(), timeout=60)) as client:
                client.request("GET", "/")
                return json.load(client.getresponse())

        with subprocess.Popen(command, cwd=folder, pass_fds=[listener.fileno()]) as server:
            try:
                yield request
            finally:
                server.terminate()


def test_live_rotations(default_engine, tmp_path, scale):
    answers, rotations = [], scale(2, 10)
    with cf.open() as engine:
        tokens = cf.KeyRing.create(engine, "tokens", cf.EC("P-256"), usage={"sign"})
        fields = cf.KeyRing.create(engine, "fields", cf.AES(256), usage={"encrypt", "decrypt"})
        with serving(tmp_path) as request, ThreadPoolExecutor(8) as clients:

            def all_followed():
                batch = list(clients.map(request, range(16)))
                answers.extend(batch)
                for answer in batch:
                    kid = jwt.get_unverified_header(answer["token"])["kid"]
                    assert jwt.decode(answer["token"], jwks[kid], ["ES256"]) == {"sub": "alice"}
                time.sleep(0.05)
                return all(answer["jwks"] == tokens.jwks() for answer in batch)

            for _ in range(rotations):
                jwks = jwt.PyJWKSet.from_dict(request()["jwks"])
                rotation = clients.submit(lambda: (fields.rotate(), tokens.rotate()))
                wait_until(lambda: rotation.done() & all_followed())  # noqa: B023
                rotation.result()
                time.sleep(0.5)  # so that the next verifier may fetch from any worker
            wait_until(lambda: all_followed() and len({each["worker"] for each in answers}) == 4)
    blobs = [bytes.fromhex(answer["field"]) for answer in answers]
    assert set(map(cf.KeyRing.version_of, blobs)) >= set(range(2, rotations + 2))
    assert python(READER, input="\n".join(map(bytes.hex, blobs))).stdout == "{b'field'}\n"
