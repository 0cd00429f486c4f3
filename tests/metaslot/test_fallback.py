"""Members that hold no keys: each operation goes to the first that supports it, and says so."""

import gc
import logging
import weakref

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding

import cryptoframe as cf
from support.samples import rsa_key, served

V15 = cf.PKCS1v15()


def by_pyca(key, message=b"m"):
    return key.sign(message, padding.PKCS1v15(), hashes.SHA256())


def test_small_keys_go_to_the_accelerator_and_large_ones_do_not(mau, software, caplog):
    slot = cf.Metaslot([mau, software])
    assert slot.explain(cf.RSA(2048), V15) == cf.Explanation("mau", None)
    beforehand = slot.explain(cf.RSA(4096), V15)
    assert beforehand.engine == "software"
    assert beforehand.fallback_reason.startswith("mau: ")
    assert "2048" in beforehand.fallback_reason
    assert not caplog.records

    for bits in (2048, 4096):
        key = slot.import_key(rsa_key(bits))
        for _ in range(3):
            assert key.sign(b"m", V15) == by_pyca(rsa_key(bits))
        key.public_key().verify(by_pyca(rsa_key(bits)), b"m", V15)
    assert slot.explain(key) == beforehand
    assert served(slot) == {("mau", None): 3, ("software", beforehand.fallback_reason): 3}
    assert (served(mau), served(software)) == ({("mau", None): 3}, {("software", None): 3})
    [line] = caplog.records
    assert line.levelno == logging.WARNING
    assert beforehand.fallback_reason in line.getMessage()


def test_what_no_member_does_names_each_refusal(mau):
    slot = cf.Metaslot([mau, "software:deny-mechanisms=ec"])
    assert not slot.supports(cf.EC("P-256"))
    assert "deny_mechanisms" in str(slot.explain(cf.EC("P-256"), operation="sign"))
    with pytest.raises(cf.Unsupported, match=r"on mau: .*on software: deny_mechanisms lists ec"):
        slot.generate_key(cf.EC("P-256"))


@pytest.mark.parametrize("policy", ["order", "balance", "fastest"])
def test_without_fallback_nothing_moves_on(software, policy):
    slot = cf.Metaslot(["mau:deny-mechanisms=pss", software], fallback=False, policy=policy)
    assert not slot.supports(cf.RSA(4096), V15)
    with pytest.raises(cf.Unsupported, match="on mau"):
        slot.import_key(rsa_key(4096))
    with pytest.raises(cf.Unsupported, match="on mau"):
        slot.import_key(rsa_key()).sign(b"m", cf.PSS())
    failing = cf.Metaslot(["mau:outage=true", software], fallback=False, policy=policy)
    with pytest.raises(cf.EngineUnavailable):
        failing.import_key(rsa_key()).sign(b"m")
    assert software.stats() == []


def test_an_outage_moves_on_and_the_member_comes_back(software, tmp_path):
    down = tmp_path / "down"
    with cf.open("mau", pace=False, outage=True, fault_file=str(down)) as device:
        slot = cf.Metaslot([device, software])
        key = slot.import_key(rsa_key())
        down.touch()
        assert key.sign(b"m", V15) == by_pyca(rsa_key())
        reason = f"{device.name}: unavailable"
        assert served(slot) == {("software", reason): 1}
        assert slot.explain(key, V15) == cf.Explanation("software", reason)
        down.unlink()
        while (device.name, None) not in served(slot):
            key.sign(b"m", V15)
        assert slot.explain(key, V15) == cf.Explanation(device.name, None)


def test_bad_data_never_moves_on(mau, software):
    key = cf.Metaslot([mau, software]).import_key(rsa_key())
    for block in (bytes(256), b"short"):
        with pytest.raises(cf.InvalidSignature):
            key.public_key().verify(block, b"m")
        with pytest.raises(cf.DecryptionFailed):
            key.decrypt(block)
    assert [(row["engine"], row["errors"]) for row in key.engine.stats()] == [("mau", 2)] * 2
    assert software.stats() == []


