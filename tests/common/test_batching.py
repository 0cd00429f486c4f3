"""Concurrent calls share batches, and neither an interrupt nor a stuck batch blocks anyone."""

import gc
import itertools
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import cryptoframe as cf
from cryptoframe._concurrency import Batcher, ThreadPool, batching
from support.programs import python
from support.tokens import wait_until

FOREVER = 3600


def doubled(items):
    return [item * 2 for item in items]


@pytest.fixture
def threads():
    with ThreadPoolExecutor(32) as pool:
        yield pool


class Blocked:
    """A batcher whose only worker is busy until `unblock`."""

    def __init__(self, threads, size=100):
        self.batcher, self.threads = Batcher(ThreadPool(1), size, 0), threads
        self.batches, self._unblocked = [], threading.Event()
        self.first = threads.submit(self.batcher.run, "first", [b"0"], self._work)
        wait_until(lambda: self.batches)
        self.unblock = self._unblocked.set

    def _work(self, items):
        self.batches.append(items)
        assert self._unblocked.wait(60)
        return doubled(items)

    def add(self, kind, *items, work=None):
        queued = self.batcher._arrived
        before = len(queued)
        call = self.threads.submit(self.batcher.run, kind, list(items), work or self._work)
        wait_until(lambda: len(queued) > before)
        return call


def test_a_lone_call_runs_after_the_gathering_time():
    start = time.monotonic()
    assert Batcher(ThreadPool(1), 100, 0.02).run("kind", [b"a"], doubled) == [b"aa"]
    assert time.monotonic() - start >= 0.02


def test_a_full_batch_does_not_wait(threads):
    batcher = Batcher(ThreadPool(1), 3, FOREVER)
    incomplete = threads.submit(batcher.run, "other kind", [b"a"], doubled)
    assert batcher.run("kind", [b"a"] * 3, doubled) == [b"aa"] * 3
    calls = [threads.submit(batcher.run, "kind", [bytes([n])], doubled) for n in range(9)]
    assert [call.result(60) for call in calls] == [[bytes([n, n])] for n in range(9)]
    assert batcher.run_alone(lambda: "alone") == "alone"
    batcher.close()
    assert isinstance(incomplete.exception(60), cf.Closed)


def test_a_large_call_is_spread_over_all_workers():
    together = threading.Barrier(3)

    def work(items):
        together.wait(60)
        return [(item, len(items)) for item in items]

    assert Batcher(ThreadPool(3), 2, FOREVER).run("kind", [*range(12)], work, 4) == [
        (n, 4) for n in range(12)
    ]


def test_batches_fill_while_they_wait_and_run_in_order(threads):
    blocked = Blocked(threads, size=4)
    calls = [
        blocked.add("x", b"a"),
        blocked.add("y", b"b"),
        blocked.add("x", b"c", b"d"),
        blocked.add("x", b"e", b"f"),
    ]
    blocked.unblock()
    assert [b"".join(call.result()) for call in calls] == [b"aa", b"bb", b"ccdd", b"eeff"]
    assert blocked.batches == [[b"0"], [b"a", b"c", b"d"], [b"b"], [b"e", b"f"]]


@pytest.mark.parametrize("error", [cf.AuthenticationFailed, cf.EngineUnavailable, cf.KeyNotFound])
def test_an_error_of_the_engine_reaches_all_the_batchs_callers_without_a_retry(threads, error):
    def fail(items):
        attempts.append(items)
        raise error("it is not about the items")

    blocked, attempts = Blocked(threads), []
    failing = blocked.add("x", b"a", work=fail), blocked.add("x", b"b", work=fail)
    other = blocked.add("y", b"c")
    blocked.unblock()
    assert [type(call.exception()) for call in failing] == [error] * 2
    assert attempts == [[b"a", b"b"]]
    assert other.result() == [b"cc"]


def test_a_bad_call_fails_alone(threads):
    def work(items):
        if b"bad" in items:
            raise cf.InvalidInput("too large")
        return doubled(items)

    blocked = Blocked(threads)
    calls = [blocked.add("x", item, work=work) for item in (b"a", b"b", b"bad", b"c", b"d")]
    blocked.unblock()
    assert isinstance(calls.pop(2).exception(), cf.InvalidInput)
    assert [call.result() for call in calls] == [[b"aa"], [b"bb"], [b"cc"], [b"dd"]]


