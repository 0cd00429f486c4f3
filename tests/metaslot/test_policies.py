"""`balance` over real remote tokens, and `fastest`."""

import hmac
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding

import cryptoframe as cf
from cryptoframe._config import registry as _registry
from cryptoframe._metaslot.policies import fastest
from cryptoframe.provider import Provider, ProviderKey
from support.load import under_load
from support.samples import rsa_key, served
from support.tokens import wait_until

V15 = cf.PKCS1v15()


def count_on(slot, remote):
    mine = f"pkcs11:token={remote.token.label};"
    return sum(count for (name, _), count in served(slot).items() if name.startswith(mine))


def balanced(remotes):
    return cf.Metaslot([remote.addressed_spec for remote in remotes], policy="balance")


def test_killing_either_replica_loses_no_request_and_it_rejoins(remotes, scale):
    expected = rsa_key().sign(b"m", padding.PKCS1v15(), hashes.SHA256())
    with balanced(remotes) as slot:
        key = slot.import_key(rsa_key(), label="k", persistent=True)

        def sign():
            assert key.sign(b"m", V15) == expected

        def sign_many():
            assert key.sign_many([b"m"] * 20, V15) == [expected] * 20

        def goes_on(remote):
            before = count_on(slot, remote)
            wait_until(lambda: count_on(slot, remote) > before + 20)

        with under_load(*[sign] * 6, sign_many):
            for victim, survivor in [remotes, remotes[::-1]] * scale(2, 25):
                goes_on(victim)
                victim.kill()
                goes_on(survivor)
                victim.start()
                goes_on(victim)
        assert any(reason and reason.endswith(": unavailable") for _, reason in served(slot))


def test_a_replica_that_is_away_at_the_start_joins_later(remotes):
    with balanced(remotes) as slot:
        slot.import_key(rsa_key(), label="k", persistent=True)
    remotes[0].kill()
    with balanced(remotes) as slot:
        key = slot.find_key(label="k")
        key.sign(b"m")
        with pytest.raises(cf.EngineUnavailable):
            key.destroy()
        remotes[0].start()
        wait_until(lambda: key.sign(b"m") and len({name for name, _ in served(slot)}) == 2)


def test_a_namesake_that_comes_back_is_never_used(remotes):
    for which, remote in enumerate(remotes):
        with cf.open(remote.addressed_spec) as token:
            token.import_key(rsa_key(2048, which), label="k", persistent=True)
    with balanced(remotes) as slot:
        remotes[0].kill()
        key = slot.find_key(label="k")
        remotes[0].start()
        remotes[1].kill()

        def both_were_asked():
            with pytest.raises(cf.EngineUnavailable) as failure:
                key.sign(b"m")
            return "token=a" not in str(failure.value)

        wait_until(both_were_asked)


class Clock:
    """Devices whose calls take exactly as long as a test says."""

    def __init__(self):
        self.now = 0.0
        self.costs = {}

    def device(self, name, batch_size=1):
        clock = self

        class Key(ProviderKey):
            def sign(self, message, mechanism):
                clock.now += clock.costs[name](len(message))
                return name.encode()

            def sign_batch(self, messages, mechanism):
                clock.now += clock.costs[name](len(messages))
                return [name.encode()] * len(messages)

        class Device(Provider):
            uses_pyca = True  # so that the host does not check its made-up signatures

            concurrency = 1

            def check(self, request):
                pass

            def import_key(self, key, options):
                return Key(cf.RSA(2048), options, key.public_key())

        Device.batch_size = batch_size
        cf.register(name, Device)
        return name


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(_registry, "_registered", {})
    monkeypatch.setattr(fastest, "perf_counter", lambda: clock.now)
    monkeypatch.setattr(fastest, "thread_time", lambda: 0.0)
    return clock


def test_balance_sends_work_to_the_member_that_is_not_busy(clock):
    arrived, released = threading.Event(), threading.Event()
    clock.costs = {"a": lambda _: arrived.set() or released.wait(60), "b": lambda _: 0}
    key = cf.Metaslot(map(clock.device, "ab"), policy="balance").import_key(rsa_key())
    with ThreadPoolExecutor(1) as thread:
        stuck = thread.submit(key.sign, b"m")
        assert arrived.wait(60)
        assert {key.sign(b"m") for _ in range(10)} == {b"b"}
        released.set()
    assert stuck.result() == b"a"
    assert sorted(key.sign(b"m") for _ in range(4)) == [b"a", b"a", b"b", b"b"]


