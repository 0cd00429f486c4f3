"""The certificates that a token behind the engine holds."""

import hashlib
from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import mldsa
from cryptography.hazmat.primitives.serialization import Encoding

import cryptoframe as cf
from pkcs11 import Attribute, ObjectClass
from support import certificates as pki
from support.programs import openssl, run
from support.served import attributes_of, token_of
from support.tokens import wait_until


@pytest.fixture
def stored(softhsm, files, tmp_path):
    """By name, what another tool has put on the token."""
    login = "--module", softhsm.module, "--login", "--pin", softhsm.pin
    for name in ("rsa", "p256"):
        openssl("x509", "-in", files / f"{name}.crt", "-outform", "DER", "-out", tmp_path / name)
        run("pkcs11-tool", *login, "--write-object", tmp_path / name, "--type", "cert")
    return {name: (tmp_path / name).read_bytes() for name in ("rsa", "p256")}


def served_certificates(engine, **options):
    return {
        each[Attribute.LABEL]: each[Attribute.VALUE]
        for each in attributes_of(engine, **options)
        if each[Attribute.CLASS] == ObjectClass.CERTIFICATE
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


@pytest.mark.parametrize("place", ["store", "token"])
def test_a_keys_chain_is_served_whole_and_follows_a_renewal(place, request, files, tmp_path):
    leaf, issuer = (
        openssl("x509", "-in", files / f"{name}.crt", "-outform", "DER") for name in ("p256", "rsa")
    )
    spec = (
        request.getfixturevalue("softhsm").spec
        if place == "token"
        else f"software:dir={tmp_path};plain=true"
    )
    with cf.open(spec) as engine:
        key = engine.import_key((files / "p256.key").read_bytes(), label="web", persistent=True)
        token = token_of(engine, only=["web"])
        for chain in [leaf, issuer], [leaf], []:
            key.store_certificates(chain)
            token.refresher.refresh()
            expected = list(zip(["web", "Common Name: localhost"], chain, strict=False))

            def served():
                certificates = [each for each in token.objects.values() if not each.key]
                return [(each.label, each.attributes[Attribute.VALUE]) for each in certificates]

            wait_until(lambda expected=expected: served() == expected)


def test_an_issuers_key_may_be_of_any_kind(software, files, tmp_path):
    issuer = mldsa.MLDSA65PrivateKey.generate()
    name, now = x509.Name.from_rfc4514_string("CN=issuer"), datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, issuer.public_key(), 1, now, now)
    (tmp_path / "issuer").write_bytes(builder.sign(issuer, None).public_bytes(Encoding.PEM))
    options = {"key_files": [files / "p256.key"], "certificate_files": [tmp_path / "issuer"]}
    *_, served = attributes_of(software, **options)
    assert served[Attribute.LABEL] == b"Common Name: issuer"
    assert served[Attribute.ID] == hashlib.sha1(issuer.public_key().public_bytes_raw()).digest()


def test_keys_are_served_though_certificates_are_damaged_or_away(software, files):
    def away():
        raise cf.EngineUnavailable("away")

    for software.certificates in (lambda: [b"not DER"], away):
        assert served_certificates(software, key_files=[files / "p256.key"]) == {}


@pytest.mark.parametrize("loose", pki.LOOSE.values(), ids=pki.LOOSE)
def test_a_loosely_encoded_certificate_is_served_byte_for_byte(token, loose):
    key = pki.new_key()
    der = pki.certificate(key, **loose)
    token.import_key(key, label="web", persistent=True).store_certificates(der)
    [served] = [each for each in attributes_of(token) if Attribute.VALUE in each]
    assert (served[Attribute.LABEL], served[Attribute.VALUE]) == (b"web", der)
    assert served[Attribute.SUBJECT] in der
