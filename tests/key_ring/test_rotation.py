"""Creating, opening, rotating and retiring, and what each asks of the engine."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import cryptoframe as cf
from support.tokens import add_token

P256 = cf.EC("P-256")


def ring_of(engine, newest, spec=P256):
    ring = cf.KeyRing.create(engine, "r", spec)
    for _ in range(newest - 2):
        ring.rotate()
    return ring


def labels(engine):
    return sorted(key.label for key in engine.keys())


def together(*functions):
    """Start the functions at the same moment, and return each one's result or error."""
    barrier = threading.Barrier(len(functions))
    with ThreadPoolExecutor(len(functions)) as threads:
        calls = [threads.submit(lambda f=f: (barrier.wait(), f())[1]) for f in functions]
    return [call.exception() or call.result() for call in calls]


def test_the_version_before_the_newest_is_current(store):
    ring = cf.KeyRing.create(store, "r", P256, usage={"sign"}, wrappable=True)
    assert (list(ring.versions), ring.current.label) == ([1, 2], "r-v1")
    ring.rotate()
    assert (labels(store), ring.current.label) == (["r-v1", "r-v2", "r-v3"], "r-v2")
    newest = ring.versions[3]
    assert (newest.spec, newest.usage, newest.wrappable) == (P256, {"sign"}, True)


def test_a_ring_is_created_once_even_after_its_first_versions_are_gone(store):
    with pytest.raises(cf.KeyNotFound, match="no key ring named 'r'"):
        cf.KeyRing(store, "r")
    ring = ring_of(store, 5)
    ring.retire(1), ring.retire(2)
    with pytest.raises(cf.KeyExists):
        cf.KeyRing.create(store, "r", P256)
    assert labels(store) == ["r-v3", "r-v4", "r-v5"]


def test_a_killed_create_is_finished_but_another_key_is_not_adopted(store):
    first = store.generate_key(P256, label="r-v1", persistent=True)
    store.generate_key(P256, label="clear-v1", persistent=True, extractable=True)
    store.generate_key(cf.AES(256), label="wraps-v1", persistent=True, usage={"wrap", "encrypt"})
    store.import_key(first.public_key().der(), label="public-v1", persistent=True)
    for name, spec, options in [
        ("r", cf.AES(256), {}),
        ("r", P256, {"wrappable": True}),
        ("r", P256, {"usage": {"sign"}}),
        ("clear", P256, {"wrappable": True}),
        ("wraps", cf.AES(256), {}),
        ("public", P256, {}),
    ]:
        with pytest.raises(cf.KeyExists, match=f"{name}-v1"):
            cf.KeyRing.create(store, name, spec, **options)
    assert cf.KeyRing.create(store, "r", P256).current == first


@pytest.mark.parametrize("where", ["store", "token"])
def test_racing_callers_make_one_ring_and_one_rotation(where, request):
    engine = request.getfixturevalue(where)
    outcomes = together(*[lambda: cf.KeyRing.create(engine, "r", P256)] * 4)
    assert sorted(type(each).__name__ for each in outcomes) == ["KeyExists"] * 3 + ["KeyRing"]
    rings = [cf.KeyRing(engine, "r", refresh_seconds=1000) for _ in range(4)]
    assert together(*[ring.rotate for ring in rings]) == [None] * 4
    assert labels(engine) == ["r-v1", "r-v2", "r-v3"]
    assert {ring.current.label for ring in rings} == {"r-v2"}


def test_losing_a_race_to_another_algorithm_is_not_silent(store, clock):
    ring, other = ring_of(store, 2), cf.KeyRing(store, "r")
    other.rotate()
    with pytest.raises(cf.KeyExists, match="another process"):
        ring.rotate(spec=cf.Ed25519())
    assert list(ring.versions) == [1, 2, 3]


def test_a_stale_process_never_makes_a_retired_version_again(store, clock):
    ring, stale = ring_of(store, 2), cf.KeyRing(store, "r")
    for _ in range(4):
        ring.rotate()
    ring.retire(3)
    stale.rotate()
    assert list(stale.versions) == [1, 2, 4, 5, 6]


def test_another_process_follows_in_time_or_when_it_meets_a_newer_version(store, clock):
    ring = ring_of(store, 2)
    waiting, decrypting, verifying = (cf.KeyRing(store, "r") for _ in range(3))
    with pytest.raises(cf.InvalidSignature):
        verifying.verify(ring.sign(b"one"), b"another")
    ring.rotate(), ring.rotate()
    assert decrypting.decrypt(ring.encrypt(b"field")) == b"field"
    verifying.verify(ring.sign(b"message"), b"message")
    assert [each.current.label for each in (waiting, decrypting)] == ["r-v1", "r-v3"]
    clock.now += 10
    assert waiting.current.label == "r-v3"


def test_a_stale_process_verifies_across_a_retired_version(store, clock):
    ring, stale = ring_of(store, 2), cf.KeyRing(store, "r")
    for _ in range(4):
        ring.rotate()
    ring.retire(3)
    stale.verify(ring.sign(b"message"), b"message")
    assert list(stale.versions) == [1, 2, 4, 5, 6]


