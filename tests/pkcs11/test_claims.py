"""Processes that share only a token agree on one key for a name."""

import json
import sys
import textwrap
import threading
import time
from contextlib import ExitStack
from subprocess import PIPE, Popen
from types import SimpleNamespace

import pytest

import cryptoframe as cf
from cryptoframe_engines.pkcs11.cryptoki import Cryptoki
from cryptoframe_engines.pkcs11.objects import claims
from support.certificates import IS_CA, certificate, new_key
from support.tokens import nss_database, pkcs11_tool, stored_objects

P256, AES = cf.EC("P-256"), cf.AES(256)

WORKER = """
    import os, sys, cryptoframe as cf, cryptoframe_engines.pkcs11
    for user in map(int, sys.argv[2:]):
        # Import what is needed first, since Python may be installed where only root can read it.
        cf.open("software").generate_key(cf.EC("P-256")).sign(b"message")
        cryptoframe_engines.pkcs11.TokenProvider.why_unavailable()
        os.setgid(user)
        os.setuid(user)
    engine = cf.open(sys.argv[1])
    print(flush=True)
    for line in sys.stdin:
        label, kind = line.split()
        spec, made = cf.HMACKey(256) if kind == "secret" else cf.EC("P-256"), False
        try:
            key = engine.find_key(label=label)
        except cf.KeyNotFound:
            try:
                key, made = engine.generate_key(spec, label=label, persistent=True), True
            except cf.KeyExists:
                key = engine.find_key(label=label)
        verifier = key if kind == "secret" else key.public_key()
        verifier.verify(key.sign(b"message"), b"message")
        print(key.id.hex(), made, flush=True)
"""


def with_read_only_tmp(command, folder):
    """Return a command that can write under /tmp only to the token's folder. It needs root."""
    script = (
        'mount --bind "$0" "$0" && mount --rbind /tmp /tmp && mount -o remount,bind,ro /tmp'
        ' && test ! -w /tmp && exec "$@"'
    )
    return ["unshare", "--mount", "sh", "-c", script, folder, *command]


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("module", ["softhsm", "remote", "nss"])
def test_find_or_create_gives_all_workers_one_key(request, scale, monkeypatch, module):
    """Through a server, and on NSS, no file is locked while a key is made.

    At full size the workers belong to two users, and cannot write to /tmp.
    """
    token = request.getfixturevalue("remote" if module == "remote" else "softhsm")
    folder, rounds, users = (
        getattr(token, "token", token).directory,
        scale(4, 200),
        (60001, 60002) * 2,
    )
    monkeypatch.setenv("NSS_MAX_MP_PBE_ITERATION_COUNT", "10")
    spec = nss_database(folder) if module == "nss" else token.spec
    commands = [[sys.executable, "-c", textwrap.dedent(WORKER), spec]] * 4
    if scale(False, True):
        for path in (folder, *folder.glob("*.db"), *folder.glob("*.txt"), *folder.glob("socket")):
            path.chmod(0o777)
        if module == "softhsm":  # its files are private to the user who made them
            users = (0,) * 4
        commands = [with_read_only_tmp([*commands[0], str(user)], folder) for user in users]
    with cf.open(spec) as engine, ExitStack() as stack:
        pipes = {"stdin": PIPE, "stdout": PIPE, "text": True}
        workers = [stack.enter_context(Popen(command, **pipes)) for command in commands]
        assert [each.stdout.readline() for each in workers] == ["\n"] * 4
        for round in range(rounds):
            for each in workers:
                print(f"key{round}", ("pair", "secret")[round % 2], file=each.stdin, flush=True)
            ids, made = zip(*(each.stdout.readline().split() for each in workers), strict=True)
            [key] = engine.keys()
            assert (set(ids), made.count("True")) == ({key.id.hex()}, 1)
            key.destroy()


@pytest.fixture
def claim_of_another_machine(softhsm, tmp_path):
    """Leave a claim on the label "busy", in the first format."""
    claim = {"names": ["label busy", "id 01"], "pid": 1, "host": "far", "nonce": "00"}
    (tmp_path / "claim").write_text(json.dumps(claim))
    naming = "--label", "cryptoframe claim 1", "--application-label", "rival"
    pkcs11_tool(softhsm, "--write-object", tmp_path / "claim", "--type", "data", *naming)


@pytest.mark.usefixtures("claim_of_another_machine")
def test_a_claim_holds_back_only_its_own_names_and_expires(softhsm, token, monkeypatch):
    monkeypatch.setattr(claims, "EXPIRY_SECONDS", 0.2)
    token.generate_key(P256, label="free", persistent=True)
    assert token.find_key(label="free")
    assert "Data object" in pkcs11_tool(softhsm, "--list-objects").stdout
    token.generate_key(P256, label="busy", persistent=True)
    assert "Data object" not in pkcs11_tool(softhsm, "--list-objects").stdout