def test_a_stored_key_runs_on_the_accelerator_and_stays_unextractable(mau, tmp_path):
    with cf.Metaslot([mau, f"software:dir={tmp_path};plain=true"]) as slot:
        made = slot.generate_key(cf.RSA(2048), label="k", persistent=True).public_key().der()
    with cf.Metaslot([mau, f"software:dir={tmp_path};plain=true"]) as slot:
        key = slot.find_key(label="k")
        key.sign(b"m")
        assert key.public_key().der() == made
        assert served(slot) == {("mau", None): 1}
        assert (slot.keys(), mau.keys()) == ([key], [])
        with pytest.raises(cf.PermissionDenied):
            key.export()


def test_destroying_a_key_reaches_its_copies(mau, tmp_path):
    with cf.open("software", dir=tmp_path, plain=True) as store:
        slot = cf.Metaslot([mau, store])
        key = slot.import_key(rsa_key(), label="k", persistent=True)
        key.sign(b"m")
        store.find_key(label="k").destroy()
        for mechanism in (None, V15):
            with pytest.raises(cf.KeyNotFound):
                key.sign(b"m", mechanism)


def test_an_anonymous_key_goes_with_its_last_reference(mau, software):
    slot = cf.Metaslot([mau, software], policy="fastest")
    gc.disable()
    try:
        key = slot.import_key(rsa_key(4096))
        key.sign(b"m")
        gone = weakref.ref(*software.keys())
        del key
        assert gone() is None
    finally:
        gc.enable()


def test_it_closes_what_it_opened_and_nothing_else(software):
    slot = cf.Metaslot(["mau:pace=false", software])
    kept = software.generate_key(cf.Ed25519(), label="kept")
    key = slot.generate_key(cf.Ed25519(), label="transient")
    opened = slot.engines[0]
    slot.close()
    assert software.keys() == [kept]
    for call in (opened.keys, slot.keys, lambda: key.sign(b"m")):
        with pytest.raises(cf.Closed):
            call()


def test_a_member_that_was_closed_says_so(mau, software):
    key = cf.Metaslot([mau, software]).generate_key(cf.AES(128))
    key.encrypt(b"m")
    software.close()
    with pytest.raises(cf.Closed, match="software"):
        key.encrypt(b"m")


def test_a_metaslot_in_a_metaslot_still_says_who_served(mau, software):
    inner = cf.Metaslot([mau, software])
    outer = cf.Metaslot(["software:allow-mechanisms=aes", inner])
    key = outer.import_key(rsa_key(4096))
    key.sign(b"m")
    [(name, reason)] = served(outer)
    assert name == "software"
    assert reason.startswith("software: allow_mechanisms does not list it; mau: ")
    assert outer.explain(cf.RSA(4096), V15) == outer.explain(key) == cf.Explanation(name, reason)
    assert served(inner) == {("software", reason.partition("; ")[2]): 1}


def test_members_of_one_name_are_told_apart():
    slot = cf.Metaslot(["software:deny-mechanisms=sign", "software"])
    slot.generate_key(cf.Ed25519()).sign(b"m")
    assert served(slot) == {("software#2", "software: deny_mechanisms lists sign"): 1}


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ([], {}, cf.InvalidInput, "at least one"),
        ("mau", {}, TypeError, "a list"),
        ([3], {}, TypeError, "an engine or a spec"),
        (["mau"], {"policy": "best"}, cf.InvalidInput, "order, balance, fastest"),
        (["software", "nope"], {}, cf.InvalidInput, "no engine named nope"),
    ],
)
def test_mistakes(arguments, options, error, message):
    with pytest.raises(error, match=message):
        cf.Metaslot(arguments, **options)


def test_a_key_that_cannot_be_lent_stays_where_it_is_made():
    slot = cf.Metaslot(["software:deny-mechanisms=import"])
    key = slot.generate_key(cf.Ed25519())
    key.public_key().as_cryptography().verify(key.sign(b"m"), b"m")
    assert slot.keys() == [key]
