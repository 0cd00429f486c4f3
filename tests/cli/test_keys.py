"""Looking at engines, and managing keys."""

import sys
from pathlib import Path

import pytest

from support.programs import openssl, run
from support.terminal import at_a_terminal
from support.tokens import stored_objects


def test_generate_list_show_and_delete(anywhere):
    made = anywhere("generate", "P-256", "--label", "a\x1b[2J [b]", "--id", "0x0102", "--json")
    assert made["key"] == {"label": "a\x1b[2J [b]", "id": "0102", "kind": "private", "type": "p256"}
    anywhere("generate", "aes256", "--label", "secret")
    assert "already" in anywhere("generate", "aes128", "--label", "secret", status=1).err
    assert anywhere("list", "keys", "--json")["keys"][0] == made["key"]
    assert r"a\x1b[2J [b]  private  p256    0102" in anywhere("list", "keys").out
    pem = anywhere("public-key", "--id", "01:02").out
    assert b"prime256v1" in openssl("pkey", "-pubin", "-text", input=pem.encode())
    assert "no public half" in anywhere("public-key", "--label", "secret", status=1).err
    assert "--yes" in anywhere("delete", "--id", "0102", status=1).err
    anywhere("delete", "--id", "0102", "--yes")
    assert anywhere("delete", "--id", "0102", "--yes", "--json", status=1)["error"] == "KeyNotFound"
    assert len(anywhere("list", "keys", "--json")["keys"]) == 1


def test_import_with_a_password(anywhere, monkeypatch):
    openssl("genpkey", "-algorithm", "ed25519", "-aes256", "-pass", "pass:right", "-out", "k.pem")
    command = "import", "k.pem", "--label", "k"
    assert "CRYPTOFRAME_PASSWORD" in anywhere(*command, status=1).err
    monkeypatch.setenv("CRYPTOFRAME_PASSWORD", "wrong")
    assert "wrong password" in anywhere(*command, status=1).err
    Path("password").write_bytes(b"\xef\xbb\xbfright\r\n")
    anywhere(*command, "--password-file", "password")
    anywhere("public-key", "--label", "k", "-o", "public.pem")
    expected = openssl("pkey", "-in", "k.pem", "-passin", "pass:right", "-pubout")
    assert Path("public.pem").read_bytes() == expected


def test_keys_move_out_of_a_store_and_back(cryptoframe, monkeypatch, caplog):
    Path("value").write_bytes(value := bytes(range(16)))
    monkeypatch.setenv("CRYPTOFRAME_ENGINE", "software:dir=keys")
    monkeypatch.setenv("CRYPTOFRAME_PIN", "first")
    cryptoframe("import", "value", "--raw", "aes128", "--label", "aes")
    [stored] = Path("keys").glob("*.pem")
    assert "extractable" in cryptoframe("export", "out", "--label", "aes", "--plain", status=1).err
    assert not caplog.records

    monkeypatch.delenv("CRYPTOFRAME_PIN")
    monkeypatch.setenv("CRYPTOFRAME_ENGINE", "software:dir=second")
    assert "--pin-file" in cryptoframe("generate", "p256", "--label", "ec", status=1).err
    monkeypatch.setenv("CRYPTOFRAME_ENGINE", "software:dir=second;plain=true")
    monkeypatch.setenv("CRYPTOFRAME_PASSWORD", "first")
    cryptoframe("import", stored, "--label", "aes", "--extractable")
    assert "--plain" in cryptoframe("export", "out", "--label", "aes", status=1).err
    cryptoframe("export", "out", "--label", "aes", "--plain")
    assert (Path("out").read_bytes(), Path("out").stat().st_mode & 0o777) == (value, 0o600)

    cryptoframe("generate", "p256", "--label", "ec", "--extractable")
    cryptoframe("export", "ec.pem", "--label", "ec")
    assert b":0927C0" in openssl("asn1parse", "-in", "ec.pem")
    public = openssl("pkey", "-in", "ec.pem", "-passin", "pass:first", "-pubout")
    assert public.decode() == cryptoframe("public-key", "--label", "ec").out


