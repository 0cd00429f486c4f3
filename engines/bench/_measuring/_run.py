"""A run: which rows there are, in which order they are timed, and for how long."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import ceil

import cryptoframe as cf

from .._catalogue import Case
from .._results import MODEL, WALL, Result
from ._crew import Crew, Failed
from ._forecast import Forecast
from ._openssl import OpenSSL, combined
from ._referee import Referee
from ._tally import Tally
from ._worker import Failure
from ._workloads import WrongOutput

_FEWEST_REPEATS = 5
_FEWEST_REPEATS_OF_A_LONG_BATCH = 2
_WARM_UP_SHARE = 0.1
_SHORTEST_ROW_SECONDS = 0.05
_OVERHEAD = 1.25  # warm-up, starting threads and checking, on top of the time that is measured

Progress = Callable[[str, float], None]


@dataclass(frozen=True)
class Plan:
    cases: list[list[Case]]
    """Those of each algorithm."""
    threads: Sequence[int]
    processes: int
    clocks: Sequence[str]
    seconds: float
    """For each row."""
    budget: float | None
    """Seconds for the whole run, which shorten each row's if need be."""

    def threads_for(self, case: Case) -> Sequence[int]:
        """`sign_many` brings its own concurrency."""
        return [1] if case.batch else self.threads


class Run:
    """`rows` holds whatever has been measured so far, so that an interrupt loses nothing."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._finish_by = plan.budget and time.monotonic() + plan.budget
        self._measured: list[Tally | list[Result]] = []
        """A list is the repeats of one of openssl's rows."""
        self._forecast = Forecast()

    @property
    def rows(self) -> list[Result]:
        """The measured ones come first."""
        measured = [
            combined(row) if isinstance(row, list) else self._forecast.judge(row.case, row.result())
            for row in self._measured
            if isinstance(row, list) or row.ops or row.failure
        ]
        if MODEL not in self._plan.clocks:
            return measured
        return measured + self._forecast.rows or self._forecast.errors

    def execute(
        self, crews: list[Crew], referee: Referee, openssl: OpenSSL | None, progress: Progress
    ) -> None:
        plan = self._plan
        weights = [self._count_rows(crews, cases) for cases in plan.cases]
        total = max(1, sum(weights))
        for done, cases in enumerate(plan.cases):
            algorithm, before = cases[0].algorithm, sum(weights[:done])
            progress(algorithm, before / total)
            entries = self._prepare(crews, cases) if WALL in plan.clocks else []
            self._predict(crews, cases, entries)
            seconds = self._row_seconds(total - before)
            repeats = max(_FEWEST_REPEATS, ceil(seconds))
            # openssl takes whole seconds, so it may have fewer turns, spread among the repeats.
            turns = ceil(seconds) if openssl else 0
            openssls_turns = {ceil((turn + 0.5) * repeats / turns) for turn in range(turns)}
            openssls_rows: list[list[Result]] = []
            # Interleaved, so that a noisy moment costs the rows that are compared about the same.
            for repeat in range(1, repeats + 1):
                for crew, row in entries:
                    if not row.failure and not _has_had_its_time(row, seconds):
                        _measure(crew, row, seconds / repeats, referee)
                if openssl and repeat in openssls_turns:
                    self._run_openssl(openssl, cases, openssls_rows)
                progress(algorithm, (before + weights[done] * repeat / repeats) / total)

    def _row_seconds(self, rows_left: int) -> float:
        if not self._finish_by:
            return self._plan.seconds
        share = (self._finish_by - time.monotonic()) / max(1, rows_left) / _OVERHEAD
        return min(self._plan.seconds, max(_SHORTEST_ROW_SECONDS, share))

    def _count_rows(self, crews: list[Crew], cases: list[Case]) -> int:
        supported = []
        for crew in crews:
            with suppress(Failed):  # the rows themselves will say what is wrong
                supported += crew.ask_one("supported", cases)
        return sum(len(self._plan.threads_for(case)) for case in supported)

    def _prepare(self, crews: list[Crew], cases: list[Case]) -> list[tuple[Crew, Tally]]:
        entries = []
        for case in cases:
            for crew in crews:
                failure = None
                try:
                    if case is cases[0]:
                        crew.revive()
                    crew.ask("prepare", case)
                except Failed as failed:
                    failure = failed.failure
                for threads in self._plan.threads_for(case):
                    row = Tally(crew.name, case, threads, crew.size, failure=failure)
                    entries.append((crew, row))
                    self._measured.append(row)
        return entries

    def _predict(
        self, crews: list[Crew], cases: list[Case], entries: list[tuple[Crew, Tally]]
    ) -> None:
        already_refused = {(crew, row.case) for crew, row in entries if row.failure}
        for case in cases:
            for crew in crews:
                if not case.batch and (crew, case) not in already_refused:
                    self._forecast.add(crew, case, self._plan.threads)

    def _run_openssl(self, openssl: OpenSSL, cases: list[Case], rows: list[list[Result]]) -> None:
        start = time.monotonic()
        callers = [threads * self._plan.processes for threads in self._plan.threads]
        for at, repeat in enumerate(openssl.time(cases, callers)):
            if at < len(rows):
                rows[at].append(repeat)
            else:
                rows.append([repeat])
                self._measured.append(rows[at])
        if self._finish_by:  # it takes whole seconds, so it is outside the budget
            self._finish_by += time.monotonic() - start


def _has_had_its_time(row: Tally, seconds: float) -> bool:
    """One large batch can take a slow engine far longer than a whole row should."""
    enough = len(row.repeats) >= _FEWEST_REPEATS_OF_A_LONG_BATCH and row.seconds >= 2 * seconds
    return bool(row.case.batch) and enough


def _measure(crew: Crew, row: Tally, seconds: float, referee: Referee) -> None:
    warm = row.case.batch and row.repeats and row.seconds > 2 * seconds * len(row.repeats)
    try:
        crew.ask("line_up", row.case, row.threads, 0 if warm else seconds * _WARM_UP_SHARE)
        samples = crew.ask("go", seconds)
        evidence = {each for sample in samples for each in sample.evidence}
        servers = {engine for sample in samples for engine, _ in sample.served} or {row.engine}
        row.checked_by = referee.check(servers, row.case, evidence) if evidence else None
    except Failed as failed:
        row.failure = failed.failure
    except (WrongOutput, cf.Error) as error:
        row.failure = Failure("error", str(error))
    else:
        row.add(samples)
