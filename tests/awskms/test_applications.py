"""The examples, the manual's page and the rest of the library, on MiniStack."""

import io
import json
import re
import runpy
import socket
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import jwt
import pytest
from cryptography import x509
from cryptography.cobblestone import Cobblestone256Decryptor
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

import cryptoframe as cf
import cryptoframe_cli
from support.programs import ROOT, openssl, run
from test_docs import blocks

AES = cf.AES(256)
# What method 10 must send for ever, or files and fields that are already stored would be lost.
CONTEXT = {
    "cryptoframe-aad-sha256": "a76c1cb986f2e5ab4b50383ec4aee785a4cc317e25f7441fe0b7afbd78c207d9"
}


@pytest.fixture
def example(account, tmp_path, monkeypatch, capfd):
    """Runs an example in this process, since a new one takes a second to load boto3."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CRYPTOFRAME_ENGINE", "awskms")

    def run_example(name, *words):
        monkeypatch.setattr(sys, "argv", [name, *words])
        runpy.run_path(ROOT / f"docs/examples/{name}.py", run_name="__main__")
        sys.stdout.flush()
        return capfd.readouterr().out

    return run_example


def test_the_jwt_example(example, kms):
    example("jwt_issuer", "rotate"), example("jwt_issuer", "rotate")
    token = example("jwt_issuer", "issue", "alice").strip()
    example("jwt_issuer", "rotate")
    keys = jwt.PyJWKSet.from_dict(json.loads(example("jwt_issuer", "jwks")))
    key = keys[jwt.get_unverified_header(token)["kid"]]
    assert jwt.decode(token, key, ["ES256"])["sub"] == "alice"
    assert sorted(key.label for key in kms.keys()) == ["jwt-v2", "jwt-v3", "jwt-v4"]


def test_the_ca_example(example, tmp_path):
    example("small_ca", "init")
    openssl("req", "-newkey", "ed25519", "-nodes", "-keyout", "k", "-subj", "/CN=x", "-out", "csr")
    (tmp_path / "leaf.pem").write_text(example("small_ca", "issue", "csr", "a.example.com"))
    assert openssl("verify", "-CAfile", "ca/root.pem", "leaf.pem") == b"leaf.pem: OK\n"


def test_the_file_example(example, tmp_path):
    (tmp_path / "plain").write_bytes(content := bytes(100_000))
    example("envelope", "encrypt", "plain", "sealed")
    example("envelope", "decrypt", "sealed", "opened")
    assert (tmp_path / "opened").read_bytes() == content


def test_the_encrypted_column_example(example, kms):
    ring = cf.KeyRing.create(kms, "fields", AES)
    example("encrypted_column", "add", "alice", "078-05-1120")
    ring.rotate()
    assert example("encrypted_column", "show", "alice") == "078-05-1120\n"


@pytest.mark.parametrize(
    "page", ["engines/awskms.md", "guide/tls.md", "guide/files.md", "guide/key-rings.md"]
)
def test_a_pages_first_example_with_this_engine_in_place_of_its_own(account, example, page):
    source = blocks(ROOT / "docs" / page, "python")[0]
    exec(re.sub(r"cf\.open\(.*?\)", 'cf.open("awskms")', source), names := {})
    names["engine"].close()
    assert account.list_keys()["Keys"]


def test_a_file_of_method_10_is_read_by_the_specification_alone(kms, account, software, tmp_path):
    key = kms.generate_key(AES, label="k", persistent=True)
    cf.encrypt_file(key, io.BytesIO(b"content"), file := io.BytesIO())
    names = b"cryptoframe-file\x01\x0a\x10" + key.id + b"\x01k\x00"
    data = file.getvalue()
    assert data.startswith(names)
    start = len(names) + 2
    end = start + int.from_bytes(data[start - 2 : start])
    data_key = account.decrypt(CiphertextBlob=data[start:end], EncryptionContext=CONTEXT)
    cipher = Cobblestone256Decryptor(data_key["Plaintext"], data[:end])
    assert cipher.update(data[end:]) + cipher.finalize() == b"content"
    for wrong in (software.generate_key(AES), kms.generate_key(AES, persistent=True)):
        with pytest.raises(cf.DecryptionFailed):
            cf.decrypt_file(wrong, io.BytesIO(data), tmp_path / "out")


def test_a_frozen_file_and_ring_message_still_open(kms, proxy, account, tmp_path):
    """The emulator's key is gone, so the proxy repeats its answer to exactly the same request."""
    frozen = json.loads((ROOT / "tests/awskms/method-10.json").read_text())
    ring = cf.KeyRing.create(kms, "frozen", AES)

    def answer(request, _):
        assert request["EncryptionContext"] == CONTEXT
        data_key = frozen["data_keys"][request["CiphertextBlob"]]
        return 200, {"KeyId": request["KeyId"], "Plaintext": data_key}

    proxy.rules["Decrypt"] = answer
    cf.decrypt_file(kms, io.BytesIO(bytes.fromhex(frozen["file"])), tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == b"content"
    assert ring.decrypt(bytes.fromhex(frozen["message"]), b"context") == b"content"


def test_a_file_is_encrypted_to_an_rsa_key_without_a_request(kms, proxy, tmp_path):
    key = kms.generate_key(cf.RSA(2048), persistent=True, usage={"decrypt"})
    proxy.actions()
    cf.encrypt_file(key, io.BytesIO(b"content"), tmp_path / "sealed")
    assert proxy.actions() == []
    cf.decrypt_file(kms, tmp_path / "sealed", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == b"content"


def test_a_ring_outlives_a_disabled_version_and_refreshes_as_the_manual_says(kms, proxy, account):
    ring = cf.KeyRing.create(kms, "r", AES)
    old = ring.encrypt(b"old")
    ring.rotate()
    new = ring.encrypt(b"new")
    opened = cf.KeyRing(kms, "r", refresh_seconds=0)
    proxy.actions()
    assert list(opened.versions) == [1, 2, 3]
    assert proxy.actions() == ["DescribeKey"] * (3 + 7)
    account.disable_key(KeyId=account.describe_key(KeyId="alias/r-v1")["KeyMetadata"]["Arn"])
    assert opened.decrypt(new) == b"new"
    with pytest.raises(cf.KeyNotFound):
        opened.decrypt(old)


def test_a_ring_needs_the_right_to_list_keys_only_when_the_manual_says(kms, proxy):
    cf.KeyRing.create(kms, "r", AES)
    proxy.fail("ListKeys", "AccessDeniedException")
    cf.KeyRing(kms, "r").rotate()
    for call in (lambda: cf.KeyRing.create(kms, "new", AES), lambda: cf.KeyRing(kms, "missing")):
        with pytest.raises(cf.PermissionDenied, match="kms:ListKeys"):
            call()


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize("spec", [cf.EC("P-256"), cf.EC("P-384"), cf.RSA(2048)], ids=str)
def test_a_tls_server_signs_in_kms(kms, proxy, spec, version):
    key = kms.generate_key(spec, persistent=True)
    leaf = self_signed(key)
    server, client = map(ssl.SSLContext, (ssl.PROTOCOL_TLS_SERVER, ssl.PROTOCOL_TLS_CLIENT))
    cf.load_cert_chain(server, key, leaf)
    client.load_verify_locations(cadata=leaf)
    client.maximum_version = version
    proxy.actions()
    near, far = socket.socketpair()
    with ThreadPoolExecutor(1) as thread:
        accepted = thread.submit(server.wrap_socket, far, server_side=True)
        with client.wrap_socket(near, server_hostname="a") as connection, accepted.result():
            assert connection.getpeercert(binary_form=True) == leaf
    assert proxy.actions() == ["Sign"]


def self_signed(key):
    name, now, day = x509.Name.from_rfc4514_string("CN=a"), datetime.now(UTC), timedelta(days=1)
    public = key.public_key().as_cryptography()
    builder = x509.CertificateBuilder(name, name, public, 1, now - day, now + day)
    hash = hashes.SHA384() if key.spec == cf.EC("P-384") else hashes.SHA256()
    return builder.sign(key.as_cryptography(), hash).public_bytes(Encoding.DER)


def test_the_benchmark_makes_no_keys_and_warns_before_it_times_one(kms, proxy):
    bench = sys.executable, "-m", "engines.bench", "--engine", kms.name, "--seconds", "0.1"
    refused = run(*bench, check=False, cwd=ROOT)
    assert (refused.returncode, proxy.actions()) == (1, [])
    assert "--label" in refused.stderr
    kms.generate_key(cf.EC("P-256"), label="k", persistent=True)
    proxy.actions()
    timed = run(*bench, "--label", "k", cwd=ROOT)
    assert "billed" in timed.stderr
    assert {"Sign"} <= set(proxy.actions()) <= {"DescribeKey", "GetPublicKey", "Sign"}


def test_the_benchmark_times_a_secret_key_at_a_size_that_kms_takes(kms):
    kms.generate_key(cf.AES(256), label="k", persistent=True)
    options = "--engine", kms.name, "--label", "k", "--seconds", "0.01", "--csv", "-"
    timed = run(sys.executable, "-m", "engines.bench", *options, cwd=ROOT)
    assert ",aes-256-opaque,encrypt,init-per-op,4096,1,1,wall,ok," in timed.stdout


def test_the_command_takes_a_key_id_as_aws_prints_it(kms, account, capsys):
    pem = kms.generate_key(cf.EC("P-256"), persistent=True).public_key().pem().decode()
    [key] = account.list_keys()["Keys"]
    for name in (["--id", key["KeyId"]], ["--label", key["KeyArn"]]):
        assert not cryptoframe_cli.main(["public-key", "--engine", "awskms", *name])
        assert capsys.readouterr().out == pem
