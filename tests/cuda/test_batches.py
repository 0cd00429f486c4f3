"""Concurrent calls share a batch, and batches overlap on streams."""

import asyncio
import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import cryptoframe as cf
from cryptoframe_engines.cuda._pipeline import STREAMS
from support.rsa_keys import rsa_key

V15 = cf.PKCS1v15()


@pytest.fixture
def threads():
    with ThreadPoolExecutor(32) as pool:
        yield pool


def test_concurrent_calls_share_launches_but_not_across_keys_or_mechanisms(
    device, launches, threads, software
):
    kernels = []
    launches.append(lambda stream, kernel, offsets: kernels.append(kernel))
    with cf.open("cuda:batch_size=4;gather_ms=1000") as engine:
        keys = [engine.import_key(rsa_key(1024, e=e)) for e in (3, 65537)]

        def sign_and_verify(number):
            key, message, way = keys[number % 4 == 3], bytes([number]), number % 4
            mechanism = cf.PSS() if way == 2 else V15
            if way == 1:
                signature = key.sign_digest(hashlib.sha256(message).digest(), mechanism)
            else:
                signature = key.sign(message, mechanism)
            software.import_key(key.public_key().der()).verify(signature, message, mechanism)
            key.public_key().verify(signature, message, mechanism)

        list(threads.map(sign_and_verify, range(16)))
    assert 4 <= kernels.count("halves") < 16
    assert 4 <= kernels.count("recover") < 16


def test_sign_async_is_gathered(launches, key, expected):
    kernels, messages = [], [bytes([number]) for number in range(20)]
    launches.append(lambda stream, kernel, offsets: kernels.append(kernel))

    async def sign_all():
        return await asyncio.gather(*(key.sign_async(message, V15) for message in messages))

    assert asyncio.run(sign_all()) == expected(messages)
    assert kernels.count("halves") < len(messages)


def test_sign_many_keeps_every_stream_busy_and_reads_only_a_little_ahead(
    device, launches, expected
):
    together, streams, read, ahead = threading.Barrier(STREAMS), set(), [], []

    def meet(stream, kernel, offsets):
        if kernel == "halves":
            ahead.append(len(read) - 2 * len(ahead))
            streams.add(stream)
            together.wait(60)

    def messages():
        for number in range(2 * STREAMS * 4):
            read.append(bytes([number]))
            yield read[-1]

    launches.append(meet)
    with cf.open("cuda:batch_size=2") as engine:
        signatures = engine.import_key(rsa_key(1024)).sign_many(messages(), V15)
    assert signatures == expected(read)
    assert len(streams) == STREAMS
    assert max(ahead) <= 2 * (STREAMS + 3)


def test_a_batch_is_verified_in_one_launch_with_a_verdict_for_each(launches, key, expected):
    kernels, [first, second] = [], expected([b"a", b"b"])
    launches.append(lambda stream, kernel, offsets: kernels.append(kernel))
    n = rsa_key(1024).public_key().public_numbers().n
    wrong = [second, b"", first[1:], b"\0" + first, n.to_bytes(256), bytes(256), b"\xff" * 256]
    pairs = [(first, b"a"), *((each, b"a") for each in wrong), (second, b"b")]
    assert key._key.provider_key.verify_batch(pairs, V15) == [True, *[False] * len(wrong), True]
    assert kernels == ["recover"]
