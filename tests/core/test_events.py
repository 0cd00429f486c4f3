"""`on_event`, and the audit log."""

import asyncio
import dataclasses
import inspect
import logging
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives import keywrap

import cryptoframe as cf
from support.samples import rsa_key

SECRET, MESSAGE = b"sixteen secret b", b"the private message"
V15 = cf.PKCS1v15()
NO_EVENT = {
    *(
        "as_cryptography",
        "certificates",
        "certificates_der",
        "close",
        "der",
        "explain",
        "find_key",
        "keys",
        "pem",
    ),
    *("device_info", "jwk", "ping", "predict", "public_key", "stats", "supports"),
}


def finish(stream, data):
    return stream.update(data) + stream.finalize()


CALLS = {
    "generate_key": ("generate", lambda k: k.engine.generate_key(cf.Ed25519())),
    "import_key": ("import", lambda k: k.engine.import_key(rsa_key())),
    "import_secret": ("import", lambda k: k.engine.import_secret(cf.AES(128), SECRET)),
    "digest": ("digest", lambda k: k.engine.digest(MESSAGE, "sha256")),
    "random": ("random", lambda k: k.engine.random(8)),
    "sign": ("sign", lambda k: k.rsa.sign(MESSAGE)),
    "sign_digest": ("sign", lambda k: k.rsa.sign_digest(bytes(32))),
    "sign_many": ("sign", lambda k: k.rsa.sign_many([MESSAGE] * 5)),
    "sign_async": ("sign", lambda k: asyncio.run(k.rsa.sign_async(MESSAGE))),
    "verify": ("verify", lambda k: k.public.verify(k.signature, MESSAGE)),
    "verify_digest": ("verify", lambda k: k.public.verify_digest(k.digest_signature, bytes(32))),
    "verify_many": ("verify", lambda k: k.public.verify_many([(k.signature, MESSAGE)] * 5)),
    "verify_async": ("verify", lambda k: asyncio.run(k.public.verify_async(k.signature, MESSAGE))),
    "encrypt": ("encrypt", lambda k: k.aes.encrypt(MESSAGE)),
    "encrypt_async": ("encrypt", lambda k: asyncio.run(k.aes.encrypt_async(MESSAGE))),
    "encryptor": ("encrypt", lambda k: finish(k.aes.encryptor(), MESSAGE)),
    "decrypt": ("decrypt", lambda k: k.aes.decrypt(k.ciphertext)),
    "decrypt_async": ("decrypt", lambda k: asyncio.run(k.aes.decrypt_async(k.ciphertext))),
    "decryptor": ("decrypt", lambda k: finish(k.aes.decryptor(), k.ciphertext)),
    "exchange": ("exchange", lambda k: k.x25519.exchange(k.peer)),
    "encapsulate": ("encapsulate", lambda k: k.kem_public.encapsulate()),
    "decapsulate": ("decapsulate", lambda k: k.kem.decapsulate(bytes(1088))),
    "wrap": ("wrap", lambda k: k.public.wrap(k.aes)),
    "unwrap": ("unwrap", lambda k: k.aes.unwrap(keywrap.aes_key_wrap(SECRET, SECRET), k.aes.spec)),
    "export": ("export", lambda k: k.aes.export()),
    "copy_to": ("copy", lambda k: k.aes.copy_to(cf.open("software"))),
    "rename": ("rename", lambda k: k.aes.rename("renamed")),
    "store_certificates": ("store_certificates", lambda k: k.rsa.store_certificates([])),
    "destroy": ("destroy", lambda k: k.aes.destroy()),
}


@pytest.fixture(params=["software", "metaslot:engines=mau,software", "software:call-timeout=60"])
def watched(request):
    events = []
    with cf.open(request.param, on_event=events.append) as engine:
        k = SimpleNamespace(engine=engine, events=events)
        k.rsa = engine.import_key(rsa_key(), usage={"sign", "unwrap"})
        k.aes = engine.import_secret(
            cf.AES(128),
            SECRET,
            label="aes",
            extractable=True,
            usage={"encrypt", "decrypt", "unwrap"},
        )
        k.x25519, k.kem = engine.generate_key(cf.X25519()), engine.generate_key(cf.MLKEM(768))
        k.public, k.peer, k.kem_public = (key.public_key() for key in (k.rsa, k.x25519, k.kem))
        k.signature, k.digest_signature = k.rsa.sign(MESSAGE), k.rsa.sign_digest(bytes(32))
        k.ciphertext = k.aes.encrypt(MESSAGE)
        events.clear()
        yield k


def test_the_table_of_calls_has_every_public_method():
    classes = cf.Engine, cf.PrivateKey, cf.PublicKey, cf.SecretKey
    methods = {name for each in classes for name, _ in inspect.getmembers(each, inspect.isfunction)}
    assert {name for name in methods if name[0] != "_"} == {*CALLS, *NO_EVENT}


