"""A run: which rows there are, in which order they are timed, and for how long."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import ceil

import cryptoframe as cf

from .._catalogue import Case
from .._results import Result
from ._crew import Crew, Failed
from ._referee import Referee
from ._tally import Tally
from ._worker import Failure
from ._workloads import WrongOutput

_FEWEST_REPEATS = 5
_WARM_UP_SHARE = 0.1
_SHORTEST_ROW_SECONDS = 0.05
_OVERHEAD = 1.25  # warm-up, starting threads and checking, on top of the time that is measured


class Run:
    """`rows` holds whatever has been measured so far, so that an interrupt loses nothing."""

    def __init__(self, plan: list[list[Case]], threads: Sequence[int]) -> None:
        """`plan` has the cases of each algorithm."""
        self._plan, self._threads = plan, threads
        self._rows: list[Tally] = []

    @property
    def rows(self) -> list[Result]:
        return [row.result() for row in self._rows if row.ops or row.failure]

    def execute(
        self,
        crews: list[Crew],
        referee: Referee,
        seconds: float,
        finish_by: float | None,
        progress: Callable[[str, float], None],
    ) -> None:
        """Time each row for `seconds`, or for less if that is needed to be done by `finish_by`."""
        weights = [self._count_rows(crews, cases) for cases in self._plan]
        for done, cases in enumerate(self._plan):
            progress(cases[0].algorithm, sum(weights[:done]) / max(1, sum(weights)))
            entries = self._prepare(crews, cases)
            row_seconds = seconds
            if finish_by is not None:
                share = (finish_by - time.monotonic()) / max(1, sum(weights[done:])) / _OVERHEAD
                row_seconds = min(seconds, max(_SHORTEST_ROW_SECONDS, share))
            repeats = max(_FEWEST_REPEATS, ceil(row_seconds))
            # Interleaved, so that a noisy moment costs the rows that are compared about the same.
            for repeat in range(1, repeats + 1):
                for crew, row in entries:
                    if not row.failure:
                        _measure(crew, row, row_seconds / repeats, referee)
                finished = sum(weights[:done]) + weights[done] * repeat / repeats
                progress(cases[0].algorithm, finished / max(1, sum(weights)))

    def _count_rows(self, crews: list[Crew], cases: list[Case]) -> int:
        supported = 0
        for crew in crews:
            with suppress(Failed):  # the rows themselves will say what is wrong
                supported += crew.ask("count_supported", cases)[0]
        return supported * len(self._threads)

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
                for threads in self._threads:
                    row = Tally(crew.name, case, threads, crew.size, failure=failure)
                    entries.append((crew, row))
                    self._rows.append(row)
        return entries


def _measure(crew: Crew, row: Tally, seconds: float, referee: Referee) -> None:
    try:
        crew.ask("line_up", row.case, row.threads, seconds * _WARM_UP_SHARE)
        samples = crew.ask("go", seconds)
        evidence = {each for sample in samples for each in sample.evidence}
        row.checked_by = referee.check(row.engine, row.case, evidence) if evidence else None
    except Failed as failed:
        row.failure = failed.failure
    except (WrongOutput, cf.Error) as error:
        row.failure = Failure("error", str(error))
    else:
        row.add(samples)
