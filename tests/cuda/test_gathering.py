"""Calls that overlap share a batch, and batches overlap on lanes."""

import asyncio
import hashlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import cryptoframe as cf
from cryptoframe_engines._common.locks import wait_until
from cryptoframe_engines.cuda._gather import Gatherer
from cryptoframe_engines.cuda._pipeline import LANES
from support import gpu

V15 = cf.PKCS1v15()
FOREVER = 3600


def doubled(lane, items):
    return [item * 2 for item in items]


@pytest.fixture
def threads():
    with ThreadPoolExecutor(32) as pool:
        yield pool


class Jam:
    """A gatherer whose only lane is taken until `clear`."""

    def __init__(self, threads, batch_size=100):
        self.gatherer, self.threads = Gatherer(["lane"], batch_size, 0), threads
        self.batches, self._cleared = [], threading.Event()
        self.first = threads.submit(self.gatherer.submit, "first", [b"0"], self._run)
        wait_until(lambda: self.batches)
        self.clear = self._cleared.set

    def _run(self, lane, items):
        self.batches.append(list(items))
        assert self._cleared.wait(60)
        return doubled(lane, items)

    def add(self, kind, *items, run=None):
        call = self.threads.submit(self.gatherer.submit, kind, list(items), run or self._run)
        wait_until(lambda: any(items[0] in batch.items for batch in list(self.gatherer._ready)))
        return call


def test_a_lone_call_waits_for_company_and_then_goes():
    start = time.monotonic()
    assert Gatherer(["lane"], 100, 0.02).submit("kind", [b"a"], doubled) == [b"aa"]
    assert time.monotonic() - start >= 0.02


def test_a_full_batch_does_not_wait(threads):
    gatherer = Gatherer(["lane"], 3, FOREVER)
    assert gatherer.submit("kind", [b"a"] * 3, doubled) == [b"aa"] * 3
    calls = [threads.submit(gatherer.submit, "kind", [bytes([n])], doubled) for n in range(9)]
    assert [call.result(60) for call in calls] == [[bytes([n, n])] for n in range(9)]


def test_batches_fill_while_they_wait_and_take_lanes_in_order(threads):
    jam = Jam(threads, batch_size=4)
    calls = [
        jam.add("x", b"a"),
        jam.add("y", b"b"),
        jam.add("x", b"c", b"d"),
        jam.add("x", b"e", b"f"),
    ]
    jam.clear()
    assert [b"".join(call.result()) for call in calls] == [b"aa", b"bb", b"ccdd", b"eeff"]
    assert jam.batches == [[b"0"], [b"a", b"c", b"d"], [b"b"], [b"e", b"f"]]


@pytest.mark.parametrize(
    ("raised", "for_others"),
    [(cf.KeyNotFound, cf.KeyNotFound), (KeyboardInterrupt, cf.EngineUnavailable)],
)
def test_a_batchs_failure_reaches_all_its_callers_and_no_others(threads, raised, for_others):
    def fail(lane, items):
        raise raised

    jam = Jam(threads)
    leader, follower, other = jam.add("x", b"a", run=fail), jam.add("x", b"b"), jam.add("y", b"c")
    jam.clear()
    assert (type(leader.exception()), type(follower.exception())) == (raised, for_others)
    assert other.result() == [b"cc"]


def test_closing_turns_waiting_calls_away_and_lets_running_ones_end(threads):
    jam = Jam(threads)
    waiting = jam.add("x", b"a"), jam.add("x", b"b")
    closing = threads.submit(jam.gatherer.close)
    assert [type(call.exception()) for call in waiting] == [cf.Closed] * 2
    assert not closing.done()
    jam.clear()
    assert (jam.first.result(), closing.result()) == ([b"00"], None)


def test_closing_does_not_wait_for_ever(threads, monkeypatch):
    monkeypatch.setattr("cryptoframe_engines.cuda._gather.LOCK_TIMEOUT_SECONDS", 0.01)
    jam = Jam(threads)
    with pytest.raises(cf.EngineUnavailable, match="still running"):
        jam.gatherer.close()
    jam.clear()
    assert jam.first.result() == [b"00"]


def test_every_caller_gets_its_own_results_under_load(threads, scale):
    gatherer = Gatherer([threading.Lock() for _ in range(3)], 7, 0.0001)

    def run(lane, items):
        assert len(items) <= 7
        assert len({item[0] for item in items}) == 1
        assert lane.acquire(blocking=False)
        time.sleep(0)
        lane.release()
        return doubled(lane, items)

    def call(number):
        items = [bytes([number % 3, place]) + number.to_bytes(4) for place in range(1 + number % 7)]
        return gatherer.submit(number % 3, items, run) == doubled(None, items)

    assert all(threads.map(call, range(scale(1500, 200_000))))


def test_concurrent_calls_share_launches_but_not_across_keys_or_mechanisms(
    device, launches, threads, software
):
    kernels = []
    launches.append(lambda lane, kernel, offsets: kernels.append(kernel))
    with cf.open("cuda:batch_size=4;gather_ms=1000") as engine:
        keys = [engine.import_key(gpu.key(1024, e=e)) for e in (3, 65537)]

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
    launches.append(lambda lane, kernel, offsets: kernels.append(kernel))

    async def sign_all():
        return await asyncio.gather(*(key.sign_async(message, V15) for message in messages))

    assert asyncio.run(sign_all()) == expected(messages)
    assert kernels.count("halves") < len(messages)


def test_sign_many_keeps_every_lane_busy_and_reads_only_a_little_ahead(device, launches, expected):
    together, lanes, read, ahead = threading.Barrier(LANES), set(), [], []

    def meet(lane, kernel, offsets):
        if kernel == "halves":
            ahead.append(len(read) - 2 * len(ahead))
            lanes.add(lane)
            together.wait(60)

    def messages():
        for number in range(2 * LANES * 4):
            read.append(bytes([number]))
            yield read[-1]

    launches.append(meet)
    with cf.open("cuda:batch_size=2") as engine:
        signatures = engine.import_key(gpu.key(1024)).sign_many(messages(), V15)
    assert signatures == expected(read)
    assert len(lanes) == LANES
    assert max(ahead) <= 2 * (LANES + 3)
