"""The contract suite, the examples and the rest of the library, on a real Vault."""

import io
import json
import socket
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import jwt
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

import cryptoframe as cf
from cryptoframe.testing import EngineContract
from support.programs import ROOT, openssl, python, run
from test_docs import blocks

pytestmark = pytest.mark.conda

RSA, CURVES = cf.RSA(2048), [cf.EC(f"P-{bits}") for bits in (256, 384, 521)]


class TestVault(EngineContract):
    required = (
        *(
            (spec, cf.ECDSA(), each)
            for spec in CURVES
            for each in ("sign", "sign_digest", "verify")
        ),
        *((RSA, scheme(), each) for scheme in (cf.PSS, cf.PKCS1v15) for each in ("sign", "verify")),
        *((RSA, cf.OAEP(), each) for each in ("encrypt", "decrypt")),
        *((cf.AES(bits), cf.GCM(), each) for bits in (128, 256) for each in ("encrypt", "decrypt")),
        (cf.Ed25519(), cf.EdDSA()),
        (cf.HMACKey(256), cf.HMAC()),
    )
    imports_public_keys = False

    @pytest.fixture
    def engine_spec(self, importing_mount):
        return f"vault:mount={importing_mount}"


@pytest.fixture
def example(mount, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CRYPTOFRAME_ENGINE", f"vault:mount={mount}")
    return lambda name, *words: (
        run(sys.executable, ROOT / f"docs/examples/{name}.py", *words).stdout
    )


def test_the_jwt_example(example):
    example("jwt_issuer", "rotate")
    token = example("jwt_issuer", "issue", "alice").strip()
    keys = jwt.PyJWKSet.from_dict(json.loads(example("jwt_issuer", "jwks")))
    assert (
        jwt.decode(token, keys[jwt.get_unverified_header(token)["kid"]], ["ES256"])["sub"]
        == "alice"
    )
    for _ in range(2):
        example("jwt_issuer", "rotate")
    assert sorted(key.label for key in cf.open().keys()) == ["jwt-v2", "jwt-v3", "jwt-v4"]


def test_the_ca_example(example, tmp_path):
    example("small_ca", "init")
    openssl("req", "-newkey", "ed25519", "-nodes", "-keyout", "k", "-subj", "/CN=x", "-out", "csr")
    (tmp_path / "leaf.pem").write_text(example("small_ca", "issue", "csr", "a.example.com"))
    (tmp_path / "crl.pem").write_text(example("small_ca", "crl"))
    trust = "-CAfile", "ca/root.pem", "-CRLfile", "crl.pem", "-crl_check"
    assert openssl("verify", *trust, "leaf.pem") == b"leaf.pem: OK\n"


def test_the_page_on_vault(server, mount):
    server.call("POST", "sys/mounts/transit", type="transit")
    assert python("\n".join(blocks(ROOT / "docs/engines/vault.md", "python"))).stderr == ""


@pytest.mark.parametrize("spec", [cf.AES(256), RSA], ids=str)
def test_a_file_decrypts_after_its_key_is_rotated(vault, transit, tmp_path, spec):
    key = vault.generate_key(spec, label="backups", persistent=True)
    cf.encrypt_file(key, io.BytesIO(b"content"), encrypted := io.BytesIO())
    transit("POST", "keys/backups/rotate")
    for name, given in (("engine", vault), ("label", vault.find_key(label="backups"))):
        cf.decrypt_file(given, io.BytesIO(encrypted.getvalue()), tmp_path / name)
        assert (tmp_path / name).read_bytes() == b"content"


def test_a_metaslot_signs_in_vault(vault):
    made = vault.generate_key(CURVES[0], label="k", persistent=True)
    with cf.Metaslot([cf.open("software"), vault]) as metaslot:
        made.public_key().verify(metaslot.find_key(label="k").sign(b"m"), b"m")
        assert [row["engine"] for row in metaslot.stats() if row["operation"] == "sign"] == [
            vault.name
        ]


def test_a_tls_server_signs_in_vault(vault):
    signer = (key := vault.generate_key(CURVES[0], persistent=True)).as_cryptography()
    name, now, day = x509.Name.from_rfc4514_string("CN=a"), datetime.now(UTC), timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, signer.public_key(), 1, now - day, now + day)
    leaf = builder.sign(signer, hashes.SHA256()).public_bytes(Encoding.DER)
    server, client = (
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    )
    cf.load_cert_chain(server, key, leaf)
    client.load_verify_locations(cadata=leaf)
    near, far = socket.socketpair()
    with ThreadPoolExecutor(1) as thread:
        accepted = thread.submit(server.wrap_socket, far, server_side=True)
        with client.wrap_socket(near, server_hostname="a") as connection, accepted.result():
            assert connection.getpeercert(binary_form=True) == leaf
