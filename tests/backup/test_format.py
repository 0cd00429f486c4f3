"""The backup file: its frozen samples, and what becomes of one that has been changed."""

import codecs
import json
import os
from base64 import b64decode, b64encode
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.keywrap import aes_key_wrap

import cryptoframe as cf
from cryptoframe import tools
from cryptoframe._backup import file as backup_file
from support.backups import (
    KEK,
    KEYS,
    RECOVERY,
    add_wrapping_key,
    contents,
    mac_of,
    oaep,
    open_independently,
)

SAMPLES = {kind: Path(__file__).with_name(f"format-1-{kind}.json") for kind in ("aes", "rsa")}
each_kind = pytest.mark.parametrize("kind", SAMPLES)


@pytest.fixture
def entries_of(tmp_path, kind):
    """Returns a function that opens a backup with the right key."""
    with cf.open("software", dir=tmp_path / "keys", plain=True) as engine:
        key, parse = add_wrapping_key(engine, kind), tools.BackupFile
        yield lambda content: tools.Restore(parse(content), key, engine, dry_run=True).entries


@each_kind
def test_the_frozen_samples_open(cryptoframe, new_engine, kind):
    target = new_engine("store", (), kind)
    cryptoframe("restore", SAMPLES[kind], "--with", "recovery", "--engine", target)
    restored, expected = contents(target), contents(new_engine("store", KEYS))
    for label, (fields, _) in open_independently(SAMPLES[kind].read_bytes()).items():
        chain = list(map(b64decode, fields["certificates"]))
        assert restored.pop(label) == (*expected.pop(label)[:2], chain)
        assert len(chain) == {"ca": 1, "web": 2}.get(label, 0)
    assert restored == expected == {}


@each_kind
def test_any_changed_byte_is_refused_or_changes_nothing(entries_of, scale, kind):
    content = SAMPLES[kind].read_bytes()
    original, refused = entries_of(content), 0
    positions = range(0, len(content), scale(29, 1))
    for position in positions:
        replacements = [bytes([content[position] ^ 1 << bit]) for bit in scale([0], range(8))]
        for new in (*replacements, b""):
            try:
                changed = entries_of(content[:position] + new + content[position + 1 :])
            except (cf.InvalidInput, cf.DecryptionFailed, cf.Unsupported):
                refused += 1
            else:
                assert changed == original
    assert refused > len(positions)


@pytest.mark.parametrize("kind", ["rsa"])
@pytest.mark.parametrize(
    "edit",
    [
        lambda keys: keys[0].update(protection="extractable"),
        lambda keys: keys[0].update(usage=["exchange", "sign"]),
        lambda keys: keys[0].update(label="other"),
        lambda keys: keys[0].update(wrapped_key=keys[1]["wrapped_key"]),
        lambda keys: keys.pop(),
    ],
)
def test_the_wrapped_keys_are_of_no_use_in_a_file_that_is_rebuilt(
    cryptoframe, new_engine, entries_of, edit
):
    """The editor has the public key, and knows the value of each secret key in the backup."""
    backup = json.loads(SAMPLES["rsa"].read_bytes())
    backup["keys"].sort(key=lambda key: key["id"])
    known = {key["label"]: key["wrapped_key"] for key in backup["keys"]}
    edit(backup["keys"])
    own_root, own_mac_key = os.urandom(32), os.urandom(32)

    def text(blob):
        return b64encode(blob).decode()

    method = "rsa-oaep-sha256"
    root = {"root_key": {method: text(RECOVERY.public_key().encrypt(own_root, oaep(method)))}}
    mac = {"mac_key": text(aes_key_wrap(own_root, own_mac_key))}
    for fields, mac_key in [
        (root | mac, own_mac_key),
        ({"root_key": backup["root_key"] | root["root_key"]} | mac, own_mac_key),
        (mac, own_mac_key),
        ({"mac_key": known["données"]}, KEYS["données"][0][1]),
    ]:
        rebuilt = backup | fields
        with pytest.raises(cf.DecryptionFailed):
            entries_of(json.dumps(rebuilt | {"mac": mac_of(rebuilt, mac_key)}).encode())

    # With all three keys of its own, the file is authentic, and none of the old keys comes out.
    rebuilt = backup | root | mac | {"transport_key": text(aes_key_wrap(own_root, KEK))}
    Path("file").write_text(json.dumps(rebuilt | {"mac": mac_of(rebuilt, own_mac_key)}))
    target = new_engine("store", (), "rsa")
    cryptoframe("restore", "file", "--with", "recovery", "--engine", target, status=3)
    assert contents(target).keys() <= {"partner"}


@pytest.mark.parametrize("kind", ["aes"])
def test_a_backup_survives_being_saved_by_an_editor(entries_of):
    content = SAMPLES["aes"].read_bytes()
    reformatted = json.dumps(json.loads(content), sort_keys=True, ensure_ascii=False)
    for saved in codecs.BOM_UTF8 + content.replace(b"\n", b" \r\n"), reformatted.encode("utf-16"):
        assert entries_of(saved) == entries_of(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a backup"),
        (b"[" * 100_000, "not a backup"),
        (SAMPLES["aes"].read_bytes()[:-100], "cut short"),
        (b'{"kind": "cryptoframe backup", "format": 2}', "in format 2"),
        (SAMPLES["rsa"].read_bytes(), "made under 'rsa2048"),
    ],
    ids=range(5),
)
def test_what_cannot_be_opened_is_explained(cryptoframe, new_engine, content, message):
    Path("file").write_bytes(content)
    restore = "restore", "file", "--with", "recovery", "--engine", new_engine("store", (), "aes")
    assert message in cryptoframe(*restore, status=1).err


def test_no_backup_is_read_or_written_past_the_limit(cryptoframe, new_engine, monkeypatch):
    with Path("large").open("wb") as file:
        file.truncate(1 << 40)
    assert "the limit" in cryptoframe("restore", "large", "--with", "recovery", status=1).err
    monkeypatch.setattr(backup_file, "MAX_BACKUP_BYTES", 2000)
    backup = "backup", "--with", "recovery", "-o", "file", "--engine"
    assert "the limit" in cryptoframe(*backup, new_engine("store", KEYS, "aes"), status=1).err
    assert not Path("file").exists()
