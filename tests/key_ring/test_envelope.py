"""A ring's messages, and the data keys that a process keeps."""

import asyncio
import io
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

import cryptoframe as cf
from cryptoframe._key_ring import envelope
from support.programs import python

SPECS = cf.AES(256), cf.RSA(2048), cf.EC("P-256"), cf.X25519(), cf.MLKEM(768)
SAMPLE = json.loads(Path(__file__).with_name("format-1.json").read_text())
AES_HEADER_BYTES = 71


@pytest.fixture
def ring(device, clock):
    ring = cf.KeyRing.create(device.engine, "r", cf.AES(256))
    device.calls.clear()
    return ring


def data_key_of(blob):
    return blob[:AES_HEADER_BYTES]


@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_any_altered_byte_or_other_context_is_refused(store, spec):
    ring = cf.KeyRing.create(store, "r", spec)
    blob = ring.encrypt(bytearray(b"field"), memoryview(b"context"))
    step = 1 if len(blob) < 400 else 7
    altered = [blob[:n] + bytes([blob[n] ^ 3]) + blob[n + 1 :] for n in range(0, len(blob), step)]
    for each in (ring, cf.KeyRing(store, "r")):
        for bad in [*altered, *(blob[:n] for n in range(0, len(blob), step)), blob + b"\0"]:
            with pytest.raises(cf.Error):
                each.decrypt(bad, b"context")
        with pytest.raises(cf.DecryptionFailed):
            each.decrypt(blob, b"another")
        assert each.decrypt(blob, b"context") == b"field"


def test_an_independent_decryptor_reads_a_message(store):
    keys = [os.urandom(32) for _ in range(3)]
    for version, key in enumerate(keys, 1):
        store.import_secret(cf.AES(256), key, label=f"r-v{version}", persistent=True)
    blob = cf.KeyRing(store, "r").encrypt(b"field", b"context")

    assert blob[:11] == b"cfr\1" + (2).to_bytes(4) + b"\1" + (60).to_bytes(2)
    header, nonce, ciphertext = blob[:71], blob[71:83], blob[83:]
    data_key = AESGCM(keys[1]).decrypt(header[11:23], header[23:], b"cryptoframe-file")
    assert AESGCM(data_key).decrypt(nonce, ciphertext, header + b"context") == b"field"
    assert len(blob) == len(b"field") + 99


def test_the_frozen_messages_of_format_1_decrypt(store):
    for version, each in enumerate(SAMPLE, 1):
        names = {"label": f"r-v{version}", "persistent": True}
        if "secret" in each:
            store.import_secret(cf.AES(256), bytes.fromhex(each["secret"]), **names)
        else:
            store.import_key(each["key"].encode(), **names)
    ring, blobs = cf.KeyRing(store, "r"), [bytes.fromhex(each["message"]) for each in SAMPLE]
    assert [ring.version_of(blob) for blob in blobs] == [1, 2, 3, 4, 5]
    assert {ring.decrypt(blob, b"context") for blob in blobs} == {b"a field"}


def test_what_is_not_a_message_is_named(ring):
    with pytest.raises(cf.InvalidInput, match="not a message"):
        ring.version_of(b"plain text from before the migration")
    with pytest.raises(cf.Unsupported, match="format 2"):
        ring.decrypt(b"cfr\2" + ring.encrypt(b"")[4:])
    with pytest.raises(TypeError, match="context must be bytes-like"):
        ring.encrypt(b"field", "context")


def test_a_data_key_ends_with_its_time_its_count_or_a_rotation(ring, device, clock, monkeypatch):
    blobs = [ring.encrypt(b"field") for _ in range(100)]
    assert (len(set(blobs)), len(set(map(data_key_of, blobs)))) == (100, 1)
    assert device.calls == {"encrypt": 1}
    clock.now += 300
    assert data_key_of(ring.encrypt(b"")) != data_key_of(blobs[0])
    cf.KeyRing(device.engine, "r").rotate()
    clock.now += 10
    monkeypatch.setattr(envelope, "_MAX_MESSAGES", 10)
    blobs = [ring.encrypt(b"field") for _ in range(30)]
    assert (set(map(ring.version_of, blobs)), len(set(map(data_key_of, blobs)))) == ({2}, 3)


def test_cached_data_keys_outlast_an_outage_only_for_their_time(ring, device, clock):
    blob = ring.encrypt(b"field")
    device.away, clock.now = True, clock.now + 299
    assert ring.decrypt(blob) == b"field"
    clock.now += 1
    for call in (lambda: ring.decrypt(blob), lambda: ring.encrypt(b""), lambda: ring.current):
        with pytest.raises(cf.EngineUnavailable):
            call()
    device.away = False
    assert ring.decrypt(blob) == b"field"


