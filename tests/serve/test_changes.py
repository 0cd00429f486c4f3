"""Keys that are added, renamed and deleted while the server runs."""

import threading
from contextlib import nullcontext
from types import SimpleNamespace
from urllib.parse import quote

import pytest

import cryptoframe as cf
from cryptoframe.provider import Certificate
from cryptoframe_cli.serve import _limits, _refresher
from cryptoframe_engines._common.encodings import signature_to_der
from pkcs11 import Mechanism
from support.certificates import certificate
from support.served import Caller, array, refused, serve, serve_here, token_of, u32
from support.tokens import wait_until

P256, PRIVATE = cf.EC("P-256"), 3


@pytest.fixture(autouse=True)
def on_a_busy_machine(monkeypatch):
    monkeypatch.setattr(_limits, "REFRESH_WAIT_SECONDS", 60)
    monkeypatch.setattr(_limits, "REFRESH_BURST_SECONDS", 60)


@pytest.fixture
def store(tmp_path):
    """The administrator's engine. `served_store` is the server's, on the same folder."""
    with cf.open("software", dir=tmp_path, plain=True) as engine:
        engine.generate_key(P256, label="web", persistent=True)
        yield engine


@pytest.fixture
def served_store(store, tmp_path):
    with cf.open("software", dir=tmp_path) as engine:
        yield engine


def assert_signs_as(caller, handle, key):
    caller.call("SignInit", caller.session, u32(Mechanism.ECDSA_SHA256), handle)
    signature = caller.call("Sign", caller.session, array(b"message"), u32(64))[5:]
    key.public_key().verify(signature_to_der(signature), b"message")


def test_a_handle_follows_its_key_through_a_rotation_and_never_means_another(store, served_store):
    old = store.find_key(label="web")
    with serve_here(token_of(served_store)) as path, Caller(path) as caller:
        [old_handle] = caller.start().find(PRIVATE, "web")
        old.rename("retired")
        new = store.generate_key(P256, label="web", persistent=True)
        [new_handle] = caller.find(PRIVATE, "web")
        assert caller.find(PRIVATE, "retired") == [old_handle]
        assert_signs_as(caller, old_handle, old)
        old.destroy()
        assert caller.find(PRIVATE, "retired") == []
        with refused(0x60):
            assert_signs_as(caller, old_handle, old)
        assert_signs_as(caller, new_handle, new)


def test_a_deleted_key_stops_signing_though_nobody_searches(store, served_store, monkeypatch):
    token = token_of(served_store)
    with serve_here(token) as path, Caller(path) as caller:
        [handle] = caller.start().find(PRIVATE, "web")
        store.find_key(label="web").destroy()
        monkeypatch.setattr(_limits, "REFRESH_INTERVAL_SECONDS", 0)
        wait_until(lambda: not token.objects)
        with refused(0x60):
            caller.call("SignInit", caller.session, u32(Mechanism.ECDSA), handle)


@pytest.mark.parametrize("only", [[], ["revoked", "kept"]])
@pytest.mark.parametrize("bytes_kept", [-100, 100], ids=["chain", "key"])
def test_a_damaged_file_does_not_keep_a_deleted_key_in_service(
    store, served_store, tmp_path, only, bytes_kept
):
    web = store.find_key(label="web")
    web.store_certificates([certificate_for(web)])
    [file] = tmp_path.glob("*.pem")
    revoked, kept = (
        store.generate_key(P256, label=x, persistent=True) for x in ("revoked", "kept")
    )
    with serve_here(token_of(served_store, only=only)) as path, Caller(path) as caller:
        [revoked_handle] = caller.start().find(PRIVATE, "revoked")
        file.write_bytes(file.read_bytes()[:bytes_kept])
        revoked.destroy()
        assert caller.find(PRIVATE, "revoked") == []
        with refused(0x60):
            assert_signs_as(caller, revoked_handle, revoked)
        assert_signs_as(caller, *caller.find(PRIVATE, "kept"), kept)


def certificate_for(key):
    return Certificate(certificate(key.as_cryptography(), "host"))