def test_fastest_goes_by_size_and_notices_a_change(clock):
    def share(name, message):
        return [key.sign(message) for _ in range(3000)][-1000:].count(name) / 1000

    clock.costs = {"card": lambda size: 1e-3, "host": lambda size: 1e-4 + size * 1e-7}
    slot = cf.Metaslot(map(clock.device, ["card", "host"]), policy="fastest")
    key = slot.import_key(rsa_key())
    assert share(b"host", b"short") > 0.99
    assert slot.explain(key) == cf.Explanation("host", "card: measured to be slower")
    assert slot.explain(cf.RSA(2048), operation="sign") == slot.explain(key)
    assert share(b"card", bytes(1 << 16)) > 0.99
    clock.costs["card"] = lambda size: 1e-5
    assert share(b"card", b"short") > 0.99


def test_fastest_gives_small_jobs_to_the_host_and_large_ones_to_a_batch_device(clock):
    clock.costs = {"gpu": lambda count: 0.02, "host": lambda size: 1e-3}
    slot = cf.Metaslot([clock.device("gpu", 1000), clock.device("host")], policy="fastest")
    key = slot.import_key(rsa_key())
    for count, winner in ((4, b"host"), (900, b"gpu")):
        jobs = [key.sign_many([b"m"] * count) for _ in range(8)]
        assert [len(job) for job in jobs] == [count] * 8
        assert jobs[-1] == [winner] * count
        assert all(job.count(b"host") <= 3 * 64 for job in jobs)


def test_fastest_leaves_a_real_card_that_is_slower_than_software(software):
    with cf.Metaslot(["mau:device=bcm5820", software], policy="fastest") as slot:
        key = slot.import_key(rsa_key())
        for _ in range(8):
            key.sign(b"m")
        assert slot.explain(key).engine == "software"


@pytest.mark.parametrize("policy", ["order", "balance", "fastest"])
def test_a_replica_that_is_lost_is_passed_over_until_none_is_left(second_token, token, policy):
    replicas = [each.import_key(rsa_key(), label="k") for each in (token, second_token)]
    slot = cf.Metaslot([token, second_token], policy=policy)
    key = slot.find_key(label="k")
    key.sign(b"m")
    replicas[0].destroy()
    key.sign_many([b"m"] * 9)
    assert len({key.sign(b"m", V15) for _ in range(9)}) == 1
    assert (second_token.name, f"{token.name}: no longer has the key") in served(slot)
    replicas[1].destroy()
    with pytest.raises(cf.KeyNotFound):
        key.sign(b"m")


def test_a_secret_replica_that_was_away_takes_over_and_explain_recovers(remotes):
    with balanced(remotes) as slot:
        slot.import_secret(cf.HMACKey(256), bytes(32), label="k", persistent=True)
    with cf.Metaslot([remote.addressed_spec for remote in remotes]) as slot:
        remotes[1].kill()
        key = slot.find_key(label="k")
        remotes[1].start()
        remotes[0].kill()
        time.sleep(0.2)  # a token that was away is not asked again at once
        assert key.sign(b"m") == hmac.digest(bytes(32), b"m", "sha256")
        remotes[1].kill()
        with pytest.raises(cf.EngineUnavailable):
            key.sign(b"m")
        assert slot.supports(cf.HMACKey(256), cf.HMAC())


def away(_):
    raise cf.EngineUnavailable("away")


def test_fastest_times_the_others_while_one_is_dead(clock):
    clock.costs = {"dead": away, "slow": lambda _: 1e-2, "quick": lambda _: 1e-4}
    key = cf.Metaslot(map(clock.device, clock.costs), policy="fastest").import_key(rsa_key())
    assert [key.sign(b"m") for _ in range(500)].count(b"quick") > 400
    assert str(key.engine.explain(key)).endswith("(dead: unavailable; slow: measured to be slower)")


@pytest.mark.parametrize("policy", ["order", "balance"])
def test_a_device_that_comes_back_gets_batches_of_its_own_size(clock, policy):
    sizes = []
    clock.costs = {"gpu": away, "host": lambda _: 0}
    slot = cf.Metaslot([clock.device("gpu", 8), clock.device("host")], policy=policy)
    key = slot.import_key(rsa_key())
    key.sign(b"m")
    key.sign_many([b"m"] * 3)
    clock.costs["gpu"] = lambda count: sizes.append(count) or 0
    wait_until(lambda: key.sign_many([b"m"] * 1000) and sizes)
    key.sign_many([b"m"] * 1000)
    assert max(sizes) == 8