def test_a_process_that_cannot_see_rotations_stops_encrypting(ring, device, clock):
    blob = ring.encrypt(b"field")
    device.away, clock.now = True, clock.now + 9
    assert ring.version_of(ring.encrypt(b"field")) == 1
    clock.now += 1
    assert ring.decrypt(blob) == b"field"
    with pytest.raises(cf.EngineUnavailable):  # By now, version 1 may have been retired.
        ring.encrypt(b"field")


def test_a_ring_ends_with_its_engine(ring):
    blob = ring.encrypt(b"field")
    ring.engine.close()
    for call in (ring.encrypt, ring.decrypt):
        with pytest.raises(cf.Closed):
            call(blob)


def test_without_a_cache_the_engine_sees_every_use(ring, device):
    ring = cf.KeyRing(device.engine, "r", cache_seconds=0)
    blobs = [ring.encrypt(b"field") for _ in range(3)]
    assert [ring.decrypt(blob) for blob in blobs * 2] == [b"field"] * 6
    assert (device.calls["encrypt"], device.calls["decrypt"]) == (3, 6)
    assert not ring._cache.keys


def test_the_cache_is_bounded(ring, device, monkeypatch):
    monkeypatch.setattr(envelope, "_MAX_DATA_KEYS", 4)
    uncached = cf.KeyRing(device.engine, "r", cache_seconds=0)
    blobs = [uncached.encrypt(b"field") for _ in range(5)]
    for blob in [*blobs, *blobs[1:], blobs[0]]:
        ring.decrypt(blob)
    assert device.calls["decrypt"] == 6


def test_threads_that_miss_together_make_one_call(ring, device):
    blob = cf.KeyRing(device.engine, "r").encrypt(b"field")
    device.calls.clear()
    device.before_call = lambda: time.sleep(0.1)
    with ThreadPoolExecutor(16) as threads:
        assert set(threads.map(ring.decrypt, [blob] * 16)) == {b"field"}
        assert len(set(map(data_key_of, threads.map(ring.encrypt, [b""] * 16)))) == 1
    assert device.calls == {"decrypt": 1, "encrypt": 1}


def test_under_asyncio(ring):
    async def round_trip(field):
        return await asyncio.to_thread(ring.decrypt, await asyncio.to_thread(ring.encrypt, field))

    async def main():
        return await asyncio.gather(*map(round_trip, fields))

    fields = [b"%d" % number for number in range(50)]
    assert asyncio.run(main()) == fields


def test_a_forked_child_has_its_own_data_key(softhsm):
    program = """
        import os, sys
        import cryptoframe as cf

        ring = cf.KeyRing.create(cf.open(sys.argv[1]), "r", cf.AES(256))
        parents = ring.encrypt(b"field")
        if not os.fork():
            print(ring.encrypt(b"")[:71] != parents[:71], ring.decrypt(parents), flush=True)
            os._exit(0)
        os.wait()
        print(ring.encrypt(b"")[:71] == parents[:71])
    """
    assert python(program, softhsm.spec).stdout.split() == ["True", "b'field'", "True"]


def test_an_rsa_ring_is_not_downgraded_to_suit_a_token(token, tmp_path):
    with pytest.raises(cf.Unsupported, match="sha1"):
        cf.KeyRing.create(token, "r", cf.RSA(2048)).encrypt(b"field")
    ring = cf.KeyRing(token, "r", mechanism=cf.OAEP("sha1"))
    assert cf.KeyRing(token, "r").decrypt(ring.encrypt(b"field")) == b"field"
    cf.encrypt_file(ring, io.BytesIO(b"file"), tmp_path / "sealed")
    cf.decrypt_file(ring, tmp_path / "sealed", tmp_path / "plain")
    assert (tmp_path / "plain").read_bytes() == b"file"


def test_files_are_encrypted_under_the_current_version(ring, tmp_path):
    (plain := tmp_path / "plain").write_bytes(b"figures")
    cf.encrypt_file(ring, plain, tmp_path / "sealed")
    ring.rotate()
    for name, key in {"by-ring": ring, "by-key": ring.versions[1]}.items():
        cf.decrypt_file(key, tmp_path / "sealed", tmp_path / name)
        assert (tmp_path / name).read_bytes() == b"figures"
    cf.encrypt_file(ring.engine.generate_key(cf.AES(256), label="other"), plain, tmp_path / "other")
    with pytest.raises(cf.KeyNotFound, match="'other' is not a version of the key ring 'r'"):
        cf.decrypt_file(ring, tmp_path / "other", tmp_path / "refused")
