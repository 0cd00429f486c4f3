"""The programs in docs/examples, unchanged, on a key store and on a token."""

import json
import sys

import jwt
import pytest

from support.programs import ROOT, openssl, run


@pytest.fixture(params=["store", "token"])
def example(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if request.param == "token":
        request.getfixturevalue("softhsm_token")  # the one that users' tests get
    else:
        monkeypatch.setenv("CRYPTOFRAME_ENGINE", "software:dir=keys;plain=true")

    def example(name, *arguments, **options):
        return run(sys.executable, ROOT / f"docs/examples/{name}.py", *arguments, **options)

    yield example
    assert (tmp_path / "keys").exists() == (request.param == "store")


def test_jwt_issuer(example):
    def rotate():
        example("jwt_issuer", "rotate")
        published = json.loads(example("jwt_issuer", "jwks").stdout)
        assert not any("d" in key for key in published["keys"])
        return jwt.PyJWKSet.from_dict(published)

    def subject(token, jwks):
        return jwt.decode(token, jwks[jwt.get_unverified_header(token)["kid"]], ["ES256"])["sub"]

    first_set = rotate()
    old = example("jwt_issuer", "issue", "first").stdout.strip()
    second_set = rotate()
    new = example("jwt_issuer", "issue", "second").stdout.strip()
    assert jwt.get_unverified_header(old)["kid"] != jwt.get_unverified_header(new)["kid"]
    assert (subject(old, second_set), subject(new, first_set)) == ("first", "second")
    third_set = rotate()
    assert subject(new, third_set) == "second"
    with pytest.raises(KeyError):
        subject(old, third_set)


def test_small_ca(example, tmp_path):
    def verify(name):
        (tmp_path / "crl.pem").write_text(example("small_ca", "crl").stdout)
        trust = "-CAfile", "ca/root.pem", "-CRLfile", "crl.pem", "-crl_check", "-x509_strict"
        use = "-purpose", "sslserver", "-verify_hostname", f"{name}.example.com"
        return run("openssl", "verify", *trust, *use, f"{name}.pem", check=False)

    example("small_ca", "init")
    openssl("req", "-newkey", "ed25519", "-nodes", "-keyout", "k", "-subj", "/CN=x", "-out", "csr")
    for name in "ab":
        issued = example("small_ca", "issue", "csr", f"{name}.example.com").stdout
        (tmp_path / f"{name}.pem").write_text(issued)
    assert verify("a").stdout == "a.pem: OK\n"
    example("small_ca", "revoke", "a.pem")
    assert "certificate revoked" in verify("a").stderr
    assert verify("b").stdout == "b.pem: OK\n"


def test_envelope(example, tmp_path):
    (tmp_path / "plain").write_bytes(content := b"backup " * 10_000)
    example("envelope", "encrypt", "plain", "sealed")
    sealed = (tmp_path / "sealed").read_bytes()
    assert b"backup backup" not in sealed
    example("envelope", "decrypt", "sealed", "opened")
    assert (tmp_path / "opened").read_bytes() == content
    (tmp_path / "sealed").write_bytes(sealed[:-1])
    assert "altered" in example("envelope", "decrypt", "sealed", "never", check=False).stderr
    assert not (tmp_path / "never").exists()


def test_encrypted_column(example, tmp_path):
    run(sys.executable, "-m", "cryptoframe_cli", "ring", "create", "fields", "aes256")
    example("encrypted_column", "add", "alice", "078-05-1120")
    assert example("encrypted_column", "show", "alice").stdout == "078-05-1120\n"
    assert b"078-05" not in (tmp_path / "people.db").read_bytes()
