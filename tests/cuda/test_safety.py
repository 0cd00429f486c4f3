"""Faults, blinding, zeroing and fork. Those that use `launches` name it before any key."""

import gc
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from cuda.bindings import driver

import cryptoframe as cf
from cryptoframe_engines.cuda import _compiler, _driver
from cryptoframe_engines.cuda._layout import THREADS
from support import gpu
from support.programs import python
from support.rsa_keys import rsa_key
from support.tokens import wait_until

V15 = cf.PKCS1v15()
MESSAGES = [b"first", b"second", b"third"]
KEY, REQUEST, PRIMES, SEED, WORK, OUTPUT = range(6)
ENCODED, UNBLINDER, VALUE, HALF_P, HALF_Q = (4 * 64 * THREADS * number for number in range(5))


def peek(stream, offset, size):
    """Device memory, once all that is queued has run."""
    stream.wait()
    content = bytearray(size)
    _driver.call("cuMemcpyDtoH", content, stream.address + offset, size)
    return bytes(content)


def flip(stream, offset):
    [byte] = peek(stream, offset, 1)
    _driver.call("cuMemsetD8Async", stream.address + offset, byte ^ 1, 1, stream._handle)


def numbers_at(stream, offset, count):
    words = memoryview(peek(stream, offset, 4 * 64 * THREADS)).cast("I")
    return [int.from_bytes(words[thread::THREADS].tobytes(), "little") for thread in range(count)]


@pytest.mark.parametrize(
    ("before", "area", "offset", "corrupted"),
    [
        ("combine", WORK, HALF_P + 4, [1]),
        ("combine", WORK, HALF_Q + 8, [2]),
        ("combine", WORK, UNBLINDER, [0]),
        ("halves", WORK, VALUE + 4, [1]),
        ("blind", WORK, ENCODED + 4, [1]),
        ("release", WORK, VALUE + 4, [1]),
        ("halves", PRIMES, 4 * 3 * 40, [0, 1, 2]),  # the exponent for p
    ],
)
def test_a_fault_is_caught_on_the_device(
    launches, engine, key, expected, before, area, offset, corrupted
):
    seen = []

    def inject(stream, kernel, offsets):
        if kernel == before:
            flip(stream, offsets[area] + offset)
            seen.append((stream, offsets[OUTPUT]))

    launches.append(inject)
    with pytest.raises(cf.EngineUnavailable, match="wrong result, so the whole batch was withheld"):
        key.sign_many(MESSAGES, V15)
    [(stream, output)] = seen
    for index, signature in enumerate(expected(MESSAGES)):
        arrived = bytes(stream.host[output + 256 * index :][:256])
        assert arrived == (bytes(256) if index in corrupted else signature)
    launches.clear()
    assert key.sign_many(MESSAGES, V15) == expected(MESSAGES)


def test_a_metaslot_signs_a_withheld_batch_in_software(launches, engine, software, expected):
    launches.append(
        lambda stream, kernel, at: kernel == "combine" and flip(stream, at[WORK] + HALF_P)
    )
    with cf.Metaslot([engine, software]) as both:
        assert both.import_key(rsa_key(1024)).sign_many(MESSAGES, V15) == expected(MESSAGES)
        [reason] = [row["fallback_reason"] for row in both.stats() if row["engine"] == "software"]
    assert reason == "cuda: unavailable"


def test_an_earlier_batchs_results_cannot_pass_for_this_ones(key, monkeypatch):
    key.sign(b"earlier")
    monkeypatch.setattr(_driver.Stream, "fetch", lambda *_: None)
    with pytest.raises(cf.EngineUnavailable, match="withheld"):
        key.sign(b"later")


def test_the_primes_meet_another_value_for_each_signature(launches, key):
    encoded, blinded = set(), set()

    def look(stream, kernel, offsets):
        if kernel == "halves":
            encoded.update(numbers_at(stream, offsets[WORK] + ENCODED, 3))
            blinded.update(numbers_at(stream, offsets[WORK] + VALUE, 3))

    launches.append(look)
    assert len({*key.sign_many([b"same"] * 3, V15), *key.sign_many([b"same"] * 3, V15)}) == 1
    assert (len(encoded), len(blinded - encoded)) == (1, 6)


