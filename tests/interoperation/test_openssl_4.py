"""The newer algorithms: what an engine makes, OpenSSL 4 accepts, and the other way round."""

from pathlib import Path

import pytest

import cryptoframe as cf

pytestmark = pytest.mark.conda

MESSAGE = b"a message of no round length"


def cases(*rows):
    """Each row is the modules that have an algorithm, its spec, and OpenSSL's words for it."""
    params = [
        pytest.param(engine, spec, words.split(), maker, id=f"{engine}-{spec}-by-{maker}")
        for modules, spec, words in rows
        for engine in ("software", *modules)
        for maker in ("engine", "openssl")
    ]
    return pytest.mark.parametrize(
        ("engine", "spec", "words", "maker"), params, indirect=["engine"]
    )


@pytest.fixture
def key(engine, spec, words, maker, openssl4, tmp_path, monkeypatch):
    """A key that the maker generated. OpenSSL gets its public half, and its own private half."""
    monkeypatch.chdir(tmp_path)
    Path("message").write_bytes(MESSAGE)
    if maker == "openssl":
        openssl4("genpkey", "-algorithm", *words, "-out", "key.pem")
        key = engine.import_key(Path("key.pem").read_bytes())
        assert key.public_key().pem() == openssl4("pkey", "-in", "key.pem", "-pubout")
    else:
        key = engine.generate_key(spec, extractable=True)
        Path("key.pem").write_bytes(key.export())
    Path("public.pem").write_bytes(key.public_key().pem())
    assert key.spec == spec
    return key


SECP256K1 = ["softhsm"], cf.EC("secp256k1"), "EC -pkeyopt group:secp256k1"


@cases(
    *((["current_nss"], cf.MLDSA(size), f"ML-DSA-{size}") for size in (44, 65, 87)),
    (["softhsm"], cf.Ed448(), "ED448"),
    SECP256K1,
)
def test_signatures(key, openssl4):
    variants = [(None, ["-digest", "sha256"] if isinstance(key.spec, cf.EC) else [])]
    if isinstance(key.spec, cf.MLDSA):
        variants.append((cf.PureMLDSA(b"context"), ["-pkeyopt", "context-string:context"]))
    for mechanism, options in variants:
        command = "pkeyutl", "-rawin", "-in", "message", *options
        key.public_key().verify(
            openssl4(*command, "-sign", "-inkey", "key.pem"), MESSAGE, mechanism
        )
        Path("signature").write_bytes(key.sign(MESSAGE, mechanism))
        verify = "-verify", "-pubin", "-inkey", "public.pem", "-sigfile", "signature"
        assert b"Success" in openssl4(*command, *verify)


@cases(*((["current_nss"], cf.MLKEM(size), f"ML-KEM-{size}") for size in (768, 1024)))
def test_encapsulation(key, openssl4):
    files = "-out", "ciphertext", "-secret", "secret"
    openssl4("pkeyutl", "-encap", "-pubin", "-inkey", "public.pem", *files)
    assert key.decapsulate(Path("ciphertext").read_bytes()) == Path("secret").read_bytes()
    secret, ciphertext = key.public_key().encapsulate()
    openssl4("pkeyutl", "-decap", "-inkey", "key.pem", "-secret", "secret", input=ciphertext)
    assert Path("secret").read_bytes() == secret


@cases((["softhsm"], cf.X25519(), "X25519"), SECP256K1)
def test_key_agreement(key, words, software, openssl4):
    openssl4("genpkey", "-algorithm", *words, "-out", "peer.pem")
    peer = software.import_key(openssl4("pkey", "-in", "peer.pem", "-pubout"))
    secret = openssl4("pkeyutl", "-derive", "-inkey", "peer.pem", "-peerkey", "public.pem")
    assert key.exchange(peer) == secret


@pytest.mark.parametrize("engine", ["software", "softhsm", "current_nss"], indirect=True)
def test_cmac(engine, openssl4):
    key = engine.generate_key(cf.AES(256), extractable=True)
    options = "-binary", "-cipher", "AES-256-CBC", "-macopt", f"hexkey:{key.export().hex()}"
    assert key.sign(MESSAGE, cf.CMAC()) == openssl4("mac", *options, "CMAC", input=MESSAGE)