def test_a_single_item_uses_its_own_thread_until_others_are_in_flight(threads):
    lone = Batcher(ThreadPool(1), 9).run_one("x", 0, lambda _: [threading.get_ident()])
    assert lone == threading.get_ident()
    blocked = Blocked(threads)
    calls = [threads.submit(blocked.batcher.run_one, "x", b"a", blocked._work) for _ in range(3)]
    wait_until(lambda: len(blocked.batcher._arrived) == 3)
    blocked.unblock()
    assert [call.result() for call in calls] == [b"aa"] * 3
    assert blocked.batches == [[b"0"], [b"a"] * 3]


def test_closing_lets_running_batches_end_and_starts_no_more(threads):
    blocked = Blocked(threads)
    waiting = blocked.add("x", b"a"), blocked.add("x", b"b")
    closing = threads.submit(blocked.batcher.close)
    with pytest.raises(TimeoutError):
        closing.result(0.05)
    blocked.unblock()
    assert (blocked.first.result(), closing.result()) == ([b"00"], None)
    assert [type(call.exception()) for call in waiting] == [cf.Closed] * 2
    assert blocked.batches == [[b"0"]]
    with pytest.raises(cf.Closed):
        blocked.batcher.run("x", [b"a"], doubled)


def test_closing_gives_up_on_a_stuck_batch_and_frees_its_callers(threads, monkeypatch):
    monkeypatch.setattr(batching, "STUCK_AFTER_SECONDS", 0.01)
    blocked = Blocked(threads)
    with pytest.raises(cf.EngineUnavailable, match="has not returned"):
        blocked.batcher.close()
    assert isinstance(blocked.first.exception(60), cf.Closed)
    blocked.unblock()


def test_a_stuck_batch_does_not_keep_the_process_alive():
    program = """
        import os, signal, time
        from cryptoframe._concurrency import Batcher, ThreadPool

        def stuck():
            os.kill(os.getpid(), signal.SIGUSR1)
            time.sleep(3600)

        signal.signal(signal.SIGUSR1, signal.default_int_handler)
        try:
            Batcher(ThreadPool(2), 1, 0).run_alone(stuck)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert python(program, timeout=60).stdout == "interrupted\n"


def test_an_interrupt_at_any_instruction_leaves_it_working():
    package = str(Path(batching.__file__).parent)

    def interrupt_at(step):
        steps = itertools.count()

        def trace(frame, event, _):
            frame.f_trace_opcodes = True
            if frame.f_code.co_filename.startswith(package) and next(steps) == step:
                raise KeyboardInterrupt
            return trace

        return trace

    for step in itertools.count():
        batcher, tracing = Batcher(ThreadPool(2), 2, 0), sys.gettrace()
        try:
            sys.settrace(interrupt_at(step))
            batcher.run("kind", [b"a", b"b", b"c"], doubled)
            break
        except KeyboardInterrupt:
            assert batcher.run("kind", [b"d"], doubled) == [b"dd"]
        finally:
            sys.settrace(tracing)
            batcher.close()
    assert step > 20


@pytest.mark.parametrize("closed", [True, False])
def test_the_workers_end_with_the_batcher(closed):
    batcher = Batcher(ThreadPool(1), 1, 0)
    worker = batcher.run_alone(threading.get_native_id)
    assert str(worker) in os.listdir("/proc/self/task")  # noqa: PTH208
    if closed:
        batcher.close()
    else:
        del batcher
        gc.collect()
    wait_until(lambda: str(worker) not in os.listdir("/proc/self/task"))  # noqa: PTH208


def test_every_caller_gets_its_own_results_under_load(threads, scale):
    batcher, vacancies = Batcher(ThreadPool(3), 7, 0.0001), threading.Semaphore(3)

    def work(items):
        assert len(items) <= 7
        assert len({item[0] for item in items}) == 1
        assert vacancies.acquire(blocking=False)
        time.sleep(0)
        vacancies.release()
        return doubled(items)

    def call(number):
        items = [bytes([number % 3, place]) + number.to_bytes(4) for place in range(1 + number % 9)]
        return batcher.run(number % 3, items, work) == doubled(items)

    assert all(threads.map(call, range(scale(1500, 200_000))))
