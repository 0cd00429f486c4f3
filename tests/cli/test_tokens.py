"""`token`, a token's other objects, and keys named by their URIs."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from support.programs import run
from support.terminal import at_a_terminal
from support.tokens import pkcs11_tool, stored_objects


@pytest.fixture(autouse=True)
def default_engine(cryptoframe, softhsm, monkeypatch):
    monkeypatch.setenv("CRYPTOFRAME_ENGINE", softhsm.spec)


def accepts(token, pin):
    return pkcs11_tool(replace(token, pin=pin), "--list-objects", check=False).returncode == 0


def test_init_erases_only_a_token_that_was_named_and_confirmed(cryptoframe, softhsm, monkeypatch):
    cryptoframe("generate", "aes128", "--label", "k")
    monkeypatch.setenv("CRYPTOFRAME_SO_PIN", softhsm.pin)
    monkeypatch.setenv("CRYPTOFRAME_PIN", "second-pin")
    made = cryptoframe("token", "init", "--label", "second", "--yes", "--json")
    assert made["erased"] is None
    assert accepts(replace(softhsm, label="second"), "second-pin")
    assert "has no keys" in cryptoframe("list", "keys", "--engine", made["spec"]).out

    assert "--yes" in cryptoframe("token", "init", status=1).err
    at_a_terminal(["token", "init"], (b"[y/N] ", b""), status=1)
    assert len(stored_objects(softhsm)) == 1
    assert "token=test" in cryptoframe("token", "init", "--yes", "--json")["erased"]
    assert stored_objects(softhsm) == []


def test_pins_are_changed_and_reset_and_the_keys_stay(cryptoframe, softhsm, monkeypatch):
    cryptoframe("generate", "aes128", "--label", "k")
    typed = (b"new PIN: ", b"typed-pin"), (b"again: ", b"typed-pin")
    shown = at_a_terminal(["token", "change-pin"], *typed)
    assert b"typed-pin" not in shown
    assert b"put the new PIN in the spec" in shown
    assert (accepts(softhsm, "typed-pin"), accepts(softhsm, softhsm.pin)) == (True, False)

    Path("officer").write_bytes(b"\xef\xbb\xbfofficer-pin\r\n")
    monkeypatch.setenv("CRYPTOFRAME_SO_PIN", softhsm.pin)
    cryptoframe("token", "change-pin", "--so", "--new-pin-file", "officer")
    assert "--new-pin-file" in cryptoframe("token", "unlock", status=1).err
    monkeypatch.setenv("CRYPTOFRAME_NEW_PIN", "reset-pin")
    assert cryptoframe("token", "unlock", "--json", status=1)["error"] == "AuthenticationFailed"
    cryptoframe("token", "unlock", "--so-pin-file", "officer")
    assert len(stored_objects(replace(softhsm, pin="reset-pin"))) == 1


def test_objects_of_unknown_kinds_are_listed_and_deleted(cryptoframe, softhsm):
    Path("value").write_bytes(bytes([1, 2, 4]) * 8)
    des3 = "--type", "secrkey", "--key-type", "DES3:24"
    pkcs11_tool(softhsm, "--write-object", "value", *des3, "--label", "old")
    pkcs11_tool(softhsm, "--keypairgen", "--key-type", "EC:brainpoolP256r1", "--label", "pair")
    Path("data").write_text("data")
    pkcs11_tool(softhsm, "--write-object", "data", "--type", "data", "--label", "note")
    assert re.search(r"old +secret +DES3", cryptoframe("list", "keys").out)
    listed = cryptoframe("list", "keys", "--json")
    assert listed["keys"] == []
    uris = {(row["label"], row["kind"]): row["uri"] for row in listed["objects"]}
    assert set(uris) == {
        ("old", "secret"),
        ("pair", "private"),
        ("pair", "public"),
        ("note", "data"),
    }
    cryptoframe("delete", "--label", "pair", "--yes")
    cryptoframe("delete", "--engine", uris["note", "data"], "--yes")
    assert [row["label"] for row in cryptoframe("list", "keys", "--json")["objects"]] == ["old"]
    cryptoframe("delete", "--label", "old", "--yes")
    assert stored_objects(softhsm) == []


def test_deleting_by_the_uri_of_a_certificate_or_a_public_half_spares_the_key(cryptoframe, softhsm):
    uri = cryptoframe("generate", "p256", "--label", "k", "--json")["uri"]
    cryptoframe("certificate", "self-sign", "--label", "k")
    cryptoframe("delete", "--yes", "--engine", uri.replace("type=private", "type=cert"))
    assert len(stored_objects(softhsm)) == 2
    cryptoframe("delete", "--yes", "--engine", uri.replace("private", "public"), status=(0, 1))
    assert any(line.startswith("Private") for line in stored_objects(softhsm))


def test_a_uri_names_its_key(cryptoframe, softhsm):
    cryptoframe("generate", "p256", "--label", "other")
    ours = cryptoframe("generate", "p256", "--label", "a b;c", "--id", "00ff", "--json")["uri"]
    assert ours in cryptoframe("list", "keys").out
    listing = "p11tool", "--provider", softhsm.module, "--login", "--list-privkeys", "--only-urls"
    urls = run(*listing, "pkcs11:token=test", env={"GNUTLS_PIN": softhsm.pin}).stdout.split()
    [theirs] = [url for url in urls if "object=a%20b" in url]
    Path("file").write_text("text")
    cryptoframe("sign", "file", "--engine", ours)
    assert cryptoframe("verify", "file", "--engine", theirs, "--json")["key"]["id"] == "00ff"
    cryptoframe("encrypt", "file", "--engine", theirs)
    cryptoframe("decrypt", "file.enc", "--engine", ours, "--force")
    assert cryptoframe("rename", "new", "--engine", theirs, "--json")["key"]["label"] == "new"