@pytest.mark.parametrize("failing", [False, True])
def test_each_batch_zeroes_its_key_and_all_its_work(launches, engine, key, failing):
    primes, seen = bytes(key._key.provider_key._packed.primes), []

    def look(stream, kernel, offsets):
        if kernel == "combine":
            assert peek(stream, offsets[PRIMES], len(primes)) == primes
            seen.append((stream, offsets[WORK] + gpu.SHAPES[0].work_bytes, bytes(stream.host[:32])))
            if failing:
                raise cf.EngineUnavailable("injected")

    launches.append(look)
    if failing:
        with pytest.raises(cf.EngineUnavailable, match="injected"):
            key.sign(b"m")
    else:
        key.sign(b"m")
    launches.clear()
    [(stream, used, seed)] = seen
    with engine._backend.provider._pipeline.device.current():
        assert peek(stream, 0, used) == bytes(used)
    assert seed not in bytes(stream.host)
    assert primes[:16] not in bytes(stream.host)


def test_a_batch_that_failed_to_end_does_not_spoil_the_next(key, expected, monkeypatch):
    def fail(_):
        raise cf.EngineUnavailable("injected")

    key.sign_many([bytes(2000)])  # so that the stream need not grow
    with monkeypatch.context() as patch:
        patch.setattr(_driver.Stream, "wait", fail)
        with pytest.raises(cf.EngineUnavailable, match="injected"):
            key.sign(b"")
    assert key.sign_many([b"x" * 900], V15) == expected([b"x" * 900])


@pytest.mark.parametrize("ending", ["destroy", "close"])
def test_ending_waits_for_the_running_batch_then_erases(launches, engine, key, expected, ending):
    running, proceed, kernels = threading.Event(), threading.Event(), []

    def hold(stream, kernel, offsets):
        kernels.append(kernel)
        running.set()
        assert proceed.wait(60)

    launches.append(hold)
    packed = key._key.provider_key._packed
    with ThreadPoolExecutor(2) as threads:
        signing = threads.submit(key.sign, b"m", V15)
        assert running.wait(60)
        ended = threads.submit(key.destroy if ending == "destroy" else engine.close)
        with pytest.raises(TimeoutError):
            ended.result(0.05)
        proceed.set()
        assert [signing.result()] == expected([b"m"])
        ended.result()
    assert kernels[-2:] == ["release", "scrub"]
    assert packed.primes == bytes(len(packed.primes))
    assert key._key.provider_key._original is None


def test_a_signal_handler_may_close_the_engine_during_a_batch(launches, engine, key, expected):
    main, closing, primes = threading.get_ident(), threading.Event(), key._key.provider_key.secret

    def interrupt(stream, kernel, offsets):
        if kernel == "halves":
            while not closing.wait(0.05):
                signal.pthread_kill(main, signal.SIGUSR1)

    def close(*_):
        if not closing.is_set():
            closing.set()
            engine.close()

    launches.append(interrupt)
    previous = signal.signal(signal.SIGUSR1, close)
    try:
        assert [key.sign(b"m", V15)] == expected([b"m"])
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert not any(primes)


def test_closing_while_the_kernels_compile_does_not_hang(engine, monkeypatch):
    monkeypatch.setattr(_compiler, "kernels", lambda *_: engine.close())
    with pytest.raises(cf.Closed):
        engine.import_key(rsa_key(1024))


def test_memory_is_zero_when_closing_frees_it(engine, key, monkeypatch):
    key.sign_many(MESSAGES)
    freed, free = [], _driver.Stream._free_device

    def look(stream):
        if stream.address:
            freed.append(set(peek(stream, 0, stream._size)))
        free(stream)

    monkeypatch.setattr(_driver.Stream, "_free_device", look)
    engine.close()
    assert freed == [{0}]


