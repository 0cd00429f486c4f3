"""Members that hold keys: keys are made there, and never move."""

import pytest

import cryptoframe as cf
from support.samples import rsa_key, served


def test_private_and_secret_keys_are_made_on_the_token(token, software):
    slot = cf.Metaslot([software, token])
    pair = slot.import_key(rsa_key(), label="pair", extractable=True)
    aes = slot.generate_key(
        cf.AES(128), label="aes", extractable=True, usage={"encrypt", "decrypt", "wrap", "unwrap"}
    )
    aes.unwrap(aes.wrap(aes), cf.AES(128), label="unwrapped")
    assert slot.holds_keys
    assert sorted(key.label for key in token.keys()) == ["aes", "pair", "unwrapped"]
    pair.public_key().verify(pair.sign(b"m"), b"m")
    assert software.keys() == []
    assert served(slot) == {(token.name, None): 1}
    assert served(slot, "verify") == {("software", None): 1}


def test_what_the_token_lacks_is_not_done_in_software(token, software):
    slot = cf.Metaslot([token, software])
    key = slot.import_key(rsa_key(), extractable=True)
    ciphertext = key.public_key().encrypt(b"m", cf.OAEP("sha256"))
    assert [name for name, _ in served(slot, "encrypt")] == ["software"]
    assert not slot.supports(cf.RSA(2048), cf.OAEP("sha256"))
    with pytest.raises(cf.Unsupported, match=r"would work: OAEP\('sha1'\)"):
        key.decrypt(ciphertext, cf.OAEP("sha256"))


def test_replicas_are_one_key_and_namesakes_are_ambiguous(second_token, token):
    slot = cf.Metaslot([token, second_token])
    for which, engine in enumerate((token, second_token)):
        engine.import_key(rsa_key(), label="replica", persistent=True)
        engine.import_secret(cf.AES(128), bytes(16), label="secret replica")
        engine.import_key(rsa_key(2048, which), label="namesake")
        engine.generate_key(cf.HMACKey(256), label="secret namesake")
    for label in ("namesake", "secret namesake"):
        with pytest.raises(cf.AmbiguousKey):
            slot.find_key(label=label)
    assert len(slot.keys()) == 6
    assert slot.find_key(label="secret replica").spec == cf.AES(128)
    slot.find_key(label="replica").destroy()
    assert "replica" not in [key.label for key in token.keys() + second_token.keys()]


def test_a_name_must_be_free_on_every_member(second_token, token):
    second_token.generate_key(cf.AES(128), label="taken", persistent=True)
    with pytest.raises(cf.KeyExists, match="token=second"):
        cf.Metaslot([token, second_token]).generate_key(cf.AES(128), label="taken", persistent=True)
    assert token.keys() == []


def test_a_lone_public_key_elsewhere_is_part_of_the_pair(token, software):
    software.import_key(rsa_key().public_key(), label="k")
    token.import_key(rsa_key(), label="k")
    assert isinstance(cf.Metaslot([software, token]).find_key(label="k"), cf.PrivateKey)


def test_a_key_is_not_wrapped_across_tokens(second_token, token):
    token.generate_key(cf.AES(128), label="wrapper", usage={"wrap"})
    second_token.generate_key(cf.AES(128), label="cargo", extractable=True)
    slot = cf.Metaslot([token, second_token])
    with pytest.raises(cf.Unsupported, match="never moves"):
        slot.find_key(label="wrapper").wrap(slot.find_key(label="cargo"))


def test_a_key_is_copied_out_with_the_mechanisms_of_its_own_token(token, nss):
    """SoftHSM has OAEP with SHA-1 alone. The other member has SHA-256, but not the key."""
    with cf.Metaslot([token, nss]) as slot:
        key = slot.generate_key(cf.EC("P-256"), label="k", persistent=True, wrappable=True)
        copy = key.copy_to(slot.engines[1])
        key.public_key().verify(copy.sign(b"m"), b"m")


def test_a_wrong_pin_is_not_got_round(softhsm):
    with pytest.raises(cf.AuthenticationFailed):
        cf.Metaslot([softhsm.spec + "0", "software"])


def test_an_outage_mints_no_key_and_moves_only_public_work(remote, software):
    with cf.Metaslot([remote.spec, software]) as slot:
        key = slot.import_key(rsa_key(), label="k", persistent=True, extractable=True)
        signature = key.sign(b"m")
        remote.kill()
        for call in (
            lambda: key.sign(b"m"),
            lambda: slot.find_key(label="k"),
            lambda: slot.generate_key(cf.EC("P-256")),
            slot.keys,
        ):
            with pytest.raises(cf.EngineUnavailable):
                call()
        key.public_key().verify(signature, b"m")
        assert (software.keys(), served(software)) == ([], {})
    with pytest.raises(cf.EngineUnavailable):
        cf.Metaslot([remote.spec, software])


def test_a_replica_decrypts_and_gives_certificates_while_the_first_is_away(remote, tmp_path):
    with cf.open(remote.spec) as hsm, cf.open("software", dir=tmp_path, plain=True) as store:
        for engine in (hsm, store):
            engine.import_key(rsa_key(), label="k", persistent=True)
        key, oaep = cf.Metaslot([hsm, store]).find_key(label="k"), cf.OAEP("sha1")
        ciphertext = key.public_key().encrypt(b"m", oaep)
        remote.kill()
        assert key.certificates() == []
        assert key.decrypt(ciphertext, oaep) == b"m"
        assert served(store, "decrypt") == {(store.name, None): 1}


def test_a_token_gets_a_public_key_again_after_losing_it(remote, software):
    signature = software.import_key(rsa_key(), label="k").sign(b"m")
    with cf.Metaslot([remote.spec, software]) as slot:
        public = slot.find_key(label="k").public_key()
        public.verify(signature, b"m")
        remote.kill()
        remote.start()
        public.verify(signature, b"m")
        assert [(name[:6], n) for (name, _), n in served(slot, "verify").items()] == [("pkcs11", 2)]


def test_going_past_a_token_to_a_key_in_memory_is_a_fallback(token, software):
    software.generate_key(cf.Ed25519(), label="k")
    slot = cf.Metaslot([token, software])
    slot.find_key(label="k").sign(b"m")
    assert served(slot) == {("software", f"{token.name}: does not have the key"): 1}
    with pytest.raises(cf.Unsupported, match="does not have the key"):
        cf.Metaslot([token, software], fallback=False).find_key(label="k").sign(b"m")
