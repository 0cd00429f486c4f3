"""A member that hangs."""

import asyncio
import hmac
import os
import signal
import threading
import time

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding

import cryptoframe as cf
from cryptoframe._config import registry
from support.load import under_load
from support.samples import rsa_key, served
from support.stalling import Device
from support.tokens import wait_until

SECRET, BRIEF = bytes(32), 0.3
MAC = hmac.digest(SECRET, b"m", "sha256")


@pytest.fixture
def a(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    Device("b")
    device = Device("a")
    yield device
    device.resume()


def replicated(policy="order"):
    """The members are opened without a timeout, so the metaslot's own must apply."""
    members = [cf.open("a"), cf.open("b")]
    for member in members:
        member.import_secret(cf.HMACKey(256), SECRET, label="k")
    return cf.Metaslot(members, policy=policy, call_timeout=BRIEF)


@pytest.mark.parametrize("policy", ["order", "balance", "fastest"])
def test_it_is_passed_over_probed_in_the_background_and_taken_back(a, policy):
    slot = replicated(policy)
    key = slot.find_key(label="k")
    a.hanging.add("sign")

    def timeouts():
        assert key.sign(b"m") == MAC
        return sum(row["errors"] for row in slot.stats())

    wait_until(timeouts)
    callers, call = [], a.call
    a.call = lambda *arguments: callers.append(threading.current_thread()) or call(*arguments)
    failed_over = served(slot)
    wait_until(lambda: timeouts() > 1)
    assert len(callers) == 1
    assert ("b", "a: unavailable") in failed_over
    a.resume()
    wait_until(lambda: timeouts() and ("a", None) in served(slot))
    wait_until(lambda: "unavailable" not in str(slot.explain(key)))


def test_a_search_goes_on_without_it_but_a_miss_is_not_a_no(a):
    slot = replicated()
    a.hanging.add("find")
    assert slot.find_key(label="k").sign(b"m") == MAC
    asked = []
    a.call = lambda name, result=None, call=a.call: asked.append(name) or call(name, result)
    slot.find_key(label="k")
    assert asked == []
    with pytest.raises(cf.Timeout):
        slot.find_key(label="other")
    a.resume()
    with pytest.raises(cf.KeyNotFound):
        slot.find_key(label="other")


def test_it_opens_without_a_member_that_hangs_which_joins_later(a):
    a.hanging.add("open")
    with cf.open(f"metaslot:engines=a,b;call-timeout={BRIEF}") as slot:
        assert [engine.name for engine in slot.engines] == ["b"]
        assert slot.random(2) == bytes(2)
        a.resume()
        wait_until(lambda: slot.random(1) and ("a", None) in served(slot, "random"))


def test_with_no_replica_left_the_error_is_a_timeout(a):
    slot = cf.Metaslot(["a", "software"], call_timeout=BRIEF)
    key = slot.import_secret(cf.HMACKey(256), SECRET)
    a.hanging.add("sign")
    with pytest.raises(cf.Timeout):
        key.sign(b"m")


def test_a_real_replica_that_is_stopped_and_continued_fails_no_request(remotes, scale):
    expected = rsa_key().sign(b"m", padding.PKCS1v15(), hashes.SHA256())
    specs, slowest = [remote.addressed_spec for remote in remotes], [0.0]
    with cf.Metaslot(specs, policy="balance", call_timeout=scale(2, 1)) as slot:
        key = slot.import_key(rsa_key(), label="k", persistent=True)
        first = slot.engines[0]

        def sign():
            start = time.monotonic()
            assert key.sign(b"m", cf.PKCS1v15()) == expected
            slowest[0] = max(slowest[0], time.monotonic() - start)

        def grows(field):
            before = sum(row[field] for row in first.stats())
            wait_until(lambda: sum(row[field] for row in first.stats()) > before)

        threads = threading.active_count()
        with under_load(*[sign] * 8):
            for _ in range(scale(1, 20)):
                os.killpg(remotes[0]._server.pid, signal.SIGSTOP)
                try:
                    grows("errors")
                    time.sleep(scale(0, 1.5))
                finally:
                    os.killpg(remotes[0]._server.pid, signal.SIGCONT)
                before = sum(served(first).values())
                wait_until(lambda before=before: sum(served(first).values()) > before + 20)
        wait_until(lambda: threading.active_count() <= threads)
    print(f"the slowest request took {slowest[0]:.2f} s")


def test_coroutines_do_not_queue_behind_a_member_that_hangs(a):
    slot = cf.Metaslot(["a"], call_timeout=BRIEF)
    key = slot.import_secret(cf.HMACKey(256), SECRET)
    a.hanging.add("sign")

    async def crowd():
        calls = (key.sign_async(b"m") for _ in range(30))
        return await asyncio.gather(*calls, return_exceptions=True)

    assert {type(each) for each in asyncio.run(crowd())} == {cf.Timeout}
    assert sum(row["errors"] for row in slot.stats()) < 15
