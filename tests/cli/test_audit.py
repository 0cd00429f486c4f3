"""`audit`, on a token that pkcs11-tool has filled, and on the other kinds of engine."""

import json
import os
import pty
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

import cryptoframe as cf
from cryptoframe_engines.pkcs11.cryptoki import Cryptoki
from support.certificates import IS_CA, LOOSE, certificate, new_key, octets, sequence
from support.programs import openssl
from support.tokens import pkcs11_tool

P256, LONG = cf.EC("P-256"), (-1, 400)
ENDS_A_PATH = sequence("2.5.29.19", b"\1\1\xff", octets(sequence(b"\1\1\xff", 0)))


def findings(cryptoframe, *flags):
    report = cryptoframe("audit", "--json", *flags, status=(0, 3))
    return sorted((each["check"], each["label"] or "") for each in report["findings"])


def test_each_finding_on_a_token_that_pkcs11_tool_filled(cryptoframe, softhsm, monkeypatch):
    monkeypatch.setenv("CRYPTOFRAME_ENGINE", softhsm.spec)
    ids = (f"{number:02x}" for number in range(1, 99))

    def make(label, flags):
        pkcs11_tool(softhsm, *flags.split(), "--label", label, "--id", next(ids))

    pair, secret = "--keypairgen --usage-sign --key-type", "--keygen --sensitive --key-type"
    for label in "sound", "twin", "twin", "no-private", "no-public":
        make(label, f"{pair} EC:prime256v1")
    pkcs11_tool(softhsm, "--delete-object", "--type", "privkey", "--label", "no-private")
    pkcs11_tool(softhsm, "--delete-object", "--type", "pubkey", "--label", "no-public")
    make("short", f"{pair} rsa:1024")
    make("odd-curve", f"{pair} EC:prime192v1")
    make("both", "--keypairgen --key-type rsa:2048 --usage-decrypt --usage-wrap")
    Path("des").write_bytes(os.urandom(24))
    make("des", "--write-object des --type secrkey --key-type DES3:24 --private")
    make("readable", "--keygen --key-type AES:32 --extractable --private --usage-decrypt")
    make("open", f"{secret} AES:32 --usage-decrypt")
    root, impostor = new_key(), new_key()
    for label, der in {
        "root": certificate(root, "root", days=LONG, extensions=[IS_CA]),
        "old": certificate(new_key(), "old", by=(root, "root"), days=(-9, -1)),
        "soon": certificate(new_key(), "soon", by=(root, "root"), days=(-1, 20)),
        "forged": certificate(new_key(), "forged", by=(impostor, "root"), days=LONG),
    }.items():
        Path("der").write_bytes(der)
        make(label, "--write-object der --type cert")

    before = pkcs11_tool(softhsm, "--list-objects").stdout
    # SoftHSM allows each use that pkcs11-tool leaves unsaid, which differs between its versions.
    by_default = {("unwrap-and-decrypt", label) for label in ("short", "open", "readable")}
    assert [each for each in findings(cryptoframe) if each not in by_default] == [
        ("broken-chain", "forged"),
        ("duplicate-label", "twin"),
        ("expired", "old"),
        ("expiring", "soon"),
        ("half-pair", "no-private"),
        ("half-pair", "no-public"),
        ("no-login", "open"),
        ("readable-key", "readable"),
        ("unknown-key", "odd-curve"),
        ("unwrap-and-decrypt", "both"),
        ("weak-key", "des"),
        ("weak-key", "short"),
    ]
    shown = cryptoframe("audit", status=3).out
    assert "expired: Renew the certificate" in shown
    assert " findings among 9 keys" in shown
    assert ("expiring", "soon") not in findings(cryptoframe, "--days", "10")
    assert sorted(pkcs11_tool(softhsm, "--list-objects").stdout) == sorted(before)


def test_a_certificate_under_another_keys_names(cryptoframe, softhsm, monkeypatch):
    monkeypatch.setenv("CRYPTOFRAME_ENGINE", softhsm.spec)

    def store(der, label, id):
        Path("der").write_bytes(der)
        pkcs11_tool(softhsm, *f"--write-object der --type cert --label {label} --id {id}".split())

    values = {"renewed": new_key(), "bare": new_key(), "certified": new_key()}
    with cf.open() as engine:
        for number, (label, value) in enumerate(values.items()):
            engine.import_key(value, label=label, id=bytes([number]), persistent=True)
    for label, id in ("renewed", "00"), ("renewed", "00"), ("certified", "02"):
        store(certificate(values[label], label, days=LONG), label, id)
    assert findings(cryptoframe) == []
    weak = "req -x509 -newkey rsa:1024 -nodes -keyout key -subj /CN=weak -days 99 -outform der"
    store(openssl(*weak.split()), "bare", "01")
    store(certificate(new_key(), "other", days=LONG), "certified", "02")
    assert findings(cryptoframe) == [
        ("broken-chain", "bare"),
        ("broken-chain", "certified"),
        ("weak-key", "bare"),
    ]
    assert "but is for another key" in cryptoframe("audit", status=3).out


def test_the_counts_are_information_only(cryptoframe):
    store = "--engine", "software:dir=locked;password=secret"
    for kind, *flags in ["p256"], ["ml-dsa-44", "--wrappable"], ["aes256"]:
        cryptoframe("generate", kind, "--label", kind, *flags, *store)
    report = cryptoframe("audit", "--json", *store)
    assert (report["keys"], report["findings"]) == (3, [])
    assert [each["label"] for each in report["no_backup_route"]] == ["aes256", "p256"]
    assert [each["label"] for each in report["quantum_vulnerable"]] == ["p256"]


