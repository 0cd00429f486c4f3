"""Keys that release 0.1.0 made in Vault. The sample has Transit's own backup of each."""

import io
import json
from base64 import b64decode
from pathlib import Path

import pytest

import cryptoframe as cf

pytestmark = pytest.mark.conda

SAMPLES = json.loads(Path(__file__).with_name("keys-0.1.0.json").read_text())


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample["spec"])
def test_a_key_opens_whole(vault, transit, sample, tmp_path):
    transit("POST", "restore", backup=sample["transit_backup"])
    [key] = vault.keys()
    assert key == vault.find_key(label=sample["label"], id=bytes.fromhex(sample["id"]))
    assert (str(key.spec), key.label, key.extractable) == (sample["spec"], sample["label"], True)
    assert sorted(key.usage) == sample["usage"]
    if sample["label"]:
        assert vault.find_key(label=sample["label"]) == key
    if "signature" in sample:
        verifier = key.public_key() if isinstance(key, cf.PrivateKey) else key
        for signature in (b64decode(sample["signature"]), key.sign(b"message")):
            verifier.verify(signature, b"message")
    if "ciphertext" in sample:
        assert key.decrypt(b64decode(sample["ciphertext"])) == b"message"
        cf.decrypt_file(vault, io.BytesIO(b64decode(sample["file"])), tmp_path / "plain")
        assert (tmp_path / "plain").read_bytes() == b"message"
    if sample["label"] in ("ca", "writer"):
        with pytest.raises(cf.PermissionDenied, match="usage"):
            key.decrypt(bytes(256))
