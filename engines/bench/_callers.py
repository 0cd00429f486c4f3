"""The timed loop: threads that call an engine and note when each call ended."""

from array import array
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier, BrokenBarrierError
from time import perf_counter, process_time

from ._measurement import Sample
from ._workloads import Evidence, Workload

_MAX_LATENCIES = 20_000


class Callers:
    """The threads of one repeat. They warm up at once, and `run` starts them together."""

    def __init__(self, workload: Workload, threads: int, warm_up_seconds: float) -> None:
        self._workload = workload
        self._times: list[array[float]] = []
        self._evidence: set[Evidence] = set()
        self._deadline = 0.0
        self._barrier = Barrier(threads + 1)
        warm_until = warm_up_seconds and perf_counter() + warm_up_seconds
        executor = ThreadPoolExecutor(threads)
        self._threads = [executor.submit(self._caller, warm_until) for _ in range(threads)]
        executor.shutdown(wait=False)
        self._meet()

    def run(self, seconds: float) -> tuple[Sample, set[Evidence]]:
        cpu_start, start = process_time(), perf_counter()
        self._deadline = start + seconds
        self._meet()
        self._meet()
        cpu_seconds = process_time() - cpu_start
        self._meet()
        self._join()
        calls = sum(len(times) - 1 for times in self._times)
        stride = 1 + calls // _MAX_LATENCIES
        latencies = [t[at] - t[at - 1] for t in self._times for at in range(1, len(t), stride)]
        end = max(times[-1] for times in self._times)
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
                warm_calls = len(_closed_loop(call, warm_until)[0]) - 1 if warm_until else 0
                self._barrier.wait()  # until all are warm
                self._barrier.wait()  # until the clock starts
                times, output = _closed_loop(call, self._deadline)
                self._times.append(times)
                self._barrier.wait()  # until all have finished
                self._barrier.wait()  # until the CPU time has been read
                self._evidence |= self._workload.evidence(warm_calls + len(times) - 1, output)
        except BaseException:
            self.cancel()
            raise


def _closed_loop(call: Callable[[], object], deadline: float) -> "tuple[array[float], object]":
    """Call at least once. Return the times before the first call and after each, and an output."""
    times = array("d", [perf_counter()])
    record = times.append
    while True:
        output = call()
        record(now := perf_counter())
        if now >= deadline:
            return times, output
