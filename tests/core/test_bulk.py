"""`sign_many` and `sign_async`."""

import asyncio
import itertools
import threading

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding

import cryptoframe as cf
from cryptoframe._config import registry as _registry
from cryptoframe.provider import Provider, ProviderKey
from support.programs import python
from support.samples import rsa_key, served

V15 = cf.PKCS1v15()


def device(monkeypatch, sign, **attributes):
    """A key that signs by calling `sign` on a message, or with a batch size, on a list."""

    class Key(ProviderKey):
        def sign(self, message, mechanism):
            return sign(message)

        if "batch_size" in attributes:
            sign_batch = sign

    class Device(Provider):
        def check(self, request):
            pass

        def generate_key(self, spec, options):
            return Key(spec, options)

    monkeypatch.setattr(_registry, "_registered", {"device": type("D", (Device,), attributes)})
    return cf.open("device").generate_key(cf.Ed25519())


def gathered(key, messages, mechanism=None):
    async def gather():
        return await asyncio.gather(*(key.sign_async(each, mechanism) for each in messages))

    return asyncio.run(gather())


BOTH = pytest.mark.parametrize("sign_all", [cf.PrivateKey.sign_many, gathered])


@BOTH
def test_the_signatures_are_pycas_in_order_and_counted(engines, sign_all):
    messages = [b"%d" % number for number in range(40)]
    expected = [rsa_key().sign(each, padding.PKCS1v15(), hashes.SHA256()) for each in messages]
    for engine in engines.values():
        key = engine.import_key(rsa_key())
        for count in (0, 1, 2, 40):
            assert sign_all(key, iter(messages[:count]), V15) == expected[:count]
        assert served(engine) == {(engine.name, None): 43}


@BOTH
def test_as_many_are_in_flight_as_the_engine_needs(monkeypatch, sign_all):
    full = threading.Barrier(32, timeout=60)
    key = device(monkeypatch, lambda message: bytes([full.wait()]), concurrency=32)
    assert sorted(sign_all(key, [b"m"] * 32)) == [bytes([turn]) for turn in range(32)]


def test_only_a_little_is_read_ahead_by_the_caller_and_an_error_ends_it(monkeypatch):
    def sign(message):
        if message == b"3":
            raise cf.EngineUnavailable("away")
        return message

    def endless():
        for number in itertools.count():
            readers.append(threading.current_thread())
            yield b"%d" % number

    readers = []
    with pytest.raises(cf.EngineUnavailable, match="on device: away"):
        device(monkeypatch, sign, concurrency=2).sign_many(endless())
    assert len(readers) < 50
    assert set(readers) == {threading.current_thread()}


def test_a_generator_may_fill_one_buffer(monkeypatch):
    def refilled(buffer):
        for buffer[0] in range(200):
            yield buffer

    signed = device(monkeypatch, bytes).sign_many(refilled(bytearray(1)))
    assert signed == [bytes([number]) for number in range(200)]


def test_a_batch_device_gets_full_batches(monkeypatch):
    sizes = []
    key = device(monkeypatch, lambda batch: sizes.append(len(batch)) or batch, batch_size=100)
    messages = [b"%d" % number for number in range(250)]
    assert key.sign_many(messages) == messages
    assert sorted(sizes) == [50, 100, 100]
    assert served(key.engine) == {("device", None): 250}


def test_waiting_coroutines_are_gathered_and_one_may_be_cancelled(monkeypatch):
    batches, busy, go_on = [], threading.Event(), threading.Event()

    def sign(batch):
        batches.append(batch)
        busy.set()
        go_on.wait(60)
        return batch

    async def main():
        first = asyncio.create_task(key.sign_async(b"first"))
        await asyncio.to_thread(busy.wait)
        rest = [asyncio.create_task(key.sign_async(each)) for each in (b"a", b"b", b"c")]
        await asyncio.sleep(0)
        rest.pop(1).cancel()
        await asyncio.sleep(0)
        go_on.set()
        return await asyncio.gather(first, *rest)

    key = device(monkeypatch, sign, batch_size=100, concurrency=1)
    assert asyncio.run(main()) == [b"first", b"a", b"c"]
    assert batches == [[b"first"], [b"a", b"c"]]


@pytest.mark.parametrize("error", [cf.InvalidInput, cf.Error, ValueError])
def test_a_bad_coroutine_does_not_fail_those_that_shared_its_batch(monkeypatch, error):
    def sign(batch):
        sizes.append(len(batch))
        all_waiting.wait(60)
        if b"13" in batch:
            raise error("unlucky")
        return batch

    async def main():
        await key.sign_async(b"the route is known from now on")
        all_waiting.clear()
        calls = asyncio.gather(*map(key.sign_async, messages), return_exceptions=True)
        await asyncio.sleep(0)
        all_waiting.set()
        return await calls

    messages, sizes, all_waiting = [b"%d" % number for number in range(40)], [], threading.Event()
    all_waiting.set()
    key = device(monkeypatch, sign, batch_size=100, concurrency=1)
    outcomes = asyncio.run(main())
    assert "unlucky" in str(outcomes.pop(13))
    assert outcomes == messages[:13] + messages[14:]
    assert max(sizes) >= 20