def test_rotating_names_what_is_in_its_way(store):
    ring = ring_of(store, 2)
    with pytest.raises(TypeError, match="spec must be"):
        ring.rotate(spec="p256")
    store.import_key(ring.current.public_key().der(), label="r-v3", persistent=True)
    with pytest.raises(cf.KeyExists, match="r-v3"):
        ring.rotate()


def test_from_ecdsa_to_ml_dsa(store):
    ring = cf.KeyRing.create(store, "r", P256, usage={"sign"})
    old = ring.sign(b"message", cf.ECDSA("sha384"))
    ring.rotate(spec=cf.MLDSA(65)), ring.rotate()
    ring.verify(old, b"message", cf.ECDSA("sha384"))
    ring.verify(new := ring.sign(b"message"), b"message")
    ring.versions[3].public_key().as_cryptography().verify(new, b"message")
    assert [key["kty"] for key in ring.jwks()["keys"]] == ["EC", "EC", "AKP", "AKP"]
    with pytest.raises(cf.InvalidSignature):
        ring.verify(old, b"message")
    with pytest.raises(cf.Unsupported):
        ring.verify(old, b"message", cf.PSS())


def test_a_new_algorithm_keeps_the_jobs_of_the_old(store):
    ring = cf.KeyRing.create(store, "r", cf.AES(256), usage={"encrypt", "decrypt"})
    ring.rotate(spec=P256), ring.rotate(spec=cf.MLKEM(768))
    assert [ring.versions[n].usage for n in (3, 4)] == [{"exchange"}, {"decapsulate"}]
    with pytest.raises(cf.InvalidInput, match="usage"):
        ring.rotate(spec=cf.Ed25519())
    ring.rotate(spec=cf.RSA(2048), usage={"sign", "decrypt"})
    assert ring.versions[5].usage == {"sign", "decrypt"}


def test_a_ring_of_mac_keys_signs_and_publishes_nothing(store):
    ring = ring_of(store, 2, cf.HMACKey(256))
    mac = ring.sign(b"message")
    ring.rotate()
    ring.verify(mac, b"message")
    with pytest.raises(cf.Unsupported, match="secret keys"):
        ring.jwks()


def test_retiring(store, clock):
    ring = ring_of(store, 2)
    blob, signature = ring.encrypt(b"field"), ring.sign(b"message")
    (other := cf.KeyRing(store, "r")).decrypt(blob)
    ring.rotate(), ring.rotate()
    for version in (2, 3, 4):
        with pytest.raises(cf.InvalidInput, match="three newest"):
            ring.retire(version)
    ring.retire(1)
    clock.now += 10
    for each in (ring, other):
        with pytest.raises(cf.KeyNotFound, match="version 1: it is retired"):
            each.decrypt(blob)
        with pytest.raises(cf.InvalidSignature):
            each.verify(signature, b"message")
    for version in (1, 9, 0, -1):
        with pytest.raises(cf.KeyNotFound):
            ring.retire(version)
    assert labels(store) == ["r-v2", "r-v3", "r-v4"]


@pytest.mark.parametrize(
    "live",
    [[1, 2], [2, 3, 4], [1, 40, 41, 42], [1, 2, 21, 22, 23], [7, 9, 60, 61, 62], [121, 122, 123]],
    ids=str,
)
def test_opening_finds_every_version_without_a_listing(device, live):
    for label in [*(f"r-v{number}" for number in live), "r-v01", "rr-v5"]:
        device.engine.generate_key(cf.AES(128), label=label, persistent=True)
    device.calls.clear()
    assert list(cf.KeyRing(device.engine, "r").versions) == live
    assert device.calls["listing"] == 0
    assert device.calls["search"] <= max(live) * 4 // 3 + 8


@pytest.mark.parametrize("live", [[500, 501, 502], [3, 900, 901, 902], [5]], ids=str)
def test_versions_that_are_far_apart_are_found_by_a_listing(store, live):
    for label in [*(f"a.b-v{number}" for number in live), "axb-v7"]:
        store.generate_key(cf.AES(128), label=label, persistent=True)
    assert list(cf.KeyRing(store, "a.b").versions) == live


def test_retire_never_hides_the_newest_versions(store):
    ring = ring_of(store, 26, cf.AES(128))
    with pytest.raises(cf.InvalidInput, match="retire the older versions first"):
        [ring.retire(version) for version in range(3, 24)]
    assert cf.KeyRing(store, "r").current.label == "r-v25"


def test_signing_is_one_call_and_a_refresh_skips_what_is_retired(device, clock):
    ring = ring_of(device.engine, 12)
    for version in range(1, 10):
        ring.retire(version)
    device.calls.clear()
    ring.sign(b"one"), ring.sign(b"two")
    assert device.calls == {"sign": 2}
    clock.now += 10
    ring.jwks()
    assert device.calls == {"sign": 2, "search": 3 + 7}