@pytest.mark.parametrize(
    ("only", "expected"),
    [(["web"], {"web"}), (["web*"], {"web", "web-2"}), ([], {"web", "web-2", "ca"})],
)
def test_new_keys_are_served_only_as_far_as_asked(store, served_store, files, only, expected):
    token = token_of(served_store, only=only, key_files=[files / "p384.key"])
    for label in "web-2", "ca":
        store.generate_key(P256, label=label, persistent=True)
    token.refresher.refresh()
    assert sorted(each.label for each in token.objects.values()) == sorted([*expected, "p384"] * 2)


@pytest.mark.parametrize("members", [["token"], ["token", "software"]], ids=["token", "metaslot"])
def test_nothing_is_rebuilt_or_doubled_while_nothing_changes(members, request, files):
    engines = [request.getfixturevalue(each) for each in members]
    engines[0].generate_key(P256, label="stored", persistent=True)
    with cf.Metaslot(engines) if len(engines) > 1 else nullcontext(engines[0]) as engine:
        token = token_of(engine, key_files=[files / "p384.key"])
        before = token.objects
        token.refresher.refresh()
        assert token.objects is before
        assert [each.label for each in before.values()] == ["stored", "stored", "p384", "p384"]
        assert engine.stats() == []


def test_a_key_that_is_replaced_under_the_same_names_gets_a_new_handle(softhsm, token):
    names = {"label": "web", "id": b"1", "persistent": True}
    old = token.generate_key(P256, **names)
    with (
        cf.open(softhsm.spec) as engine,
        serve_here(token_of(engine)) as path,
        Caller(path) as caller,
    ):
        [old_handle] = caller.start().find(PRIVATE, "web")
        old.destroy()
        new = token.generate_key(P256, **names)
        assert_signs_as(caller, *caller.find(PRIVATE, "web"), new)
        with refused(0x60):
            assert_signs_as(caller, old_handle, new)


def test_a_tokens_keys_are_listed_as_they_change(softhsm, token):
    old, _ = (token.generate_key(P256, label=each, persistent=True) for each in ("old", "keep"))
    with serve(env={"CRYPTOFRAME_ENGINE": softhsm.spec}) as server:
        old.destroy()
        new = token.generate_key(cf.RSA(2048), label="new", persistent=True)
        wait_until(lambda: labels(server) == ["keep", "new"])
        with cf.open(spec_of(server)) as client:
            new.public_key().verify(client.find_key(label="new").sign(b"message"), b"message")
        assert "no longer serving pkcs11:token=cryptoframe;object=old" in server.log.read_text()


def spec_of(server):
    return f"pkcs11:token=cryptoframe?server-address={quote(server.address)}"


def labels(server):
    with cf.open(spec_of(server)) as client:
        return sorted(key.label for key in client.keys())


def test_handles_outlast_an_outage(served_store):
    def unavailable(**_):
        raise cf.EngineUnavailable("away")

    with serve_here(token_of(served_store)) as path, Caller(path) as caller:
        handles = caller.start().find(PRIVATE, "web")
        served_store.keys = served_store.ping = unavailable
        assert caller.find(PRIVATE, "web") == handles
        # A metaslot lists nothing for a member that is away, but never calls its keys missing.
        served_store.keys, served_store.find_key = list, unavailable
        assert caller.find(PRIVATE, "web") == handles


def test_a_listing_that_hangs_takes_one_thread_and_blocks_no_search(served_store, monkeypatch):
    released, listings = threading.Event(), []

    def hang():
        listings.append(1)
        released.wait(60)
        return []

    monkeypatch.setattr(_limits, "REFRESH_WAIT_SECONDS", 0.05)
    with serve_here(token_of(served_store)) as path, Caller(path) as caller:
        served_store.keys = hang
        try:
            caller.start()
            assert all(caller.find(PRIVATE, "web") for _ in range(5))
            wait_until(lambda: listings == [1])
        finally:
            released.set()


def test_searches_cannot_keep_the_engine_busy_listing(monkeypatch):
    clock = SimpleNamespace(now=0.0, listing=0.0)
    monkeypatch.setattr(_refresher, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(_limits, "REFRESH_BURST_SECONDS", 3)

    def update():
        clock.now += 0.5
        clock.listing += 0.5

    limited = _refresher.Refresher(update)
    while clock.now < 200:
        clock.now += 0.1
        limited.refresh()
    assert clock.listing == pytest.approx(3 + 200 / 10, abs=1)
