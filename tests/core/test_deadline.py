"""`call_timeout`."""

import asyncio
import hmac
import signal
import sys
import threading
import time
import traceback

import pytest

import cryptoframe as cf
from cryptoframe._concurrency import ThreadPool
from cryptoframe._config import registry
from cryptoframe._core.calls.deadline import MAX_STUCK_CALLS
from cryptoframe._core.key_state import KeyTemplate
from cryptoframe.tools import Migration
from support.programs import ROOT, python
from support.stalling import Device
from support.tokens import wait_until

SECRET, BRIEF = bytes(32), 0.3
CTR = cf.CTR(bytes(16))


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    device = Device("slow")
    yield device
    device.resume()


@pytest.fixture
def engine(device):
    return cf.open(f"slow:call-timeout={BRIEF}")


def import_wrapped(like):
    """Take the last step of `copy_to` a key service."""
    like._backend.import_wrapped(KeyTemplate.unlisted(like.spec), b"blob", cf.OAEP())


def our_threads():
    """Count the threads that are in a pool's loop."""
    stacks = map(traceback.walk_stack, sys._current_frames().values())
    return sum(any(at.f_code is ThreadPool._work.__code__ for at, _ in stack) for stack in stacks)


@pytest.mark.parametrize(
    ("hanging", "call"),
    [
        ("sign", lambda mac, aes: mac.sign(b"m")),
        ("sign", lambda mac, aes: mac.verify(b"tag", b"m")),
        ("sign", lambda mac, aes: mac.engine.generate_key(cf.Ed25519()).sign_many([b"m"] * 9)),
        ("sign", lambda mac, aes: asyncio.run(mac.sign_async(b"m"))),
        ("sign", lambda mac, aes: asyncio.run(mac.verify_async(b"tag", b"m"))),
        ("encrypt", lambda mac, aes: asyncio.run(aes.encrypt_async(b"m"))),
        ("update", lambda mac, aes: aes.encryptor(CTR).update(b"m")),
        ("finalize", lambda mac, aes: aes.encryptor(CTR).finalize()),
        ("find", lambda mac, aes: mac.engine.keys()),
        ("random", lambda mac, aes: mac.engine.random(1)),
        ("destroy", lambda mac, aes: aes.destroy()),
    ],
)
def test_a_call_that_hangs_times_out_and_the_engine_goes_on(device, engine, hanging, call):
    mac, aes = (engine.import_secret(spec, SECRET) for spec in (cf.HMACKey(256), cf.AES(256)))
    device.hanging.add(hanging)
    with pytest.raises(cf.Timeout, match=r"call_timeout of 0\.3 s"):
        call(mac, aes)
    device.resume()
    assert mac.sign(b"next") == hmac.digest(SECRET, b"next", "sha256")


def test_a_timeout_counts_once_as_an_error(device, engine):
    key = engine.import_secret(cf.HMACKey(256), SECRET)
    device.hanging.add("sign")
    with pytest.raises(cf.EngineUnavailable, match="cannot sign on slow"):
        key.sign(b"m")
    device.resume()
    wait_until(lambda: "sign" in device.finished)
    assert [(row["count"], row["errors"]) for row in engine.stats()] == [(1, 1)]


@pytest.mark.parametrize(
    ("hanging", "call", "cleanup"),
    [
        ("open", lambda aes: cf.open("slow", call_timeout=BRIEF), "close"),
        ("import", lambda aes: aes.engine.import_secret(aes.spec, SECRET, label="late"), "destroy"),
        ("unwrap", lambda aes: aes.unwrap(bytes(40), aes.spec, label="late"), "destroy"),
        ("import wrapped", import_wrapped, "destroy"),
        ("encryptor", lambda aes: aes.encryptor(CTR), "close stream"),
        ("update", lambda aes: aes.encryptor(CTR).update(b"m"), "close stream"),
    ],
)
def test_what_a_late_call_made_is_released_after_it(device, engine, hanging, call, cleanup):
    aes = engine.import_secret(cf.AES(256), SECRET, usage={"encrypt", "unwrap"})
    device.hanging.add(hanging)
    with pytest.raises(cf.Timeout):
        call(aes)
    assert cleanup not in device.finished
    device.resume()
    wait_until(lambda: device.finished[-2:] == [hanging, cleanup])
    assert engine.keys() == [aes]


