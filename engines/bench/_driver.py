"""The driver: which rows there are, in what order they are timed, and for how long.

A `Benchmark` takes one algorithm at a time. Each engine's `WorkerPool` makes a key, and then times
every row in short repeats, which take turns. Another engine checks the outputs of each repeat.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple

import cryptoframe as cf

from .._common.results import MODEL, OK, WALL, Failure, Result
from ._cases import Case
from ._checker import OutputChecker
from ._measurement import Measurement, Served, by_engine
from ._models import Models
from ._pool import WorkerPool
from ._worker import Worker

_MIN_REPEATS, _MIN_REPEATS_OF_A_LONG_BATCH = 5, 2
_SEARCH_STEPS = 6
_WARM_UP_SHARE = 0.1
_MIN_ROW_SECONDS = 0.05
_OVERHEAD = 1.25  # warming up, starting threads and checking come on top of the measured time


@dataclass(frozen=True)
class Plan:
    cases: list[list[Case]]
    """The cases of each algorithm."""
    threads: Sequence[int] = (1,)
    clocks: Sequence[str] = (WALL, MODEL)
    seconds: float = 1.0
    """The time for each row."""
    budget: float | None = None
    """The seconds for the whole run, which shorten each row's if need be."""
    rates: Sequence[float] = ()
    """The loads to offer in an open loop, in calls a second. With none, the loop is closed."""
    max_p99: float | None = None
    """With no `rates`, the latency in seconds for which the highest rate is to be found."""
    baseline: Callable[[list[Case]], None] | None = None
    """Times an algorithm's cases for one second on something else, between the repeats."""

    def threads_for(self, case: Case) -> Sequence[int]:
        return [1] if case.batch else self.threads  # a bulk call brings its own threads


class Job(NamedTuple):
    """A row that is being timed."""

    pool: WorkerPool
    case: Case
    measurement: Measurement


class Benchmark:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._finish_by = plan.budget and time.monotonic() + plan.budget
        self._jobs: list[Job] = []
        self._models, self._checker = Models(), OutputChecker()

    @property
    def rows(self) -> list[Result]:
        """What there is so far, so that an interrupt loses nothing. Measured rows come first."""
        measured = [
            self._models.annotate(job.case, job.measurement.result())
            for job in self._jobs
            if job.measurement.ops or job.measurement.failure
        ]
        if MODEL not in self._plan.clocks:
            return measured
        return measured + self._models.rows or self._models.errors

    def run(self, pools: list[WorkerPool], progress: Callable[[str, float], None]) -> None:
        """Time everything. `progress` is told the algorithm and the share that is done."""
        counts = [sum(len(self._plan.threads_for(c)) for c in cases) for cases in self._plan.cases]
        with self._checker:
            for index, cases in enumerate(self._plan.cases):
                for share in self._run_algorithm(pools, cases, len(pools) * sum(counts[index:])):
                    done = sum(counts[:index]) + share * counts[index]
                    progress(cases[0].algorithm, done / sum(counts))

    def _run_algorithm(
        self, pools: list[WorkerPool], cases: list[Case], rows_left: int
    ) -> Iterator[float]:
        """Time the rows in turns, so that noise falls on all alike. Yield the share done."""
        yield 0
        jobs, seconds = self._prepare(pools, cases), self._row_seconds(rows_left)
        # An open loop runs in one piece, because a pause would let its queue drain.
        repeats = 1 if self._plan.rates else max(_MIN_REPEATS, ceil(seconds))
        # The baseline takes whole seconds, so it may have fewer turns, spread among the repeats.
        baseline_turns = {ceil((n + 0.5) * repeats / ceil(seconds)) for n in range(ceil(seconds))}
        for repeat in range(1, repeats + 1):
            for job in jobs:
                if not job.measurement.failure and not _is_overlong_batch(job, seconds):
                    self._measure(job, seconds / repeats)
            if self._plan.baseline and repeat in baseline_turns:
                start = time.monotonic()
                self._plan.baseline(cases)
                if self._finish_by:  # its time is outside the budget
                    self._finish_by += time.monotonic() - start
            yield repeat / repeats
        if self._plan.max_p99 and not self._plan.rates:
            for job in jobs:
                self._search(job, self._plan.max_p99, seconds)

    def _search(self, closed: Job, max_p99: float, seconds: float) -> None:
        """Bisect the rates below a closed loop's for the highest that holds. Each try is a row."""
        row = closed.measurement.result()
        low, high = 0.0, row.rate
        for _ in range(_SEARCH_STEPS):
            if row.status != OK:
                return
            rate = float(f"{(low + high) / 2:.3g}")
            measurement = Measurement(replace(closed.measurement.row, offered_rate=rate))
            self._jobs.append(job := closed._replace(measurement=measurement))
            self._measure(job, seconds)
            row = measurement.result()
            low, high = (rate, high) if row.holds(max_p99) else (low, rate)

    def _row_seconds(self, rows_left: int) -> float:
        if not self._finish_by:
            return self._plan.seconds
        share = (self._finish_by - time.monotonic()) / max(1, rows_left) / _OVERHEAD
        return min(self._plan.seconds, max(_MIN_ROW_SECONDS, share))

    def _prepare(self, pools: list[WorkerPool], cases: list[Case]) -> list[Job]:
        """Make the keys, ask the models, and return the rows that are to be timed."""
        plan, first = self._plan, len(self._jobs)
        rates: Sequence[float | None] = (plan.rates or [None]) if WALL in plan.clocks else []
        for case in cases:
            for pool in pools:
                refusal = None
                try:
                    if case is cases[0]:
                        pool.restart_if_crashed()
                    if WALL in plan.clocks:
                        pool.call(Worker.prepare, case)
                except Failure as failure:
                    refusal = failure
                for threads in plan.threads_for(case):
                    if not refusal and not case.batch:
                        self._models.predict(pool, case, threads)
                    for rate in rates:
                        row = replace(case.row(pool.name, threads, pool.size), offered_rate=rate)
                        self._jobs.append(Job(pool, case, Measurement(row, refusal)))
        return self._jobs[first:]

    def _measure(self, job: Job, seconds: float) -> None:
        """Time one repeat, and check its outputs."""
        pool, case, measurement = job
        # A batch that outlasts its repeats needs to warm up only once.
        warm = case.batch and measurement.seconds > 2 * seconds * len(measurement.rates)
        warm_up_seconds = 0 if warm else min(seconds, 1) * _WARM_UP_SHARE
        try:
            pool.call(Worker.warm_up, case, measurement.row.threads, warm_up_seconds)
            replies = pool.call(Worker.measure, seconds, measurement.row.offered_rate)
            served = sum((served for _, served, _ in replies), Served())
            served = served or Served({(pool.name, None): 1})
            if evidence := {each for _, _, some in replies for each in some}:
                checked_by = self._checker.check(by_engine(served), case, evidence)
                measurement.row = replace(measurement.row, checked_by=checked_by)
        except (Failure, cf.Error) as error:
            measurement.row = replace(measurement.row, checked_by=None)
            measurement.failure = error if isinstance(error, Failure) else Failure(str(error))
        else:
            measurement.served += served
            measurement.add([sample for sample, _, _ in replies])


def _is_overlong_batch(job: Job, seconds: float) -> bool:
    """One large batch can take a slow engine far longer than a whole row should."""
    repeated = len(job.measurement.rates) >= _MIN_REPEATS_OF_A_LONG_BATCH
    return bool(job.case.batch) and repeated and job.measurement.seconds >= 2 * seconds