def test_unknown_versions_cause_few_searches_and_hide_no_rotation(device, clock):
    ring, other = ring_of(device.engine, 2), cf.KeyRing(device.engine, "r")
    blob = ring.encrypt(b"field")
    device.calls.clear()
    for version in [3] * 100 + list(range(3, 1000)):
        with pytest.raises(cf.KeyNotFound, match="the last is 2"):
            other.decrypt(blob[:4] + version.to_bytes(4) + blob[8:])
    assert device.calls["search"] <= 15
    ring.rotate(), ring.rotate()
    assert other.decrypt(ring.encrypt(b"field")) == b"field"


def test_an_outage_is_never_called_a_missing_version_or_a_bad_signature(device, clock):
    ring, other = ring_of(device.engine, 2), cf.KeyRing(device.engine, "r")
    ring.rotate(), ring.rotate()
    blob, signature = ring.encrypt(b"field"), ring.sign(b"message")
    device.away = True
    for _ in range(5):
        for call in (lambda: other.decrypt(blob), lambda: other.verify(signature, b"message")):
            with pytest.raises(cf.EngineUnavailable):
                call()
    device.away = False
    clock.now += 1
    assert other.decrypt(blob) == b"field"


def test_a_ring_on_replicas_outlives_either(new_device, clock):
    east, west = new_device(), new_device()
    with cf.Metaslot([east.engine, west.engine], policy="balance") as slot:
        ring = cf.KeyRing.create(slot, "r", P256, wrappable=True)
        east.engine.generate_key(P256, label="r-v3", persistent=True, wrappable=True)  # not copied
        clock.now += 10
        ring.rotate()
        ring.retire(1)
        assert labels(east.engine) == labels(west.engine) == ["r-v2", "r-v3", "r-v4"]
        blob = ring.encrypt(b"field")
        for lost in (east, west):
            lost.away, clock.now = True, clock.now + 1000
            for each in (ring, cf.KeyRing(slot, "r")):
                assert each.decrypt(blob) == b"field"
                ring.verify(signature := each.sign(b"message"), b"message")
                with pytest.raises(cf.InvalidSignature):
                    each.verify(signature, b"another")
            with pytest.raises(cf.EngineUnavailable):
                ring.rotate()
            lost.away = False


def test_a_ring_is_replicated_between_key_stores_but_never_from_a_token_to_one(token, tmp_path):
    stores = [f"software:dir={tmp_path / name};plain=true" for name in ("east", "west")]
    with cf.Metaslot(stores) as slot:
        cf.KeyRing.create(slot, "r", P256, wrappable=True)
        assert [labels(member) for member in slot.engines] == [["r-v1", "r-v2"]] * 2
    with cf.Metaslot([token, stores[0]]) as slot:
        cf.KeyRing.create(slot, "hsm", P256, wrappable=True)
        assert labels(slot.engines[1]) == ["r-v1", "r-v2"]


def test_a_temporary_key_is_not_a_version(token):
    ring = ring_of(token, 2)
    temporary = token.generate_key(P256, label="r-v3")
    assert temporary not in cf.KeyRing(token, "r").versions.values()
    assert ring.current.label == "r-v1"


def test_a_ring_is_replicated_between_tokens(softhsm):
    specs = [softhsm.spec, add_token(softhsm, "west").spec]
    with cf.Metaslot(specs, policy="balance") as slot:
        ring = cf.KeyRing.create(slot, "r", cf.AES(256), wrappable=True)
        ring.rotate()
        blob = ring.encrypt(b"field")
        assert [cf.KeyRing(member, "r").decrypt(blob) for member in slot.engines] == [b"field"] * 2


def test_no_version_is_made_that_a_replica_could_not_use(token, nss):
    with cf.Metaslot([token, nss]) as slot:
        ring = cf.KeyRing.create(slot, "r", P256, wrappable=True)
        with pytest.raises(cf.Unsupported, match=r"NSS.* cannot use Ed448"):
            ring.rotate(spec=cf.Ed448())
        ring.rotate()
        assert [labels(member) for member in slot.engines] == [["r-v1", "r-v2", "r-v3"]] * 2


def test_a_replica_that_only_generates_a_spec_cannot_use_it(token, remote):
    with cf.Metaslot([token, remote.spec]) as slot:
        assert slot.engines[1].supports(cf.AES(256), operation="generate")
        with pytest.raises(cf.Unsupported, match=r"remote.* cannot use AES"):
            cf.KeyRing.create(slot, "r", cf.AES(256), wrappable=True)
        assert slot.keys() == []
        ring = cf.KeyRing.create(slot, "r", cf.AES(256))  # It stays on the first member.
        assert ring.decrypt(ring.encrypt(b"field")) == b"field"


@pytest.mark.parametrize("seconds", [-1, float("nan")])
def test_times_cannot_be_negative(store, seconds):
    with pytest.raises(cf.InvalidInput, match="0 or more"):
        cf.KeyRing(store, "r", cache_seconds=seconds)