def test_a_listing_waits_for_a_change_in_progress(remote, software):
    with cf.open(remote.spec) as engine:
        engine.import_key(software.generate_key(P256).public_key(), label="new", persistent=True)
        store, found = engine._backend.provider.store, []
        reader = threading.Thread(target=lambda: found.extend(engine.keys()))

        def withdraw_the_half():
            reader.start()
            time.sleep(0.2)
            [half] = (each for each in store.search({}) if each.name[0] == "new")
            store.destroy(half.reference)

        store.change(withdraw_the_half, claims.names_of("new", b""))
        reader.join()
    assert found == []


def test_a_token_that_takes_no_claims_still_gives_a_name_once(softhsm):
    with cf.open(softhsm.spec, quirks="no-claims") as engine:
        engine.generate_key(P256, label="key", id=b"1", persistent=True)
        for names in ({"label": "key"}, {"id": b"1"}):
            with pytest.raises(cf.KeyExists):
                engine.generate_key(P256, persistent=True, **names)
    assert len(stored_objects(softhsm)) == 2


def test_a_batch_makes_no_search_for_a_new_name_and_still_gives_a_name_once(spy, monkeypatch):
    monkeypatch.setattr(claims, "EXPIRY_SECONDS", 600)  # renewing the claim takes a search
    with cf.open(spy.token.spec) as engine:
        kek = engine.generate_key(AES, usage={"wrap", "unwrap"})
        engine.generate_key(AES, label="old", id=b"old", persistent=True)

        def store(name):
            pair, secret = (engine.generate_key(spec, wrappable=True) for spec in (P256, AES))
            kek.unwrap(kek.wrap(secret), AES, label=f"secret {name}", persistent=True)
            key = kek.unwrap(kek.wrap(pair), P256, label=name, id=name.encode(), persistent=True)
            leaf = certificate(
                SimpleNamespace(public_key=key.public_key().as_cryptography), by=(issuer, "CA")
            )
            key.store_certificates([leaf, certificate(issuer, "CA", extensions=[IS_CA])])
            return key

        issuer = new_key()
        with engine._backend.provider.storing_many():
            store("first").rename("renamed")
            spy.new_calls()
            store("second")
            assert spy.new_calls()["C_FindObjectsInit"] == 0
            for taken in ("old", "second", "renamed"):
                with pytest.raises(cf.KeyExists):
                    engine.generate_key(AES, label=taken, persistent=True)
            with pytest.raises(cf.KeyExists):
                engine.generate_key(AES, id=b"old", persistent=True)
            assert len(engine.find_key(label="second").certificates()) == 2
            engine.find_key(label="secret second").destroy()
    # Only the size of the first secret key is left.
    assert pkcs11_tool(spy.token, "--list-objects").stdout.count("Data object") == 1


def test_a_batch_that_stalls_loses_its_claim_and_then_sees_what_others_stored(softhsm, monkeypatch):
    monkeypatch.setattr(claims, "EXPIRY_SECONDS", 0.5)
    with cf.open(softhsm.spec) as ours, cf.open(softhsm.spec) as theirs:
        with ours._backend.provider.storing_many():
            ours.generate_key(AES, label="ours", persistent=True)
            theirs.generate_key(AES, label="theirs", persistent=True)
            with pytest.raises(cf.KeyExists):
                ours.generate_key(AES, label="theirs", persistent=True)
        assert sorted(key.label for key in ours.keys()) == ["ours", "theirs"]


def test_a_rival_that_withdraws_its_key_leaves_the_name_to_us(softhsm, token, monkeypatch):
    """The rival holds no claim. It deletes its key just after our search has found that key."""
    find, naming = Cryptoki.find, ("--label", "contested")
    pkcs11_tool(softhsm, "--keygen", "--key-type", "AES:32", *naming)

    def find_and_withdraw(cryptoki, session, wanted):
        found = find(cryptoki, session, wanted)
        if "contested" in wanted.values():
            monkeypatch.setattr(Cryptoki, "find", find)
            pkcs11_tool(softhsm, "--delete-object", "--type", "secrkey", *naming)
        return found

    monkeypatch.setattr(Cryptoki, "find", find_and_withdraw)
    key = token.generate_key(P256, label="contested", persistent=True)
    assert [each.id for each in token.keys()] == [key.id]


def test_we_yield_to_a_rival_that_overlooked_our_claim(softhsm, token, monkeypatch, request):
    """The rival's claim appears while our key is made, and its key appears while we wait."""
    generate, sleep = Cryptoki.generate_pair, time.sleep

    def claim_and_generate(*arguments):
        made = generate(*arguments)
        request.getfixturevalue("claim_of_another_machine")
        monkeypatch.setattr(time, "sleep", store_and_withdraw)
        return made

    def store_and_withdraw(seconds):
        monkeypatch.setattr(time, "sleep", sleep)
        pkcs11_tool(softhsm, "--keygen", "--key-type", "AES:32", "--label", "busy")
        pkcs11_tool(softhsm, "--delete-object", "--type", "data", "--application-label", "rival")

    monkeypatch.setattr(Cryptoki, "generate_pair", claim_and_generate)
    with pytest.raises(cf.KeyExists):
        token.generate_key(P256, label="busy", persistent=True)
    assert token.find_key(label="busy").spec == AES