def test_the_end_of_a_migration_times_out(device, engine):
    engine._backend.stores_keys = True
    device.hanging.add("end batch")
    with pytest.raises(cf.Timeout), Migration(engine, engine, [], dry_run=False):
        pass


def test_stuck_threads_are_bounded_and_end_when_the_engine_answers(device):
    engine = cf.open("slow", call_timeout=60)
    engine.random(1)
    engine._backend.deadline.seconds = 0.02
    device.hanging.add("random")
    for _ in range(10 * MAX_STUCK_CALLS):
        with pytest.raises(cf.Timeout) as failure:
            engine.random(1)
    assert "still not returned" in str(failure.value)
    wait_until(lambda: our_threads() <= MAX_STUCK_CALLS)
    device.resume()
    wait_until(lambda: our_threads() == 0)


def test_coroutines_that_wait_for_a_thread_time_out_without_running(device, engine):
    key = engine.import_secret(cf.HMACKey(256), SECRET)
    asyncio.run(key.sign_async(b"warm"))
    device.hanging.add("sign")

    async def crowd():
        calls = (key.sign_async(b"m") for _ in range(200))
        return await asyncio.gather(*calls, return_exceptions=True)

    assert {type(each) for each in asyncio.run(crowd())} == {cf.Timeout}
    device.resume()
    wait_until(lambda: our_threads() == 0)
    assert device.finished.count("sign") < 20


def test_closing_is_bounded_too(device, engine):
    device.hanging.add("close")
    with pytest.raises(cf.Timeout, match="did not close"):
        engine.close()
    with pytest.raises(cf.Closed):
        engine.keys()


def test_the_time_that_a_person_takes_to_type_a_pin_does_not_count(device):
    assert cf.open("slow", call_timeout=BRIEF, ask_secret=lambda _: time.sleep(3 * BRIEF)).name


@pytest.mark.parametrize("value", [0, -1, "soon", "nan", float("inf"), 10**400])
def test_a_timeout_that_cannot_be_kept_is_refused(value):
    with pytest.raises(cf.InvalidInput, match="call_timeout"):
        cf.open("software", call_timeout=value)


def test_a_program_exits_while_calls_hang_with_or_without_a_deadline():
    source = """
        import asyncio, contextlib, cryptoframe as cf
        from support.stalling import Device
        device = Device("slow")
        timed, untimed = (
            cf.open("slow", call_timeout=limit).import_secret(cf.HMACKey(256), bytes(32))
            for limit in (1, None)
        )
        device.hanging.add("sign")
        with contextlib.suppress(cf.Timeout):
            timed.sign(b"m")
        with contextlib.suppress(TimeoutError):
            asyncio.run(asyncio.wait_for(untimed.sign_async(b"m"), 0.1))
        print("ended")
    """
    tests = {"PYTHONPATH": str(ROOT / "tests")}
    assert python(source, env=tests, timeout=30).stdout == "ended\n"


@pytest.mark.parametrize("call_timeout", [None, 30])
def test_a_signal_handlers_own_exception_comes_out_as_it_is(device, call_timeout):
    def expire(*_):
        raise TimeoutError("the application's own")

    engine, main = cf.open("slow", call_timeout=call_timeout), threading.main_thread().ident
    device.hanging.add("random")
    previous = signal.signal(signal.SIGUSR1, expire)
    try:
        threading.Timer(BRIEF, signal.pthread_kill, (main, signal.SIGUSR1)).start()
        with pytest.raises(TimeoutError, match="application's own"):
            engine.random(1)
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_closing_leaves_the_engine_open_until_a_late_key_is_destroyed(device, engine):
    device.hanging.add("import")
    with pytest.raises(cf.Timeout), engine:
        engine.import_secret(cf.AES(256), SECRET)
    device.resume()
    wait_until(lambda: device.finished[-3:] == ["import", "destroy", "close"])


def test_a_coroutine_ends_even_if_the_engine_panics(device):
    def panic(*_):
        raise SystemExit("a panic")

    key = cf.open("slow").import_secret(cf.HMACKey(256), SECRET)
    device.call = panic
    with pytest.raises(cf.Error, match="a panic"):
        asyncio.run(key.sign_async(b"m"))