@pytest.mark.parametrize("room", [0, 1])
def test_a_limit_on_threads_hangs_nothing_and_lifts_no_timeout(room):
    source = """
        import asyncio, os, resource, sys, threading, cryptoframe as cf
        key = cf.open("software").generate_key(cf.Ed25519())
        expected = [key.sign(b"m")] * 50

        def limit_threads(room):
            # RLIMIT_NPROC exempts root and counts other processes, so leave room for few stacks.
            threading.stack_size(1 << 30)
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + (room << 30) + (1 << 29),) * 2)

        async def gathered():
            return await asyncio.gather(*(key.sign_async(b"m") for _ in range(50)))

        def timed():
            try:
                return cf.open("software", call_timeout=60).generate_key(cf.Ed25519()).spec
            except cf.EngineUnavailable as error:
                return error.problem.rpartition(": ")[2]

        for call in (
            lambda: key.sign_many([b"m"] * 50) == expected,
            lambda: asyncio.run(gathered()) == expected,
            timed,
        ):
            if not os.fork():
                limit_threads(int(sys.argv[1]))
                print(call(), flush=True)
                os._exit(0)
            os.wait()
    """
    refusal = "call_timeout needs a thread, and the process cannot start one"
    lines = python(source, room, timeout=60).stdout.splitlines()
    assert lines == ["True", "True", str(cf.Ed25519()) if room else refusal]


@BOTH
def test_errors(software, monkeypatch, sign_all):
    key = software.generate_key(cf.Ed25519())
    with pytest.raises(TypeError, match="encode it first"):
        sign_all(key, [b"fine", "text"])
    with pytest.raises(cf.Unsupported):
        sign_all(key, [b"m"], V15)
    with pytest.raises(cf.Error, match="0 signatures for 1"):
        sign_all(device(monkeypatch, lambda batch: [], batch_size=9), [b"m"])
    with pytest.raises(TypeError, match="single one"):
        key.sign_many(b"message")
    software.close()
    with pytest.raises(cf.Closed):
        sign_all(key, [b"m"])


def test_it_works_after_fork_and_while_python_exits():
    source = """
        import atexit, os, cryptoframe as cf
        key = cf.open().generate_key(cf.Ed25519())
        sign = lambda: print(key.sign_many([b"m"] * 50) == [key.sign(b"m")] * 50, flush=True)
        sign()
        if os.fork():
            os.wait()
        sign()
        atexit.register(sign)
    """
    assert python(source).stdout.split() == ["True"] * 5


@pytest.mark.parametrize("batch_size", [1, 4])
def test_verify_many_lists_every_bad_signature(software, batch_size):
    software._backend._batch_size = batch_size
    messages = [b"%d" % number for number in range(30)]
    pairs = [(rsa_key().sign(m, padding.PKCS1v15(), hashes.SHA256()), m) for m in messages]
    public = software.import_key(rsa_key().public_key())
    assert public.verify_many(iter(pairs), V15) is None
    assert public.verify_many([]) is None
    pairs[3], pairs[4], pairs[29] = (b"", b"3"), (b"\xff" * 256, b"4"), (pairs[0][0], b"29")
    with pytest.raises(cf.InvalidSignature, match="3 of 30") as failure:
        public.verify_many(pairs, V15)
    assert failure.value.indexes == [3, 4, 29]
    assert [(row["count"], row["errors"]) for row in software.stats()] == [(60, 3)]
    with pytest.raises(TypeError, match="pairs"):
        public.verify_many([b"ab"])


def test_coroutines_that_are_gathered_keep_their_own_results_and_mechanisms(software):
    software._backend._batch_size = 8
    key, aes = software.generate_key(cf.MLDSA(44)), software.generate_key(cf.AES(128))
    public, contexts = key.public_key(), [b"%d" % number for number in range(6)]

    async def main():
        signing = (key.sign_async(b"m", cf.PureMLDSA(context)) for context in contexts)
        signatures = await asyncio.gather(*signing)
        checks = (public.verify_async(each, b"m", cf.PureMLDSA(b"2")) for each in signatures)
        ciphertext = await aes.encrypt_async(b"m", cf.GCM(aad=b"a"))
        assert await aes.decrypt_async(ciphertext, cf.GCM(aad=b"a")) == b"m"
        with pytest.raises(cf.DecryptionFailed):
            await aes.decrypt_async(ciphertext)
        return signatures, await asyncio.gather(*checks, return_exceptions=True)

    signatures, outcomes = asyncio.run(main())
    for signature, context in zip(signatures, contexts, strict=True):
        public.as_cryptography().verify(signature, b"m", context)
    assert [each is None for each in outcomes] == [context == b"2" for context in contexts]


@pytest.mark.parametrize("call_timeout", [None, 60])
def test_ecdsa_in_chunks_gives_signatures_that_pyca_accepts(call_timeout):
    with cf.open("software", call_timeout=call_timeout) as engine:
        key, messages = engine.generate_key(cf.EC("P-384")), [b"%d" % n for n in range(50)]
        public = key.public_key().as_cryptography()
        for signature, message in zip(key.sign_many(messages), messages, strict=True):
            public.verify(signature, message, ec.ECDSA(hashes.SHA384()))
        assert served(engine) == {("software", None): 50}
