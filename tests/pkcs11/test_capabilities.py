"""Where a token's mechanism list and the token disagree."""

from functools import partial

import pytest

import cryptoframe as cf
from support.tokens import pkcs11_tool, stored_objects

P256 = cf.EC("P-256")


def test_softhsm_is_not_believed_about_oaep(token):
    key = token.generate_key(cf.RSA(2048))
    for mechanism in (None, cf.OAEP("sha256"), cf.OAEP("sha1", b"label")):
        assert not token.supports(key.spec, mechanism, operation="encrypt")
        with pytest.raises(cf.Unsupported, match=r"would work: OAEP\('sha1'\)"):
            key.public_key().encrypt(b"secret", mechanism)


def test_softhsm_does_more_dsa_than_it_lists(token):
    assert token.supports(cf.DSA(2048), operation="generate")
    assert token.supports(cf.DSA(512), cf.DSS())


def test_nss_is_not_believed_about_gcm_streams(nss):
    with cf.open(nss) as engine:
        key = engine.generate_key(cf.AES(128))
        with pytest.raises(cf.Unsupported, match="use encrypt"):
            key.encryptor().update(bytes(16))
        assert not engine.supports(key.spec, operation="encryptor")
        assert key.decrypt(key.encrypt(b"the session is not stuck")) == b"the session is not stuck"


def test_a_short_hmac_key_that_cannot_be_padded_says_what_to_do(token):
    generated = token.generate_key(cf.HMACKey(160))
    stored = token.import_secret(cf.HMACKey(160), bytes(20), persistent=True)
    for key in (generated, stored):
        assert len(key.sign(b"", cf.HMAC("sha1"))) == 20
        with pytest.raises(cf.Unsupported, match="filled with zeros"):
            key.sign(b"")


@pytest.mark.parametrize("persistent", [False, True])
def test_a_key_that_could_never_be_wrapped_is_not_made_wrappable(
    softhsm, token, software, persistent
):
    source = software.generate_key(cf.Ed25519(), extractable=True)
    for make in (
        partial(token.generate_key, cf.Ed25519()),
        partial(token.import_key, source.export()),
    ):
        with pytest.raises(cf.Unsupported, match=r"cannot wrap Ed25519.*RSA or EC.*extractable"):
            make(wrappable=True, persistent=persistent)
    assert stored_objects(softhsm) == token.keys() == []
    assert token.generate_key(cf.Ed25519(), extractable=True, persistent=persistent).export()


@pytest.mark.parametrize("protection", ["wrappable", "extractable"])
@pytest.mark.parametrize("spec", [P256, cf.AES(128)], ids=str)
def test_a_token_that_repeats_the_flags_and_gives_nothing_out(
    softhsm, faulty, software, spec, protection
):
    options = {protection: True, "persistent": True}
    source = software.generate_key(spec, label="key", extractable=True)
    usage = {"wrap", "unwrap"}
    blob = software.import_secret(cf.AES(128), bytes(16), usage=usage).wrap(source)
    with cf.open(faulty("gives-nothing-out")[0].spec) as engine:
        kek = engine.import_secret(cf.AES(128), bytes(16), usage=usage)
        makers = [partial(engine.generate_key, spec), partial(kek.unwrap, blob, spec)]
        for make in makers:
            # Such a token does not even let an unwrapped secret key's size be checked.
            with pytest.raises((cf.Unsupported, cf.PermissionDenied)):
                make(**options)
        with pytest.raises(cf.Unsupported, match="not kept"):
            source.copy_to(engine)
    assert stored_objects(softhsm) == []


def test_nss_keeps_no_extractable_key_that_it_would_not_export(nss):
    spec = cf.DH("ffdhe2048")
    with cf.open(nss) as engine:
        assert engine.generate_key(spec, extractable=True).export()
        with pytest.raises(cf.Unsupported, match="cannot export"):
            engine.generate_key(spec, extractable=True, persistent=True)


def test_without_session_keys_supports_learns_from_a_refusal(faulty, software):
    pem = software.generate_key(P256, extractable=True).export()
    with cf.open(faulty("unwrap-only")[0].spec, quirks="no-session-keys") as engine:
        with pytest.raises(cf.Unsupported, match="persistent=True"):
            engine.import_key(pem)
        assert engine.supports(P256, operation="import")
        with pytest.raises(cf.Unsupported):
            engine.import_key(pem, persistent=True)
        assert not engine.supports(P256, operation="import")
        assert engine.supports(P256, operation="generate")


def test_a_refusal_of_one_option_does_not_deny_the_algorithm(faulty):
    with cf.open(faulty("sensitive-only")[0].spec, quirks="no-session-keys") as engine:
        with pytest.raises(cf.Unsupported):
            engine.generate_key(P256, persistent=True, extractable=True)
        assert engine.supports(P256, operation="generate")


def test_an_algorithm_whose_keys_are_there_is_never_denied(softhsm, faulty, software):
    curve = cf.EC("secp256k1")
    pem = software.generate_key(curve, extractable=True).export()
    with cf.open(faulty("vendor-template")[0].spec, quirks="no-session-keys") as engine:
        for make in (partial(engine.generate_key, curve), partial(engine.import_key, pem)):
            with pytest.raises(cf.Unsupported):
                make(persistent=True)
        assert not engine.supports(curve, cf.ECDSA())
        pkcs11_tool(softhsm, "--keypairgen", "--key-type", "EC:secp256k1")
        assert engine.supports(curve, cf.ECDSA())


def test_without_session_keys_a_wrappable_key_is_tried_under_a_stored_key(softhsm, faulty):
    engine = cf.open(faulty("gives-nothing-out")[0].spec, quirks="no-session-keys")
    with engine, pytest.raises(cf.Unsupported, match="cannot wrap"):
        engine.generate_key(cf.AES(128), persistent=True, wrappable=True)
    assert stored_objects(softhsm) == []
