"""The driver: which rows there are, in what order they are timed, and for how long.

A `Benchmark` takes one algorithm at a time. Each engine's `WorkerPool` makes a key, and then the
rows take turns in short slices. Another engine checks the outputs five times along the way.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from math import ceil
from typing import NamedTuple

from .._common.results import MODEL, OK, WALL, Failure, Result
from ._cases import Case
from ._checker import OutputChecker
from ._measurement import REPEATS, SATURATED, Measurement, Served, by_engine
from ._models import Models
from ._pool import WorkerPool
from ._worker import Worker
from .pairing import FEWEST_PAIRS, in_turn

_SLICE_SECONDS = 0.02
# A slice is made long enough that waking the callers, and their last calls, weigh little in it.
_CALLS_IN_A_SLICE, _SECONDS_PER_CALLER = 20, 0.005
_THREADS_TO_TRY = [2**power for power in range(9)]
_SEARCH_STEPS = 6
_MIN_ROW_SECONDS = 0.05
_OVERHEAD = 1.15  # Changing turns and checking outputs come on top of the measured time.


@dataclass(frozen=True)
class Plan:
    cases: list[list[Case]]
    """The cases of each algorithm."""
    threads: Sequence[int] = (1,)
    """The callers in each process. With none, the driver finds how many fill each engine."""
    clocks: Sequence[str] = (WALL, MODEL)
    seconds: float = 1.0
    """The time for each row."""
    budget: float | None = None
    """The seconds for the whole run, which shorten each row's if need be."""
    rates: Sequence[float] = ()
    """The loads to offer in an open loop, in calls a second. With none, the loop is closed."""
    max_p99: float | None = None
    """With no `rates`, the latency in seconds for which the highest rate is to be found."""
    baseline: WorkerPool | None = None
    """An engine that is there for comparison, and is timed only at what another engine can do."""
    openssl: Callable[[list[Case]], None] | None = None
    """Times an algorithm's cases for one second each, between the rounds."""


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
        """The rows so far, so that an interrupt loses nothing. Measured rows come first."""
        measured = [
            self._models.annotate(case, pool.with_device_info(measurement.result()))
            for pool, case, measurement in self._jobs
            if measurement.slices or measurement.failure
        ]
        if MODEL not in self._plan.clocks:
            return measured
        return measured + self._models.rows(errors_of_all=not measured)

    def run(self, pools: list[WorkerPool], progress: Callable[[str, float], None]) -> None:
        """Time everything. `progress` is told the algorithm and the share that is done."""
        plan, counts = self._plan, list(map(len, self._plan.cases))
        with self._checker:
            for index, cases in enumerate(plan.cases):
                name, done = cases[0].algorithm, sum(counts[:index])
                progress(name, done / sum(counts))
                for pool in pools:
                    pool.restart_if_crashed()
                jobs = [job for case in cases for job in self._prepare(pools, case)]
                self._jobs += jobs
                shortest = max([_SLICE_SECONDS, *map(self._warm_up, jobs)])
                jobs = [job for job in jobs if not job.measurement.failure]
                seconds = self._row_seconds(len(jobs) * sum(counts[index:]) / len(cases))
                rounds = max(FEWEST_PAIRS, ceil(seconds), int(seconds / shortest))
                # An open loop runs in one piece, because a pause would let its queue drain.
                for share in self._take_turns(jobs, cases, seconds, 1 if plan.rates else rounds):
                    progress(name, (done + share * len(cases)) / sum(counts))
                for job in jobs if plan.max_p99 and not plan.rates else ():
                    self._search(job, seconds)

    def _prepare(self, pools: list[WorkerPool], case: Case) -> list[Job]:
        """Make the keys, ask the models, and return the rows of one case."""
        plan, jobs = self._plan, []
        rates: Sequence[float | None] = (plan.rates or [None]) if WALL in plan.clocks else []
        refusals = {pool: pool.prepare(case) if rates else None for pool in pools}
        if all(refusal for pool, refusal in refusals.items() if pool is not plan.baseline):
            pools = [pool for pool in pools if pool is not plan.baseline]
        for pool in pools:
            loads = [1] if case.batch else plan.threads  # A bulk call brings its own threads.
            if not (refusal := refusals[pool]) and not case.batch:
                for threads in loads:
                    self._models.predict(pool, case, threads)
                loads = loads or self._loads_around_the_knee(pool, case)
            for threads in loads or [1]:
                for rate in rates:
                    row = replace(case.row(pool.name, threads, pool.size), offered_rate=rate)
                    jobs.append(Job(pool, case, Measurement(row, refusal)))
        return jobs

    def _loads_around_the_knee(self, pool: WorkerPool, case: Case) -> list[int]:
        """Double the threads until that gains nothing twice. Return 1, the knee and twice that."""
        rates, knee = {}, 1
        for threads in _THREADS_TO_TRY:
            # A simulator's model knows its knee. Of two trials, the first may open sessions.
            trials = takewhile(bool, (self._trial(pool, case, threads).rate for _ in range(2)))
            if not (rate := self._models.predict(pool, case, threads) or max(trials, default=0)):
                break
            rates[threads] = rate
            knee = next(each for each in rates if rates[each] >= SATURATED * max(rates.values()))
            if threads == 4 * knee:
                break
        return [each for each in rates if each in (1, knee, 2 * knee)]

    def _trial(self, pool: WorkerPool, case: Case, threads: int) -> Result:
        """Time one slice that is not counted."""
        job = Job(pool, case, Measurement(case.row(pool.name, threads, pool.size)))
        self._measure(job, min(_SLICE_SECONDS, self._plan.seconds), check=False)
        return job.measurement.result()

    def _warm_up(self, job: Job) -> float:
        """Run a row's callers once, and return the shortest slice that suits them."""
        row = job.measurement.row
        if job.measurement.failure:
            return 0
        if not (trial := self._trial(job.pool, job.case, row.threads)).latency:
            job.measurement.failure = Failure(str(trial.reason), trial.status)
            return 0
        return max(_SECONDS_PER_CALLER * row.callers, _CALLS_IN_A_SLICE * trial.latency["p50"])

    def _row_seconds(self, rows_left: float) -> float:
        if not self._finish_by:
            return self._plan.seconds
        share = (self._finish_by - time.monotonic()) / max(1, rows_left) / _OVERHEAD
        return min(self._plan.seconds, max(_MIN_ROW_SECONDS, share))

    def _take_turns(
        self, jobs: list[Job], cases: list[Case], seconds: float, rounds: int
    ) -> Iterator[float]:
        """Give each row a slice in each round, so that noise falls on all. Yield the share done."""
        # Rows that differ only in their engine become neighbours.
        jobs = sorted(jobs, key=lambda job: (cases.index(job.case), job.measurement.row.threads))
        checked = {1, *(ceil(n * rounds / REPEATS) for n in range(1, REPEATS + 1))}
        # openssl takes whole seconds, so it has fewer turns, spread among the rounds.
        openssl_turns = {ceil((n + 0.5) * rounds / ceil(seconds)) for n in range(ceil(seconds))}
        for number in range(1, rounds + 1):
            for job in in_turn(jobs, number):
                if not job.measurement.failure and not _is_overlong_batch(job, seconds):
                    self._measure(job, seconds / rounds, check=number in checked)
            if self._plan.openssl and number in openssl_turns:
                start = time.monotonic()
                self._plan.openssl(cases)
                if self._finish_by:  # Its time is outside the budget.
                    self._finish_by += time.monotonic() - start
            yield number / rounds

    def _search(self, closed: Job, seconds: float) -> None:
        """Bisect the rates below a closed loop's for the highest that holds. Each try is a row."""
        row = closed.measurement.result()
        low, high = 0.0, row.rate
        for _ in range(_SEARCH_STEPS):
            if row.status != OK:
                return
            rate = float(f"{(low + high) / 2:.3g}")
            measurement = Measurement(replace(closed.measurement.row, offered_rate=rate))
            self._jobs.append(job := closed._replace(measurement=measurement))
            self._measure(job, seconds, check=True)
            row = measurement.result()
            low, high = (rate, high) if row.holds(self._plan.max_p99) else (low, rate)

    def _measure(self, job: Job, seconds: float, *, check: bool) -> None:
        """Time one slice, and perhaps check its last outputs."""
        pool, case, measurement = job
        threads, rate = measurement.row.threads, measurement.row.offered_rate
        with measurement.recording_failure():
            replies = pool.call(Worker.measure, case, threads, seconds, rate, check)
            served = sum((served for _, served, _ in replies), Served())
            served = served or Served({(pool.name, None): 1})
            if evidence := {each for _, _, some in replies for each in some}:
                checked_by = self._checker.check(by_engine(served), case, evidence)
                measurement.row = replace(measurement.row, checked_by=checked_by)
            measurement.served += served
            measurement.add([sample for sample, _, _ in replies])


def _is_overlong_batch(job: Job, seconds: float) -> bool:
    """One large batch can take a slow engine far longer than a whole row should."""
    slices = job.measurement.slices
    return bool(job.case.batch and slices[1:]) and sum(s.seconds for s in slices) >= 2 * seconds
