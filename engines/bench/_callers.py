"""The timed loop: threads that call an engine, and note when each call began and ended.

In a closed loop each thread calls again as soon as it has its answer. In an open loop calls are due
at a steady rate, and one that finds no free thread waits, which counts towards its latency.
"""

from array import array
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from threading import Barrier, BrokenBarrierError
from time import perf_counter, process_time, sleep
from typing import NamedTuple

from ._measurement import Sample
from ._workloads import Evidence, Workload

_MAX_LATENCIES = 20_000
_WAKE_SECONDS = 0.05  # the time that the threads take to wake is not an open loop's latency
_OVERRUN = 2  # an open loop that is behind gives up after this many times its seconds


class Schedule(NamedTuple):
    """The calls of an open loop that fall to one process. Call n is due after n intervals."""

    calls: range
    interval: float


class Timings(NamedTuple):
    """One thread's calls."""

    starts: Sequence[float]
    ends: Sequence[float]
    last_output: object


class Callers:
    """The threads of one repeat. They warm up at once, and `run` starts them together."""

    _loop: Callable[[Callable[[], object]], Timings]

    def __init__(self, workload: Workload, threads: int, warm_up_seconds: float) -> None:
        self._workload = workload
        self._timings: list[Timings] = []
        self._evidence: set[Evidence] = set()
        self._barrier = Barrier(threads + 1)
        warm_until = warm_up_seconds and perf_counter() + warm_up_seconds
        executor = ThreadPoolExecutor(threads)
        self._threads = [executor.submit(self._caller, warm_until) for _ in range(threads)]
        executor.shutdown(wait=False)
        self._meet()

    def run(self, seconds: float, schedule: Schedule | None) -> tuple[Sample, set[Evidence]]:
        cpu_start, start = process_time(), perf_counter()
        self._loop = partial(closed_loop, start + seconds)
        if schedule:
            start += _WAKE_SECONDS
            # Unlike a generator, a map can be shared between threads.
            due = map(lambda n: start + n * schedule.interval, schedule.calls)  # noqa: C417
            self._loop = partial(_open_loop, due, start + _OVERRUN * seconds)
        self._meet()
        self._meet()
        cpu_seconds = process_time() - cpu_start
        self._meet()
        self._join()
        calls = sum(len(each.ends) for each in self._timings)
        stride = 1 + calls // _MAX_LATENCIES
        latencies = [
            t.ends[n] - t.starts[n] for t in self._timings for n in range(0, len(t.ends), stride)
        ]
        if schedule and calls == len(schedule.calls):
            # Counting from the first answer keeps a long latency from looking like a low rate.
            start = min(each.ends[0] for each in self._timings) - schedule.interval
        end = max(each.ends[-1] for each in self._timings)
        ops = calls * (self._workload.case.batch or 1)
        return Sample(ops, start, end, latencies, cpu_seconds), self._evidence

    def cancel(self) -> None:
        self._barrier.abort()

    def _meet(self) -> None:
        """Wait for every caller at its next step, or raise the error of one that failed."""
        try:
            self._barrier.wait()
        except BrokenBarrierError:
            self._join()

    def _join(self) -> None:
        for error in [thread.exception() for thread in self._threads]:
            if error:
                raise error

    def _caller(self, warm_until: float) -> None:
        try:
            with suppress(BrokenBarrierError), self._workload.caller() as call:
                warm_calls = len(closed_loop(warm_until, call).ends) if warm_until else 0
                self._barrier.wait()  # until all are warm
                self._barrier.wait()  # until the clock starts
                _, ends, output = timings = self._loop(call)
                self._barrier.wait()  # until all have finished
                self._barrier.wait()  # until the CPU time has been read
                if ends:
                    self._timings.append(timings)
                    self._evidence |= self._workload.evidence(warm_calls + len(ends), output)
        except BaseException:
            self.cancel()
            raise


def closed_loop(deadline: float, call: Callable[[], object]) -> Timings:
    times = array("d", [perf_counter()])
    record = times.append
    while True:
        output = call()
        record(now := perf_counter())
        if now >= deadline:
            return Timings(times, memoryview(times)[1:], output)


def _open_loop(due: Iterator[float], deadline: float, call: Callable[[], object]) -> Timings:
    starts, ends, output = array("d"), array("d"), None
    for start in due:
        if (early := start - perf_counter()) > 0:
            sleep(early)
        output = call()
        ends.append(perf_counter())
        starts.append(start)
        if ends[-1] > deadline:
            break
    return Timings(starts, ends, output)