def test_each_call_is_one_event_on_success_and_on_failure(watched):
    for error in (None, "Closed"):
        for method, (operation, call) in CALLS.items():
            with suppress(cf.Closed):
                call(watched)
            [event] = watched.events
            assert (event.operation, event.error) == (operation, error), method
            assert event.count == (5 if "many" in method and not error else 1)
            assert error or event.engine in ("software", "mau")
            assert SECRET.decode() not in repr(event)
            assert MESSAGE.decode() not in repr(event)
            watched.events.clear()
        watched.engine.close()


def test_a_failure_is_named(watched):
    for call in (
        lambda: watched.public.verify(b"", MESSAGE),
        lambda: finish(watched.aes.decryptor(), bytes(40)),
        lambda: watched.rsa.export(),
        lambda: watched.rsa.sign(MESSAGE, cf.ECDSA()),
        lambda: watched.rsa.sign("text"),
    ):
        with pytest.raises((cf.Error, TypeError)) as failure:
            call()
        assert watched.events.pop().error == failure.typename
        assert watched.events == []


def test_an_event_says_who_served_and_why_and_the_member_hears_too():
    ours, members, began = [], [], time.time()
    slot = cf.Metaslot(["mau", cf.open("software", on_event=members.append)], on_event=ours.append)
    key = slot.import_key(rsa_key(4096), label="big", id=b"\1")
    key.sign(MESSAGE, V15)
    key.destroy()
    assert [event.operation for event in ours] == ["import", "sign", "destroy"]
    assert [event.operation for event in members] == ["import", "sign", "destroy"]
    event = dataclasses.asdict(ours[1])
    assert began <= event.pop("time") <= time.time()
    assert event.pop("seconds") > 0
    assert event == {
        "engine": "software",
        "operation": "sign",
        "algorithm": "rsa4096",
        "label": "big",
        "id": b"\1",
        "count": 1,
        "error": None,
        "fallback_reason": slot.stats()[0]["fallback_reason"],
    }
    assert event["fallback_reason"].startswith("mau: ")


def test_if_the_observer_fails_there_is_no_result_and_no_new_key(tmp_path):
    def observe(event):
        if broken:
            raise OSError("the log is full")

    broken = False
    with cf.open("software", dir=tmp_path, plain=True, on_event=observe) as engine:
        key = engine.generate_key(cf.AES(128), persistent=True)
        broken = True
        for call in (
            lambda: key.encrypt(b""),
            lambda: key.encryptor().finalize(),
            lambda: engine.generate_key(cf.AES(128), label="unrecorded", persistent=True),
        ):
            with pytest.raises(cf.Error, match=r"on_event failed.*the log is full"):
                call()
        assert engine.keys() == [key]


def test_changes_to_keys_go_to_the_audit_log_without_an_observer(software, caplog):
    caplog.set_level(logging.INFO, "cryptoframe.audit")
    wrapping = software.generate_key(cf.AES(128), label="kek", usage={"wrap"})
    key = software.import_secret(cf.AES(128), SECRET, label="old\nline", id=b"\1", extractable=True)
    key.encrypt(MESSAGE)
    wrapping.wrap(key)
    key.export()
    key.rename("new")
    key.destroy()
    with pytest.raises(cf.PermissionDenied):
        wrapping.export()
    operations = [record.event.operation for record in caplog.records]
    assert operations == ["generate", "import", "wrap", "export", "rename", "destroy", "export"]
    assert caplog.messages[2].endswith("id=01 on software, under the AES(128) key 'kek': done")
    assert "from 'old\\nline' to 'new'" in caplog.messages[4]
    assert caplog.messages[-1].endswith(": PermissionDenied")
    assert SECRET.decode() not in caplog.text


def test_the_engine_that_a_key_leaves_hears_of_it_however_it_leaves(software):
    events = []
    engine = cf.open("software", on_event=events.append)
    key = engine.generate_key(cf.AES(128), label="k", wrappable=True)
    public = software.import_key(rsa_key().public_key(), usage={"unwrap"})
    through_slot = cf.Metaslot([engine])
    for leave in (
        lambda: public.wrap(key),
        lambda: through_slot.find_key(label="k").copy_to(software),
    ):
        events.clear()
        leave()
        assert [event.label for event in events if event.operation == "wrap"] == ["k"]


def test_a_member_hears_of_failures_and_can_refuse_a_new_key():
    def observe(event):
        events.append((event.operation, event.error))
        assert event.label != "unrecorded"

    events = []
    member = cf.open("software", on_event=observe)
    slot = cf.Metaslot([member])
    aes, public = slot.generate_key(cf.AES(128)), slot.import_key(rsa_key().public_key())
    for call in (
        lambda: finish(aes.decryptor(), bytes(40)),
        lambda: public.verify_many([(b"", b"")]),
        lambda: slot.generate_key(cf.AES(128), label="unrecorded"),
    ):
        with pytest.raises(cf.Error):
            call()
    assert events[2:4] == [("decrypt", "DecryptionFailed"), ("verify", "InvalidSignature")]
    assert [key.label for key in member.keys()] == [None, None]
