import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

import cryptoframe as cf
from cryptoframe._algorithms import FAMILIES, key_type, spec_named
from cryptoframe.provider import algorithms


def test_every_exported_spec_has_a_family_and_every_name_leads_back_to_its_spec():
    exported = [each for each in vars(cf).values() if isinstance(each, type)]
    assert {each for each in exported if issubclass(each, cf.KeySpec)} == {cf.KeySpec, *FAMILIES}
    for algorithm in algorithms():
        assert spec_named(key_type(algorithm.spec).upper()) == algorithm.spec


def test_a_spec_of_no_family_is_refused_and_nothing_is_made(software):
    dummy = type("Dummy", (cf.KeySpec,), {"__module__": cf.RSA.__module__})()
    with pytest.raises(cf.Unsupported, match="no known family"):
        software.generate_key(dummy)
    assert software.keys() == []


@pytest.mark.parametrize("u", [0, 1, 2**255 - 20, 2**255 - 19, 2**255 + 1])
def test_an_x25519_peer_of_low_order_is_refused(software, u):
    with pytest.raises(cf.InvalidInput, match="the peer's key"):
        software.generate_key(cf.X25519()).exchange(
            X25519PublicKey.from_public_bytes(u.to_bytes(32, "little"))
        )


def test_a_wrong_ml_kem_ciphertext_gives_another_secret_unless_its_length_is_wrong(software):
    key = software.generate_key(cf.MLKEM(768))
    secret, ciphertext = key.public_key().as_cryptography().encapsulate()
    assert key.as_cryptography().decapsulate(ciphertext) == secret
    assert key.decapsulate(ciphertext[::-1]) != secret
    with pytest.raises(cf.DecryptionFailed):
        key.decapsulate(ciphertext[1:])
