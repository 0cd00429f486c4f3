"""Real time. Load can only make a call late, so real clocks are checked for earliness alone."""

import gc
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

import cryptoframe as cf
from cryptoframe_engines.mau import _pacing as pacing
from cryptoframe_engines.mau._device import DeviceKey
from cryptoframe_engines.mau._model.cost import Job
from cryptoframe_engines.mau._model.profile import Profile
from support.programs import python
from support.tokens import wait_until

PKCS1 = cf.PKCS1v15()
CBC = cf.CBC(bytes(16), padding=False)


class Clock:
    """For one thread. Every sleep overruns, as real ones do."""

    now = 0.0
    overrun = 70e-6

    def sleep(self, seconds):
        self.now += max(seconds, 0) + self.overrun


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(pacing, "perf_counter", lambda: clock.now)
    monkeypatch.setattr(pacing.Wakeup, "wait", clock.sleep)
    return clock


def latency(engine, spec, mechanism, operation, **load):
    return engine.predict(spec, mechanism, operation=operation, **load).latency["p50"]


@pytest.mark.parametrize("device", ["t1", "t2", "bcm5820", "sca4000"])
@pytest.mark.parametrize("operation", ["sign", "verify"])
def test_late_wake_ups_do_not_add_up(clock, device, operation):
    engine = cf.open("mau", device=device, allow_weak=True)
    key = engine.generate_key(cf.RSA(512))
    signature = key.sign(b"", PKCS1)
    started = clock.now
    for _ in range(100):
        clock.now += 10e-6
        if operation == "sign":
            key.sign(b"", PKCS1)
        else:
            key.public_key().verify(signature, b"", PKCS1)
    expected = 100 * latency(engine, key.spec, PKCS1, operation)
    assert clock.now - started == pytest.approx(expected, rel=0.01)


def test_a_call_after_a_pause_takes_its_whole_time_even_to_fail(clock):
    engine = cf.open("mau", allow_weak=True)
    key = engine.generate_key(cf.RSA(1024))
    signature = key.sign(b"", PKCS1)
    clock.now = started = clock.now + 0.002
    with pytest.raises(cf.InvalidSignature):
        key.public_key().verify(signature, b"forged", PKCS1)
    expected = latency(engine, key.spec, PKCS1, "verify")
    assert expected <= clock.now - started <= expected + clock.overrun


@pytest.mark.parametrize("mode", [CBC, cf.GCM(nonce=bytes(12))], ids=["cbc", "gcm"])
def test_a_stream_pays_for_init_once(clock, mode):
    clock.overrun = 1e-9
    engine = cf.open("mau", device="t2")
    key, data = engine.generate_key(cf.AES(128)), bytes(8192)
    once, each = (
        latency(engine, key.spec, mode, how, size=8192) for how in ("encryptor", "encrypt")
    )
    with key.encryptor(mode) as stream:
        started = clock.now
        stream.update(data)
        assert clock.now - started == pytest.approx(once, rel=0.001)
        stream.finalize()
    key.encrypt(data, mode)
    assert clock.now - started == pytest.approx(once + each, rel=0.001)


def test_without_pacing_nothing_sleeps(clock):
    cf.open("mau", pace=False, allow_weak=True).generate_key(cf.RSA(512)).sign(b"", PKCS1)
    assert clock.now == 0


@pytest.mark.parametrize(
    "options", ["units=2", "units=3;failed_units=1", "placement=bound", "device=bcm5820;units=2"]
)
def test_threads_never_outrun_two_units(options):
    engine = cf.open(f"mau:{options};clock_mhz=50", allow_weak=True)
    key = engine.generate_key(cf.RSA(512))
    alone = engine.predict(key.spec, PKCS1, operation="sign")
    unit_seconds = (
        alone.latency["p50"] * alone.unit_utilisation * engine._backend.provider._profile.units
    )
    with ThreadPoolExecutor(8) as threads:
        started = time.perf_counter()
        signatures = set(threads.map(key.sign, [b""] * 80, [PKCS1] * 80))
        assert time.perf_counter() - started > 80 * unit_seconds / 2
    key.public_key().verify(*signatures, b"", PKCS1)


