"""The certificates that a token behind the engine holds."""

import pytest

import cryptoframe as cf
from cryptoframe_cli.serve._token.contents import gather
from pkcs11 import Attribute, ObjectClass
from support.programs import openssl, run


@pytest.fixture
def stored(softhsm, files, tmp_path):
    """By name, what another tool has put on the token."""
    login = "--module", softhsm.module, "--login", "--pin", softhsm.pin
    for name in ("rsa", "p256"):
        openssl("x509", "-in", files / f"{name}.crt", "-outform", "DER", "-out", tmp_path / name)
        run("pkcs11-tool", *login, "--write-object", tmp_path / name, "--type", "cert")
    return {name: (tmp_path / name).read_bytes() for name in ("rsa", "p256")}


def served_certificates(engine, **options):
    objects = gather(engine, password=None, needs_login=False, **options)
    return {
        each.attributes[Attribute.LABEL]: each.attributes[Attribute.VALUE]
        for each in objects
        if each.attributes[Attribute.CLASS] == ObjectClass.CERTIFICATE
    }


def test_a_tokens_certificates_are_served_with_its_keys(stored, token, software, files):
    token.import_key((files / "p256.key").read_bytes(), label="web", persistent=True)
    assert software.certificates() == []
    with cf.Metaslot([software, token]) as metaslot:
        for engine in (token, metaslot):
            assert sorted(engine.certificates()) == sorted(stored.values())
            own = {b"web": stored["p256"]}
            assert served_certificates(engine, only=["web"]) == own
            assert served_certificates(engine) == own | {b"Common Name: localhost": stored["rsa"]}


def test_keys_are_served_though_certificates_are_damaged_or_away(software, files):
    def away():
        raise cf.EngineUnavailable("away")

    for software.certificates in (lambda: [b"not DER"], away):
        assert served_certificates(software, key_files=[files / "p256.key"]) == {}
