"""`copy --all` and `restore --to`, with Vault as the destination."""

import pytest

import cryptoframe as cf
from cli.conftest import cryptoframe  # noqa: F401
from support.backups import KEYS, add_wrapping_key, fill

pytestmark = pytest.mark.conda


@pytest.mark.parametrize("command", ["copy", "restore"])
def test_a_tokens_keys_move_to_vault(cryptoframe, softhsm, importing_mount, command):  # noqa: F811
    with cf.open(softhsm.spec) as engine:
        fill(engine, ["ca", "web", "mail", "données"])
        add_wrapping_key(engine)
        for key in engine.keys():
            key.rename(f"{command}-{key.label}")
        ciphertext = engine.find_key(label=f"{command}-données").encrypt(b"old data")
    wrapping, target = ("--with-id", "ff"), f"vault:mount={importing_mount}"
    arguments = ["copy", "--all", "--exclude", "ff"]
    if command == "restore":
        cryptoframe("backup", *wrapping, "-o", "file", "--engine", softhsm.spec)
        arguments = ["restore", "file", *wrapping]

    def move(*flags):
        where = "--engine", softhsm.spec, "--to", target
        result = cryptoframe(*arguments, *where, "--json", *flags, status=3)
        return {key["label"].partition("-")[2]: key for key in result["keys"]}

    foretold, moved = move("--dry-run"), move()
    assert foretold == moved
    assert "may not sign" in moved["mail"]["reason"]
    assert moved["ca"]["lacks"] == ["its id", "its certificates", "its permission to be wrapped"]
    assert "its usage 'exchange'" in moved["web"]["lacks"]
    again = move()
    assert again["ca"]["outcome"] == again["données"]["outcome"] == "already there"
    with cf.open(target) as vault:
        assert vault.find_key(label=f"{command}-données").decrypt(ciphertext) == b"old data"
        public = vault.find_key(label=f"{command}-ca").public_key().as_cryptography()
    assert public == KEYS["ca"][0].public_key()


def test_a_key_of_an_unknown_type_is_listed_as_left_behind(cryptoframe, vault, mount):  # noqa: F811
    vault._backend.provider._client.request("POST", "keys/stream", type="chacha20-poly1305")
    copy = (
        "copy",
        "--all",
        "--engine",
        f"vault:mount={mount}",
        "--to",
        "software:dir=new;plain=true",
    )
    [key] = cryptoframe(*copy, "--json", status=3)["keys"]
    assert (key["label"], key["outcome"]) == ("stream", "left behind")
    assert "chacha20" in key["reason"]
    cryptoframe(*copy, "--exclude", "stream")
