"""A worker process: it opens one engine, and times calls on it from any number of threads."""

from __future__ import annotations

import logging
import threading
from array import array
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from time import perf_counter, process_time
from typing import Any

import cryptoframe as cf

from .._catalogue import Case
from ._workloads import (
    Evidence,
    Subject,
    Workload,
    WrongOutput,
    make_subject,
    predict,
    simulators,
    supported,
)

_MOST_LATENCIES = 20_000

Server = tuple[str, str | None]
"""The engine that served a call, and why if it was not the first choice."""


@dataclass(frozen=True)
class Failure:
    status: str
    reason: str

    @staticmethod
    def of(error: Exception) -> Failure:
        status = "unsupported" if isinstance(error, cf.Unsupported) else "error"
        known = isinstance(error, cf.Error | WrongOutput)
        return Failure(status, str(error) if known else f"{type(error).__name__}: {error}")


@dataclass(frozen=True)
class Sample:
    """One process's share of one repeat. Its clock is the same in every process."""

    calls: int
    start: float
    end: float
    cpu_seconds: float
    latencies: list[float]
    evidence: set[Evidence]
    served: Counter[Server] = field(default_factory=Counter)


def serve(parent: Connection) -> None:
    """Answer the parent's calls of `Worker`'s methods until it hangs up."""
    # A metaslot logs its fallbacks, across the progress bar. The rows have them.
    logging.getLogger(cf.__name__).addHandler(logging.NullHandler())
    worker = Worker()
    with suppress(EOFError, OSError):
        while True:
            method, arguments = parent.recv()
            try:
                reply = getattr(worker, method)(*arguments)
            except Exception as error:
                reply = Failure.of(error)
            parent.send(reply)
    worker.close()


class Worker:
    def __init__(self) -> None:
        self._engine: Any = None
        self._subjects: dict[str, Subject] = {}
        self._workloads: dict[Case, Workload] = {}
        self._race: _Race | None = None
        self._served_before = Counter[Server]()

    def open(self, spec: str | None) -> str:
        self._engine = cf.open(spec, allow_weak=True)
        return str(self._engine.name)

    def supported(self, cases: list[Case]) -> list[Case]:
        return [case for case in cases if supported(self._engine, case)]

    def predict(self, case: Case, threads: int) -> cf.Prediction | None:
        return predict(self._engine, case, threads)

    def simulators(self, case: Case, threads: int) -> dict[str, cf.Prediction]:
        return simulators(self._engine, case, threads)

    def prepare(self, case: Case) -> None:
        if case.algorithm not in self._subjects:
            self._workloads.clear()  # the last algorithm's, and its key with them
            self._subjects.clear()
            self._subjects[case.algorithm] = make_subject(self._engine, case.spec)
        self._workloads[case] = Workload(self._engine, self._subjects[case.algorithm], case)

    def line_up(self, case: Case, threads: int, warm_up_seconds: float) -> None:
        self._call_off()
        self._served_before = self._served()
        self._race = _Race(self._workloads[case], threads, warm_up_seconds)

    def go(self, seconds: float) -> Sample:
        race, self._race = self._race, None
        assert race is not None
        sample = race.run(seconds)
        sample.served.update(self._served() - self._served_before)
        return sample

    def close(self) -> None:
        self._call_off()
        if self._engine:
            self._engine.close()

    def _served(self) -> Counter[Server]:
        served = Counter[Server]()
        for row in self._engine.stats():
            served[row["engine"], row["fallback_reason"]] += row["count"] - row["errors"]
        return served

    def _call_off(self) -> None:
        if self._race:
            with suppress(Exception):
                self.go(0)


class _Race:
    """Threads that have warmed up, and wait to be started together."""

    def __init__(self, workload: Workload, threads: int, warm_up_seconds: float) -> None:
        self._workload = workload
        self._warms_up = warm_up_seconds > 0
        self._warm_until = perf_counter() + warm_up_seconds
        self._deadline = 0.0
        self._ready, self._finished = threading.Semaphore(0), threading.Semaphore(0)
        self._started, self._over = threading.Event(), threading.Event()
        self._laps: list[tuple[array[float], set[Evidence]]] = []
        self._errors: list[Exception] = []
        self._threads = [threading.Thread(target=self._lap, daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()
        for _ in self._threads:
            self._ready.acquire()

    def run(self, seconds: float) -> Sample:
        cpu_start, start = process_time(), perf_counter()
        self._deadline = start + seconds
        self._started.set()
        for _ in self._threads:
            self._finished.acquire()
        cpu_seconds = process_time() - cpu_start
        self._over.set()
        for thread in self._threads:
            thread.join()
        if self._errors:
            raise self._errors[0]
        calls = sum(len(times) - 1 for times, _ in self._laps)
        stride = 1 + calls // _MOST_LATENCIES
        latencies = [
            times[at] - times[at - 1]
            for times, _ in self._laps
            for at in range(1, len(times), stride)
        ]
        end = max(times[-1] for times, _ in self._laps)
        evidence = {each for _, some in self._laps for each in some}
        return Sample(calls, start, end, cpu_seconds, latencies, evidence)

    def _lap(self) -> None:
        stages = [self._ready, self._finished]
        try:
            with self._workload.caller() as call:
                calls = len(_repeat(call, self._warm_until)[0]) - 1 if self._warms_up else 0
                stages.pop(0).release()
                self._started.wait()
                times, output = _repeat(call, self._deadline)
                calls += len(times) - 1
                self._laps.append((times, self._workload.evidence(calls, output)))
                stages.pop(0).release()
                self._over.wait()  # tidying up would take CPU from the threads still being timed
        except Exception as error:
            self._errors.append(error)
            for stage in stages:
                stage.release()


def _repeat(call: Callable[[], Any], deadline: float) -> tuple[array[float], Any]:
    """Call at least once. Gives the time before the first call and after each, and an output."""
    times = array("d", [perf_counter()])
    record = times.append
    while True:
        output = call()
        record(now := perf_counter())
        if now >= deadline:
            return times, output
