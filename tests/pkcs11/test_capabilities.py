"""Where a token's mechanism list and the token disagree."""

import pytest

import cryptoframe as cf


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
