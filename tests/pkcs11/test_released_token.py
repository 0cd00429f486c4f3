"""A SoftHSM token and wrapped keys that release 0.1.0 made open whole. Never remake the sample."""

import json
from base64 import b64decode
from dataclasses import replace
from pathlib import Path

import pytest

import cryptoframe as cf
from support.tokens import pkcs11_tool

SAMPLE = json.loads((Path(__file__).parent / "samples/softhsm-0.1.0.json").read_text())
WRAPPED = {name: b64decode(blob) for name, blob in SAMPLE["wrapped"].items()}
P256, CIPHERTEXT = cf.EC("P-256"), b64decode(SAMPLE["ciphertext"])


@pytest.fixture
def released(softhsm):
    for name, content in SAMPLE["files"].items():
        path = softhsm.directory / "tokens" / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b64decode(content))
        if path.suffix == ".object":  # SoftHSM deletes no object whose empty lock file is missing
            path.with_suffix(".lock").touch()
    return replace(softhsm, label="release", pin=SAMPLE["pin"])


@pytest.fixture
def engine(released):
    with cf.open(released.spec) as engine:
        yield engine


def test_every_key_keeps_its_names_size_usage_and_protection(engine):
    assert {
        key.id: (key.label, key.spec, key.usage, key.wrappable, key.extractable)
        for key in engine.keys()
    } == {
        b"\1": ("backup", cf.AES(256), {"encrypt", "decrypt", "sign", "wrap", "unwrap"}, 0, 0),
        b"\2": ("wéb", P256, {"sign"}, 1, 0),
        b"\3": ("rsa", cf.RSA(2048), {"sign", "decrypt", "unwrap"}, 0, 0),
        b"\4": (None, cf.Ed25519(), {"sign"}, 0, 0),
        b"\5": ("data", cf.AES(192), {"encrypt", "decrypt"}, 0, 0),
        b"\6": ("mac", cf.HMACKey(320), {"sign"}, 1, 1),
    }


def test_the_keys_work_and_keep_their_chain(engine, software):
    for id, public in SAMPLE["public"].items():
        signature = engine.find_key(id=bytes.fromhex(id)).sign(b"message")
        software.import_key(b64decode(public)).verify(signature, b"message")
    assert engine.find_key(label="data").decrypt(CIPHERTEXT) == b"message"
    assert engine.find_key(label="mac").sign(b"message") == b64decode(SAMPLE["mac"])
    assert engine.find_key(label="wéb").certificates_der() == [*map(b64decode, SAMPLE["chain"])]


def test_its_backups_are_restored(engine, software):
    backup, rsa = engine.find_key(label="backup"), engine.find_key(label="rsa")
    for key in (
        backup.unwrap(WRAPPED["secret"], cf.AES(192)),
        rsa.unwrap(WRAPPED["oaep"], cf.AES(192), cf.OAEP("sha1")),
    ):
        assert key.decrypt(CIPHERTEXT) == b"message"
    signature = backup.unwrap(WRAPPED["private"], P256).sign(b"message")
    software.import_key(b64decode(SAMPLE["public"]["02"])).verify(signature, b"message")


def test_destroying_its_keys_leaves_no_certificate_or_size_record(released, engine):
    for key in engine.keys():
        key.destroy()
    assert "object" not in pkcs11_tool(released, "--list-objects").stdout.lower()