def test_a_store_without_a_password_is_a_finding_until_it_is_accepted(cryptoframe):
    assert "no key store" in cryptoframe("audit", status=1).err
    cryptoframe("generate", "hmac64", "--label", "k")
    assert findings(cryptoframe) == [("plain-store", ""), ("weak-key", "k")]
    cryptoframe("audit", "--ignore", "plain-store,weak-key")


def test_an_engine_that_stores_nothing_does_not_pass(cryptoframe):
    assert "stores no keys" in cryptoframe("audit", "--engine", "software", status=1).err


def test_a_metaslots_members_are_each_audited_and_must_all_answer(cryptoframe, softhsm):
    store = "software:dir=keys;plain=true"
    Path("c.toml").write_text(
        f'engines.a = "{softhsm.spec}"\nengines.b = "{store}"\n'
        'metaslots.both.engines = ["a", "b", "software"]'
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CRYPTOFRAME_CONFIG", "c.toml")
        cryptoframe("generate", "p256", "--label", "k", "--engine", "a")
        cryptoframe("audit", "--engine", "both", status=1)
        cryptoframe("generate", "p256", "--label", "k", "--engine", "b")
        [found] = cryptoframe("audit", "--engine", "both", "--json", status=3)["findings"]
    assert (found["check"], found["engine"][:9]) == ("plain-store", "software:")


def test_which_chains_verify(cryptoframe):
    root, middle, leaf = new_key(), new_key(), new_key()

    def ca(key, name, by=None, extension=IS_CA):
        return certificate(key, name, by=by, days=LONG, extensions=[extension])

    top, below = ca(root, "root"), ca(middle, "middle", (root, "root"))
    web = certificate(leaf, "web", by=(middle, "middle"), days=LONG)
    cases = [
        ([web, below, top], None),
        ([web, below], None),
        ([certificate(leaf, days=LONG, **LOOSE["subject name"])], None),
        ([web], "is not stored"),
        ([web, ca(new_key(), "middle")], "is not signed by"),
        ([web, certificate(middle, "middle", days=LONG)], "is not allowed to issue"),
        ([web, below, ca(root, "root", extension=ENDS_A_PATH)], "is not allowed to issue"),
        ([certificate(leaf, days=(2, 400))], "is not valid until"),
    ]
    with cf.open() as engine:
        key = engine.import_key(leaf, label="web", persistent=True)
        for chain, fault in cases:
            key.store_certificates(chain)
            report = cryptoframe("audit", "--ignore", "plain-store", "--json", status=(0, 3))
            assert [fault in each["problem"] for each in report["findings"]] == [True] * bool(fault)


def test_a_certificate_that_is_signed_with_sha1(cryptoframe):
    new = "-newkey", "ec", "-pkeyopt", "group:P-256", "-nodes", "-days", "99"
    root = openssl("req", "-x509", *new, "-subj", "/CN=root", "-keyout", "root.key")
    Path("root.pem").write_bytes(root)
    issuer = "-CA", "root.pem", "-CAkey", "root.key", "-sha1"
    leaf = openssl("req", "-x509", *new, "-subj", "/CN=web", "-keyout", "-", *issuer)
    Path("web.pem").write_bytes(leaf + root)
    cryptoframe("import", "web.pem", "--label", "web")
    assert "is signed with the broken sha1" in cryptoframe("audit", status=3).out


@pytest.mark.parametrize("kind", ["nss", "card"])
def test_our_own_keys_on_other_tokens_have_no_finding(cryptoframe, request, monkeypatch, kind):
    token = request.getfixturevalue(kind)
    monkeypatch.setenv("CRYPTOFRAME_ENGINE", getattr(token, "spec", token))
    cryptoframe("generate", "p256", "--label", "ca", "--usage", "sign")
    cryptoframe("certificate", "self-sign", "--label", "ca", "--ca")
    report = cryptoframe("audit", "--json")
    assert (report["keys"], len(report["no_backup_route"])) == (1, 1)


def test_the_calls_to_a_token_grow_in_step_with_its_keys(cryptoframe, softhsm, monkeypatch, scale):
    calls, root = Counter(), new_key()
    issuer = certificate(root, "root", days=LONG, extensions=[IS_CA])

    def counted(name, call):
        return lambda *arguments: (calls.update([name]), call(*arguments))[1]

    for name in "find", "read":
        monkeypatch.setattr(Cryptoki, name, counted(name, getattr(Cryptoki, name)))
    totals, few = [], scale(2, 20)
    for numbers in range(few), range(few, 5 * few):
        with cf.open(softhsm.spec) as engine:
            for number in numbers:
                key = engine.import_key(value := new_key(), label=str(number), persistent=True)
                own = certificate(value, str(number), by=(root, "root"), days=LONG)
                key.store_certificates([own, issuer])
        calls.clear()
        cryptoframe("audit", "--engine", softhsm.spec)
        totals.append(calls.copy())
    assert totals[1]["find"] == totals[0]["find"]  # each search passes over the whole token
    assert totals[0]["read"] < totals[1]["read"] <= 5 * totals[0]["read"]


def test_progress_goes_to_the_terminal_and_the_json_stays_clean(cryptoframe):
    cryptoframe("generate", "p256", "--label", "k")
    screen, terminal = pty.openpty()
    command = sys.executable, "-m", "cryptoframe_cli", "audit", "--json"
    environment, shown = os.environ | {"TERM": "xterm"}, b""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as run:
        os.close(terminal)
        with suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
        os.close(screen)
        assert json.load(run.stdout)["keys"] == 1
    assert b"reading keys" in shown
