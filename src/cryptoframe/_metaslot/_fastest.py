"""The policy `fastest`. It times the callers' own operations, and makes none for the purpose."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from math import inf
from operator import length_hint
from time import perf_counter, thread_time
from typing import Any

from .._bulk import take
from .._routes import Route
from ._costs import Costs, CostTable
from ._members import Member, Members
from ._routing import MOVES_ON, Attempt, Errand, Router

_SAMPLE_EVERY_SECONDS = 0.02
_FEWEST_TRIAL_MESSAGES, _FEWEST_WINDOW_MESSAGES = 64, 4096

_SLOWER = "measured to be slower"
_ON_TRIAL = "passed over to time another member"


class _Lease:
    """The next `left` calls go straight to the winner."""

    __slots__ = ("left", "member", "run", "seconds")

    def __init__(self, member: Member, route: Route, left: int, seconds: float) -> None:
        self.member, self.run, self.left, self.seconds = member, route.run, left, seconds


class Fastest(Router):
    _uses_all = True
    _excuse = _SLOWER

    def __init__(
        self, members: Members, errand: Errand, table: CostTable, data: int = 0, shift: int = 0
    ) -> None:
        """The argument at `data` gives a call's size, whose last `shift` bits do not count."""
        super().__init__(members, errand)
        self._table, self._data, self._shift = table, data, shift
        self._leases: dict[int, _Lease] = {}

    def run(self, *arguments: Any) -> Any:
        size_class = (length_hint(arguments[self._data]) >> self._shift).bit_length()
        lease = self._leases.get(size_class)
        if lease is None or lease.left <= 0 or lease.member.outage:
            return self._timed(size_class, arguments)
        lease.left -= 1
        try:
            return lease.run(*arguments)
        except MOVES_ON as error:
            passed = self._passing({}, lease.member, error)
        lease.left = 0
        return self._walk(self._table[size_class].ranking(self._members), arguments, passed)

    def _ranking(self) -> Sequence[Member]:
        return self._table.of_largest().ranking(self._members)

    def _timed(self, size_class: int, arguments: tuple[Any, ...]) -> Any:
        costs, ended = self._table[size_class], self._leases.pop(size_class, None)
        if ended and ended.left <= 0:
            costs.add_untimed(ended.seconds)
        ranking = costs.ranking(self._members)
        present = [member for member in ranking if not self._why_out(member)]
        if present and all(costs.of(member) < inf for member in present):
            winner, seconds = present[0], costs.least(present[0])
            if route := self._routes.get((winner, self._reason(winner, {}, _SLOWER))):
                calls = int(_SAMPLE_EVERY_SECONDS / seconds)
                self._leases[size_class] = _Lease(winner, route, calls, calls * seconds)
        return self._try(self._trial(costs, ranking), ranking, arguments, partial(_time, costs))

    def _trial(self, costs: Costs, ranking: list[Member]) -> Member | None:
        out = [member for member in ranking if self._why_out(member)]
        present = [member for member in ranking if member not in out]
        return next(filter(self._is_due, out), None) or costs.claim_trial(present)

    def _try(
        self, trial: Member | None, ranking: list[Member], arguments: Any, timing: Attempt
    ) -> Any:
        if trial:
            ranking = [trial, *(member for member in ranking if member is not trial)]
        return self._walk(ranking, arguments, attempt=timing, excuse=_ON_TRIAL if trial else None)


class FastestStreams(Fastest):
    """A stream's size is not known when it begins, so it follows the largest single calls."""

    def run(self, *arguments: Any) -> Any:
        return self._walk(self._ranking(), arguments)


class FastestJobs(Fastest):
    """For `sign_many`: each window of a job is timed as a whole, with its member kept full."""

    _window = _FEWEST_WINDOW_MESSAGES

    def _resize(self, routes: Sequence[Route]) -> None:
        self.batch_size = max(route.batch_size for route in routes)
        self._window = max(_FEWEST_WINDOW_MESSAGES, *(4 * _filling(route) for route in routes))

    def sign_all(self, messages: Iterator[Any]) -> list[bytes]:
        signatures: list[bytes] = []
        while window := take(messages, self._window):
            signatures += self.run(window, self.mechanism)
        return signatures

    def run(self, *arguments: Any) -> Any:
        messages, signatures = arguments[0], []
        costs = self._table[len(messages).bit_length()]
        while messages:
            ranking = costs.ranking(self._members)
            trial = self._trial(costs, ranking)
            signed = self._try(trial, ranking, (messages,), partial(_time_job, costs, trial))
            signatures += signed
            messages = messages[len(signed) :]
        return signatures


def _time(costs: Costs, member: Member, route: Route, arguments: tuple[Any, ...]) -> Any:
    cpu_start, start = thread_time(), perf_counter()
    result = route.run(*arguments)
    costs.add(member, perf_counter() - start, thread_time() - cpu_start)
    return result


def _time_job(
    costs: Costs, trial: Member | None, member: Member, route: Route, arguments: tuple[Any, ...]
) -> list[bytes]:
    messages = arguments[0]
    if member is trial:  # no more than it takes to see the member's rate
        messages = messages[: max(_FEWEST_TRIAL_MESSAGES, 4 * _filling(route))]
    start = perf_counter()
    signatures = route.sign_all(iter(messages))
    costs.add(member, perf_counter() - start, 0, len(messages))
    return signatures


def _filling(route: Route) -> int:
    return route.batch_size * route.concurrency