def test_a_listed_token_opens_with_a_pin_from_a_file_or_the_environment(
    cryptoframe, softhsm, monkeypatch
):
    [token] = cryptoframe("list", "tokens", "--module", "softhsm2", "--json")["tokens"]
    monkeypatch.setenv("CRYPTOFRAME_MODULE_PATH", str(softhsm.module.parent))
    assert token["spec"] in cryptoframe("list", "tokens").out
    generate = "generate", "aes128", "--engine", token["spec"], "--label"
    assert "--pin-file" in cryptoframe(*generate, "a", status=1).err
    Path("pin").write_text(softhsm.pin + "\n")
    cryptoframe(*generate, "a", "--pin-file", "pin")
    monkeypatch.setenv("CRYPTOFRAME_PIN", softhsm.pin)
    cryptoframe(*generate, "b")
    assert len(stored_objects(softhsm)) == 2


def test_a_terminal_is_asked_and_shows_no_pin(cryptoframe, softhsm):
    cryptoframe("generate", "aes128", "--label", "k", "--engine", softhsm.spec)
    command = "delete", "--label", "k", "--engine", "pkcs11:token=test?module-name=softhsm2"
    pin = softhsm.pin.encode()
    shown = at_a_terminal(command, (b"PIN of the token 'test': ", pin), (b"[y/N] ", b"y"))
    assert pin not in shown
    assert stored_objects(softhsm) == []


def test_a_terminal_gets_progress(cryptoframe, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    cryptoframe("generate", "aes128", "--label", "k")
    Path("file").write_bytes(bytes(3000))
    assert b"3.0/3.0 kB" in at_a_terminal(["encrypt", "file", "--label", "k"])


def test_engines_and_mechanisms_by_their_configured_names(cryptoframe, monkeypatch):
    Path("c.toml").write_text(
        'engines.hsm = "pkcs11:pin-value=s3cret"\nmetaslots.both.engines = ["mau", "software"]'
    )
    monkeypatch.setenv("CRYPTOFRAME_CONFIG", "c.toml")
    listing = cryptoframe("list", "engines").out
    assert "order: mau, software" in listing
    assert "s3cret" not in listing + str(cryptoframe("list", "engines", "--json"))
    rows = cryptoframe("list", "mechanisms", "--engine", "both", "--json")["mechanisms"]
    assert {row["key"] for row in rows if row["engine"] == "mau"} == {"rsa2048"}
    assert all("mau: " in row["note"] for row in rows if row["engine"] != "mau")
    table = run(
        sys.executable, "-m", "engines.bench", "ed25519", "--engine", "both", "--seconds", ".01"
    )
    assert "metaslot" in table.stdout


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("generate rsa --label k", 2, "no type of key"),
        ("generate p257 --label k", 2, "P-256"),
        ("generate p256", 2, "--label or --id"),
        ("generate rsa1024 --label k", 1, "needs --allow-weak"),
        ("generate p256 --label k --engine software", 1, "--engine software:dir=PATH"),
        ("generate p256 --label k --usage sing", 2, "not one of"),
        ("generate p256 --label k --usage decrypt", 1, "decrypt"),
        ("list keys --call-timeout 0", 2, "not a positive number"),
        ("token change-pin", 1, "not a PKCS#11 token"),
        ("unwrap blob --with a --label b", 2, "--type"),
        ("unwrap blob --with a --label b --type p256", 2, "--public-key"),
        ("sign file", 2, "--label or --id"),
        ("", 2, "Make a key and store it"),
        ("token", 2, "change-pin"),
        ("delete --id xyz", 2, "hexadecimal"),
        ("import missing.pem --label k", 1, "cannot read missing.pem"),
        ("list keys --engin pkcs11:?pin-value=s3cret", 2, "pin-value=..."),
    ],
)
def test_mistakes(cryptoframe, arguments, status, message):
    assert message in cryptoframe(*arguments.split(), status=status).err
