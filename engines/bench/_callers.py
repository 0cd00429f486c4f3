"""The timed loop: threads that call an engine, and note when each call began and ended.

In a closed loop each thread calls again as soon as it has its answer. In an open loop calls are due
at a steady rate, and one that finds no free thread waits, which counts towards its latency.
"""

from array import array
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from threading import Barrier
from time import perf_counter, process_time, sleep
from typing import NamedTuple

from ._measurement import Sample

_LATENCIES_A_SECOND = 20_000
_WAKE_SECONDS = 0.05  # The time that the threads take to wake is not an open loop's latency.
_OVERRUN = 2  # An open loop that is behind gives up after this many times its seconds.
# Each number of callers keeps a pool of exactly that many threads, so a slice finds them warm.
_pool_of = cache(ThreadPoolExecutor)


class Schedule(NamedTuple):
    """The calls of an open loop that fall to one process. Call n is due after n intervals."""

    calls: range
    interval: float


class Timings(NamedTuple):
    """One thread's calls."""

    starts: Sequence[float]
    ends: Sequence[float]
    last_output: object


def time_calls(
    calls: Sequence[Callable[[], object]], seconds: float, schedule: Schedule | None
) -> tuple[Sample, list[Timings]]:
    """Repeat each call in a thread of its own. The threads start together."""
    start = cpu_start = 0.0

    def start_clocks() -> None:
        nonlocal start, cpu_start
        cpu_start, start = process_time(), perf_counter() + (_WAKE_SECONDS if schedule else 0)

    def caller(call: Callable[[], object]) -> Timings:
        everyone_ready.wait()
        if schedule:
            return _open_loop(due, start + _OVERRUN * seconds, call)
        return closed_loop(start + seconds, call)

    if schedule:  # Unlike a generator, a map can be shared between threads.
        due = map(lambda n: start + n * schedule.interval, schedule.calls)  # noqa: C417
    everyone_ready = Barrier(len(calls), start_clocks)
    try:
        wait(threads := [_pool_of(len(calls)).submit(caller, call) for call in calls])
    finally:
        everyone_ready.abort()  # If a thread could not start, the others must not wait for it.
    cpu_seconds = process_time() - cpu_start
    timings = [each for thread in threads if (each := thread.result()).ends]
    count, end = sum(len(each.ends) for each in timings), max(each.ends[-1] for each in timings)
    stride = 1 + int(count / (end - start) / _LATENCIES_A_SECOND)
    latencies = [t.ends[n] - t.starts[n] for t in timings for n in range(0, len(t.ends), stride)]
    if schedule and count == len(schedule.calls):
        # Counting from the first answer keeps a long latency from looking like a low rate.
        start = min(each.ends[0] for each in timings) - schedule.interval
    return Sample(count, start, end, latencies, cpu_seconds), timings


def closed_loop(deadline: float, call: Callable[[], object]) -> Timings:
    """Call at least once, and until `perf_counter` passes the deadline."""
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
