"""Choosing a key's certificate and its issuers among a token's, and renewing it on a card."""

from contextlib import suppress
from types import SimpleNamespace

import pytest

import cryptoframe as cf
from cryptoframe_engines.pkcs11.cryptoki import CKR, Cryptoki, CryptokiError
from pkcs11 import Attribute, ObjectClass
from support.certificates import IS_CA, LOOSE, certificate, new_key
from support.tokens import pkcs11_tool

EXPIRED = -400, -30


def write(token, der, id, label=""):
    path = token.directory / "certificate.der"
    path.write_bytes(der)
    pkcs11_tool(token, "--write-object", path, "--type", "cert", "--id", id, "--label", label)


def stored(engine, private, label="key", id=b"\1"):
    return engine.import_key(private, label=label, id=id, persistent=True)


@pytest.mark.parametrize("renewed_id", ["01", "7f"])
def test_the_valid_certificate_is_chosen_unless_the_uri_names_another(softhsm, token, renewed_id):
    key = stored(token, private := new_key())
    expired, renewed = certificate(private, days=EXPIRED), certificate(private)
    write(softhsm, expired, "01", "old")
    assert key.certificates_der() == [expired]
    write(softhsm, renewed, renewed_id, "renewed")
    write(softhsm, certificate(private, days=(30, 400)), "01", "next year")
    write(softhsm, certificate(new_key(), days=(0, 9)), "01", "another key's")
    assert key.certificates_der() == [renewed]
    for label, expected in (("old", expired), ("renewed", renewed)):
        with cf.open(softhsm.spec.replace("?", f";object={label};type=cert?")) as engine:
            assert engine.find_key().certificates_der() == [expected]
    key.store_certificates([])
    assert (key.certificates_der(), len(token.certificates())) == ([], 1)


def test_of_two_issuers_with_one_name_the_signer_is_followed(softhsm, token):
    root, chains = new_key(), {}
    for number in (1, 2):
        issuer, private = new_key(), new_key()
        chain = chains[stored(token, private, f"key{number}", bytes([number]))] = [
            certificate(private, by=(issuer, "CA")),
            certificate(issuer, "CA", by=(root, "root"), extensions=[IS_CA]),
        ]
        write(softhsm, chain[0], f"0{number}")
        write(softhsm, chain[1], f"a{number}")
    assert {key: key.certificates_der() for key in chains} == chains


def test_two_copies_of_a_key_keep_their_own_chains(token):
    private = new_key()
    first, second = stored(token, private), stored(token, private, "copy", b"\2")
    first.store_certificates(chain := [certificate(private)])
    assert second.certificates_der() == []
    second.store_certificates([])
    assert first.certificates_der() == chain


def test_loose_and_damaged_certificates_block_no_key(softhsm, token):
    key = stored(token, private := new_key())
    damaged = {Attribute.CLASS: ObjectClass.CERTIFICATE, Attribute.CERTIFICATE_TYPE: 0}
    damaged |= {Attribute.TOKEN: True, Attribute.ID: b"\1", Attribute.SUBJECT: b"0\0"}
    token._backend.provider.store.create(damaged | {Attribute.VALUE: b"not DER"})
    for options in LOOSE.values():
        key.store_certificates(chain := [certificate(private, **options)])
        assert token.find_key(label="key").certificates_der() == chain


def test_reading_every_chain_takes_no_more_searches_for_more_keys(spy):
    searches = []
    with cf.open(spy.token.spec) as engine:
        for numbers in (range(2), range(2, 8)):
            for number in numbers:
                key = stored(engine, private := new_key(), f"key{number}", bytes([number]))
                key.store_certificates([certificate(private)])
            spy.new_calls()
            assert all(key.certificates_der() for key in engine.keys())
            searches.append(spy.new_calls()["C_FindObjectsInit"])
    assert searches[0] == searches[1]


def test_a_cards_key_keeps_its_public_half_when_its_certificate_is_removed(card):
    with cf.open(card.spec) as engine:
        key = engine.generate_key(cf.EC("P-256"), label="key", persistent=True)
        public = key.public_key().as_cryptography()
        subject = SimpleNamespace(public_key=lambda: public)
        key.store_certificates([certificate(subject, by=(new_key(), "CA"))])
        key.store_certificates([])
    with cf.open(card.spec) as engine:
        key = engine.find_key(label="key")
        assert (key.public_key().as_cryptography(), key.certificates_der()) == (public, [])
        assert key.sign(b"message")
        key.destroy()
    assert "label" not in pkcs11_tool(card, "--list-objects").stdout


@pytest.mark.parametrize("works_again", [False, True])
def test_no_failure_while_a_card_is_renewed_loses_its_certificate(card, monkeypatch, works_again):
    """The card fails from each change on in turn, for good or for that change alone."""
    changes_left, issuer = None, new_key()

    def failing(call):
        def fail_or_call(*arguments):
            nonlocal changes_left
            if changes_left is not None:
                changes_left -= 1
                if changes_left == -1 or (changes_left < 0 and not works_again):
                    raise CryptokiError(call.__name__, CKR.GENERAL_ERROR)
            return call(*arguments)

        return fail_or_call

    for name in ("create", "destroy"):
        monkeypatch.setattr(Cryptoki, name, failing(getattr(Cryptoki, name)))
    with cf.open(card.spec) as engine:
        key = engine.generate_key(cf.EC("P-256"), label="key", persistent=True)
        public = key.public_key().as_cryptography()
        subject = SimpleNamespace(public_key=lambda: public)
        key.store_certificates(old := [certificate(subject, by=(issuer, "CA"))])
    for position in range(6):
        new = [certificate(subject, by=(issuer, "CA"))]
        with cf.open(card.spec) as engine:
            changes_left = position
            with suppress(cf.Error):
                engine.find_key(label="key").store_certificates(new)
            changes_left = None
        with cf.open(card.spec) as engine:
            key = engine.find_key(label="key")
            assert key.certificates_der() in (old, new)
            key.store_certificates(old := new)
        listing = pkcs11_tool(card, "--list-objects").stdout
        assert (listing.count("Certificate Object"), listing.count("Data object")) == (1, 0)
        with cf.open(card.spec) as engine:
            assert engine.find_key(label="key").certificates_der() == engine.certificates() == new