def test_units_work_at_once_while_the_rest_queue_in_order(monkeypatch):
    now, ended, came = [0.0], [], threading.Semaphore(0)
    monkeypatch.setattr(pacing, "perf_counter", lambda: now[0])
    monkeypatch.setattr(pacing, "_MAX_SLEEP_SECONDS", 0.001)
    pacer = pacing.Pacer(Profile(name="card", host_cores=1, units=2, queue_length=1), 0)
    one_second = Job(host=0, round_trip=0, unit=1, cipher=False)

    def call(number, job=one_second):
        pacer.run(job, came.release)
        ended.append(number)

    with ThreadPoolExecutor(5) as threads:
        try:
            for number in range(4):
                threads.submit(call, number)
                came.acquire()
                now[0] += 0.125
            with pytest.raises(cf.EngineUnavailable, match="queue is full"):
                call(4)
            came.acquire()
            threads.submit(call, "cipher", Job(host=0, round_trip=0, unit=0.25, cipher=True))
            came.acquire()
            for number, moment in enumerate([0.75, 1, 1.125, 2, 2.125], 1):
                now[0] = moment
                wait_until(lambda number=number: len(ended) >= number)
                assert ended == ["cipher", 0, 1, 2, 3][:number]
        finally:
            now[0] = 100


class Interrupt(BaseException):
    def __init__(self, *, step):  # so that a copy made from its arguments fails
        self.steps_left = step

    def at_its_step(self, frame, event, argument):
        """A profiler, which sees the places where Python runs a signal handler."""
        if event in ("call", "c_return"):
            self.steps_left -= 1
            if self.steps_left < 0:
                raise self


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_every_step_reaches_the_caller_and_leaves_the_device_working(clock):
    pacer = pacing.Pacer(Profile(name="one unit"), 0)
    job = Job(host=1, round_trip=1, unit=1)

    def is_interrupted(interrupt):
        try:
            sys.setprofile(interrupt.at_its_step)
            pacer.run(job, bytes)
        except Interrupt as raised:
            return raised is interrupt
        finally:
            sys.setprofile(None)

    for step in count():
        gc.disable()  # an exception in a finaliser is lost, in any program
        interrupted = is_interrupted(interrupt := Interrupt(step=step))
        gc.enable()
        if interrupt.steps_left >= 0:
            break
        assert interrupted, step
        assert not pacer._lock.locked()
        clock.now = started = clock.now + 10
        pacer.run(job, bytes)
        assert clock.now - started == pytest.approx(3, abs=0.001)
    assert step > 100


def test_ctrl_c_while_another_thread_runs_the_machine_leaves_that_thread_its_lock():
    source = """
        import signal, threading, time, cryptoframe as cf
        engine = cf.open("mau", clock_mhz=5, allow_weak=True)
        key, main = engine.generate_key(cf.RSA(512)), threading.get_ident()
        pacer = engine._backend.provider._device._pacers[0]
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def interrupt():
            while not any(pacer._machine._calls_on):
                time.sleep(0.001)
            time.sleep(0.02)
            pacer._lock.acquire()
            time.sleep(0.2)  # by when the caller has woken, and wants the lock
            signal.pthread_kill(main, signal.SIGINT)

        threading.Thread(target=interrupt).start()
        try:
            while True:
                key.sign(b"", cf.PKCS1v15())
        except KeyboardInterrupt:
            print(pacer._lock.locked())
    """
    assert python(source).stdout == "True\n"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_starts_with_an_idle_device():
    engine = cf.open("mau", allow_weak=True)
    key = engine.generate_key(cf.RSA(512))
    with engine._backend.provider._device._pacers[0]._lock:
        if not (child := os.fork()):
            threading.Timer(20, os._exit, [2]).start()
            try:
                key.public_key().verify(key.sign(b"", PKCS1), b"", PKCS1)
                os._exit(0)
            finally:
                os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_sign_many_fills_the_device(monkeypatch):
    """No signature is finished until 32 have been begun."""
    all_in, sign = threading.Barrier(32, timeout=60), DeviceKey.sign_digest

    def sign_together(*arguments):
        all_in.wait()
        return sign(*arguments)

    monkeypatch.setattr(DeviceKey, "sign_digest", sign_together)
    key = cf.open("mau", allow_weak=True).generate_key(cf.RSA(512))
    assert len(set(key.sign_many([bytes([number]) for number in range(32)], PKCS1))) == 32
