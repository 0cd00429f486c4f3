"""`backup` and `restore`, on real modules."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

import cryptoframe as cf
from cli.test_wrapping import recoverable
from cryptoframe import tools
from cryptoframe._core.keys import transfer
from support.backups import (
    CA,
    CHAINS,
    KEYS,
    RECOVERY,
    WEB,
    add_wrapping_key,
    contents,
    fill,
    open_independently,
)
from support.certificates import certificate
from support.programs import run
from support.tokens import module, pkcs11_tool

UNDER = {"aes": ("--with", "recovery"), "rsa": ("--with-public-key", "recovery.pem")}
BACKUP = "backup", *UNDER["aes"], "-o", "file", "--engine"
RESTORE = "restore", "file", "--with", "recovery", "--engine"


def outcomes(result):
    return {key["label"]: key["outcome"] for key in result["keys"] if key["label"] != "recovery"}


@pytest.mark.parametrize(
    ("origin", "destination", "wrapping"),
    [
        ("softhsm", "nss", "aes"),
        ("nss", "softhsm", "rsa"),
    ],
)
def test_every_key_comes_back_as_it_was(cryptoframe, new_engine, origin, destination, wrapping):
    source, target = new_engine(origin, KEYS, wrapping), new_engine(destination, (), wrapping)
    made = cryptoframe("backup", *UNDER[wrapping], "-o", "file", "--engine", source, "--json")
    assert outcomes(made) == dict.fromkeys(KEYS, "done")
    for label, (_, value) in open_independently(Path("file").read_bytes()).items():
        original = KEYS[label][0]
        if hasattr(original, "private_numbers"):
            assert value.private_numbers() == original.private_numbers()
        else:
            assert value == (original[1] if isinstance(original, tuple) else original)

    assert outcomes(cryptoframe(*RESTORE, target, "--json", "--dry-run")) == outcomes(made)
    assert contents(target) == {}
    assert outcomes(cryptoframe(*RESTORE, target, "--json")) == outcomes(made)
    for again in ["--dry-run"], []:
        result = cryptoframe(*RESTORE, target, "--json", *again)
        assert outcomes(result) == dict.fromkeys(KEYS, "already there")
    assert contents(target) == contents(source)


@pytest.mark.filterwarnings("ignore:Diffie-Hellman")
def test_every_type_of_key_is_restored_in_software(cryptoframe, new_engine):
    source, target = (new_engine("store", (), "aes") for _ in range(2))
    types = "p521", "ed25519", "x25519", "mldsa44", "mlkem768", "ffdh2048", "aes192", "hmac264"
    for each in types:
        cryptoframe("generate", each, "--label", each, "--wrappable", "--engine", source)
    cryptoframe(*BACKUP, source)
    assert len(open_independently(Path("file").read_bytes())["hmac264"][1]) == 33
    assert outcomes(cryptoframe(*RESTORE, target, "--json")) == dict.fromkeys(types, "done")


def test_keys_that_stay_behind_are_listed_and_spoil_no_earlier_backup(cryptoframe, softhsm):
    with cf.open(spec := softhsm.spec) as engine:
        fill(engine, ["ca"])
        add_wrapping_key(engine)
    assert "keep a copy" in cryptoframe(*BACKUP, spec).err
    complete = Path("file").read_bytes()
    cryptoframe("generate", "p256", "--label", "fixed", "--engine", spec)
    cryptoframe("generate", "ed25519", "--label", "edwards", "--extractable", "--engine", spec)
    pkcs11_tool(softhsm, "--keygen", "--key-type", "AES:32", "--label", "ca", "--extractable")
    pkcs11_tool(softhsm, "--keypairgen", "--key-type", "EC:brainpoolP256r1", "--label", "odd")

    assert "--force" in cryptoframe(*BACKUP, spec, status=1).err
    assert "file is kept" in cryptoframe(*BACKUP, spec, "--force", status=1).out
    assert "file is kept" in cryptoframe(*BACKUP, spec, "--force", "--exclude", "*", status=1).out
    assert Path("file").read_bytes() == complete

    Path("file").unlink()
    result = cryptoframe(*BACKUP, spec, "--json", status=3)
    reasons = {key["label"]: key["reason"] for key in result["keys"] if key["reason"]}
    assert "--wrappable" in reasons.pop("fixed")
    assert "does not wrap" in reasons.pop("edwards")
    assert reasons.pop("recovery") == "it is the wrapping key"
    assert "no spec" in reasons.pop("odd")
    assert "another key has its label" in reasons.pop("ca")
    assert list(open_independently(Path("file").read_bytes())) == ["ca"]
    with cf.open(spec) as engine:
        stranded = tools.without_backup_route(engine, engine.keys())
    assert sorted(key.label for key in stranded) == ["fixed", "recovery"]

    cryptoframe(*BACKUP, spec, "--force", "--only", "01")
    pkcs11_tool(softhsm, "--delete-object", "--type", "secrkey", "--label", "ca")
    excluded = "--exclude", "fixed", "--exclude", "ed*", "--exclude", "odd"
    cryptoframe(*BACKUP, spec, "--force", *excluded)


def test_an_id_is_matched_whole_and_in_either_case(cryptoframe, new_engine):
    source = new_engine("store", ["ca"], "aes")
    assert outcomes(cryptoframe(*BACKUP, source, "--exclude", "0*", "--json")) == {"ca": "done"}
    cryptoframe("generate", "p256", "--label", "fixed", "--id", "ab", "--engine", source)
    cryptoframe(*BACKUP, source, "--force", "--exclude", "AB")
    assert "no key matches" in cryptoframe(*RESTORE, source, "--only", "cb", status=1).err


def test_keys_that_another_tool_left_without_names_are_restored_once(
    cryptoframe, new_engine, softhsm
):
    target = new_engine("softhsm", (), "aes")
    with cf.open(softhsm.spec) as engine:
        add_wrapping_key(engine)
    for label in [], ["--label", "no id"]:
        pkcs11_tool(softhsm, "--keypairgen", "--key-type", "EC:prime256v1", "--extractable", *label)
    cryptoframe(*BACKUP, softhsm.spec)
    for outcome in "done", "already there":
        result = cryptoframe(*RESTORE, target, "--json")
        assert outcomes(result) == {None: outcome, "no id": outcome}


def test_a_different_key_under_the_name_is_never_replaced(cryptoframe, new_engine):
    source, target = new_engine("store", KEYS, "aes"), new_engine("softhsm", ["web"], "aes")
    renewed = certificate(WEB, "renewed")
    with cf.open(target) as engine:
        stored = {"persistent": True, "wrappable": True}
        engine.find_key(label="web").store_certificates(renewed)
        engine.import_key(CA.public_key(), label="ca", id=b"\1", usage={"sign"}, **stored)
        engine.import_key(KEYS["mail"][0], label="mail", id=b"\3", **stored)  # it may also sign
        engine.generate_key(
            cf.AES(256), label="données", id=b"\4", usage=KEYS["données"][1], **stored
        )
        engine.generate_key(cf.AES(128), label="inbox", id=b"\5", usage={"unwrap"}, **stored)
        engine.generate_key(cf.AES(128), label="another", id=b"\6", **stored)
    before = contents(target)
    cryptoframe(*BACKUP, source)
    expected = dict.fromkeys(KEYS, "left behind") | {"web": "already there", "partner": "done"}
    for flags in ["--dry-run"], []:
        result = cryptoframe(*RESTORE, target, "--json", *flags, status=3)
        assert outcomes(result) == expected
    assert [key["lacks"] for key in result["keys"] if key["lacks"]] == [["its certificates"]]
    assert contents(target) == before | {"partner": contents(source)["partner"]}


def test_keys_are_restored_through_the_engine_that_has_the_wrapping_key(cryptoframe, new_engine):
    source, offline = new_engine("store", KEYS), new_engine("store", (), "rsa")
    target = new_engine("softhsm")
    cryptoframe("backup", *UNDER["rsa"], "-o", "file", "--engine", source)
    cryptoframe(*RESTORE, offline, "--to", target, "--dry-run")
    assert contents(target) == {}
    cryptoframe(*RESTORE, offline, "--to", target)
    assert (contents(target), contents(offline)) == (contents(source), {})


def test_no_value_is_on_the_host_during_a_backup_or_a_restore(cryptoframe, new_engine, softhsm):
    with cf.open(softhsm.spec) as engine:
        fill(engine)
        add_wrapping_key(engine, "rsa")
    spied = replace(softhsm, module=module("pkcs11-spy")).spec
    spy = {"PKCS11SPY": str(softhsm.module), "PKCS11SPY_OUTPUT": "log"}
    command = sys.executable, "-m", "cryptoframe_cli"
    run(*command, "backup", *UNDER["rsa"], "-o", "file", "--engine", spied, env=spy)
    with cf.open(softhsm.spec) as engine:
        for label in KEYS:
            engine.find_key(label=label).destroy()
    run(*command, *RESTORE, spied, env=spy)
    seen = recoverable(log := Path("log").read_text(errors="replace"))
    assert "C_UnwrapKey" in log
    assert CHAINS["ca"][0] in seen, "what does cross is noticed"
    secrets = [KEYS[label][0][1] for label in ("données", "inbox", "webhook")]
    secrets += [
        KEYS["mail"][0].private_numbers().p.to_bytes(128),
        CA.private_numbers().private_value.to_bytes(32),
    ]
    assert [secret for secret in secrets if secret in seen] == []


def test_a_key_that_would_reveal_or_lose_the_backup_is_refused(cryptoframe):
    cryptoframe("generate", "aes256", "--label", "all", "--usage", "wrap,unwrap,decrypt")
    assert "may decrypt" in cryptoframe("backup", "--with", "all", "-o", "file", status=1).err
    cryptoframe("generate", "aes256", "--label", "one way", "--usage", "wrap")
    assert (
        "may not unwrap" in cryptoframe("backup", "--with", "one way", "-o", "file", status=1).err
    )
    cryptoframe("generate", "p256", "--label", "curve")
    assert "cannot wrap" in cryptoframe("backup", "--with", "curve", "-o", "file", status=1).err
    assert not Path("file").exists()


def test_a_public_keys_stored_private_half_is_treated_as_the_wrapping_key(cryptoframe, new_engine):
    source = new_engine("store", ["ca"])
    backup = "backup", *UNDER["rsa"], "-o", "file", "--engine", source
    stored = {"label": "own", "persistent": True, "wrappable": True}
    with cf.open(source) as engine:
        key = engine.import_key(RECOVERY, **stored)
        assert "may decrypt" in cryptoframe(*backup, status=1).err
        key.destroy()
        engine.import_key(RECOVERY, usage={"unwrap"}, **stored)
    shown = cryptoframe(*backup)
    assert "it is the wrapping key" in shown.out
    assert "keep a copy" in shown.err


def test_a_key_that_the_engine_wraps_wrongly_is_not_called_backed_up(
    cryptoframe, new_engine, monkeypatch
):
    source = new_engine("store", ["ca", "données"], "aes")
    with cf.open("software") as engine:
        other = engine.generate_key(cf.AES(256))._key.provider_key
    key_class, wrap = type(other), type(other).wrap
    monkeypatch.setattr(
        key_class, "wrap", lambda self, key: wrap(self, other if key.options.label else key)
    )
    result = cryptoframe(*BACKUP, source, "--json", status=3)
    assert outcomes(result) == {"ca": "done", "données": "left behind"}


def test_a_restored_key_that_does_not_work_is_not_kept(cryptoframe, new_engine, monkeypatch):
    source, target = new_engine("store", ["ca"], "aes"), new_engine("store", (), "aes")
    cryptoframe(*BACKUP, source)
    monkeypatch.setattr(transfer, "halves_match", lambda *_: False)
    assert "did not keep" in cryptoframe(*RESTORE, target, status=3).out
    assert contents(target) == {}


def test_an_outage_ends_a_backup_without_a_file(cryptoframe, new_engine, monkeypatch):
    def fail(*_):
        raise cf.EngineUnavailable("the token is away")

    source = new_engine("store", ["ca", "données"], "aes")
    monkeypatch.setattr(transfer, "halves_match", fail)
    assert "the token is away" in cryptoframe(*BACKUP, source, status=1).err
    assert not Path("file").exists()