@pytest.mark.parametrize("closed", [True, False])
def test_an_engine_gives_back_all_that_it_took(stand_in, closed):
    gc.collect()
    before, engine = stand_in.stand_in_held(), cf.open("cuda:batch_size=2")
    key = engine.import_key(rsa_key(1024))
    key.sign_many([b"m"] * 3 + [bytes(2000)] * 4)
    assert stand_in.stand_in_held() > before
    if closed:
        engine.close()
    else:
        del engine, key
        # A worker may still be on its way out of the last batch.
        wait_until(lambda: (gc.collect(), stand_in.stand_in_held() == before)[1])
    assert stand_in.stand_in_held() == before


def test_the_callers_context_is_left_as_it_was(key):
    key.sign(b"m")
    assert int(driver.cuCtxGetCurrent()[1]) == 0


@pytest.mark.parametrize(
    "call",
    [
        *("cuStreamCreate", "cuEventCreate", "cuMemHostAlloc", "cuMemAlloc", "cuMemcpyHtoDAsync"),
        *("cuLaunchKernel", "cuMemcpyDtoHAsync", "cuMemsetD8Async"),
        *("cuEventRecord", "cuEventSynchronize"),
    ],
)
def test_a_failed_call_is_named_and_the_engine_goes_on(stand_in, key, expected, monkeypatch, call):
    monkeypatch.setenv("STAND_IN_FAILING_CALL", call)
    with pytest.raises(
        cf.EngineUnavailable, match=f"on cuda: {call} failed with CUDA_ERROR_ECC_UNCORR"
    ):
        key.sign(b"m")
    monkeypatch.delenv("STAND_IN_FAILING_CALL")
    assert key.sign_many(MESSAGES, V15) == expected(MESSAGES)


def test_a_lost_device_does_not_keep_keys_alive(stand_in, engine, software, monkeypatch, caplog):
    with cf.Metaslot([engine, software]) as both:
        destroyed, kept = both.import_key(rsa_key(1024)), engine.import_key(rsa_key(1024))
        monkeypatch.setenv("STAND_IN_FAILING_CALL", "cu")
        destroyed.sign(b"in software")
        destroyed.destroy()
        assert "could not be overwritten" in caplog.text
        with pytest.raises(cf.KeyNotFound):
            destroyed.sign(b"m")
    with pytest.raises(cf.Error, match="did not close cleanly"):
        engine.close()
    assert not any(kept._key.provider_key._packed.primes)


def test_use_after_fork_is_a_clear_error_and_the_parent_goes_on(device):
    program = """
        import ctypes, os, sys, cryptoframe as cf

        def in_child(work):
            sys.stdout.flush()
            if child := os.fork():
                assert os.waitpid(child, 0)[1] == 0
            else:
                work()
                sys.exit()

        def refuses(use, argument):
            try:
                use(argument)
            except cf.EngineUnavailable as error:
                print("does not survive fork" in str(error))

        def refused():
            for use, argument in ((key.sign, b"m"), (key.sign_many, [b"m"]), (cf.open, "cuda")):
                refuses(use, argument)
            print("does not survive fork" in cf.available()["cuda"].reason)
            spare.public_key().verify(spare.sign(b"m"), b"m")
            key.destroy()
            engine.close()

        assert cf.available()["cuda"]  # which must not start CUDA
        in_child(lambda: print(len(cf.open("cuda").generate_key(cf.RSA(2048)).sign(b"m"))))
        ctypes.CDLL("libcuda.so.1").cuInit(0)  # as another library might
        in_child(lambda: refuses(cf.open, "cuda"))
        engine = cf.open("cuda")
        key = engine.generate_key(cf.RSA(2048))
        spare = cf.Metaslot([engine, "software"]).generate_key(cf.RSA(2048))
        key.sign(b"m")
        in_child(refused)
        key.public_key().verify(key.sign(b"m"), b"m")
    """
    assert python(program).stdout.split() == ["256", *["True"] * 5]
