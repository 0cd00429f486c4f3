"""The policy `fastest`. It times the callers' own operations, and makes none for the purpose."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf
from operator import length_hint
from time import perf_counter, thread_time
from typing import Any

from ..._core.backends.interface import AnyBackend
from ..._core.backends.routes import AnyRoute, BulkRoute
from ..._core.operations import CREATION
from ..members import Member, Members
from ..router import FAILOVER_ERRORS, Arguments, Attempt, Router, RoutingRequest
from .costs import Costs

_SAMPLE_EVERY_SECONDS = 0.02
_MIN_SAMPLE_ITEMS, _MIN_WINDOW_ITEMS = 64, 4096
# Hashing is a small part of a public-key operation until a message has some thousands of bytes.
_SYMMETRIC_SIZE_UNIT, _PUBLIC_KEY_SIZE_UNIT = 64, 8192

_SLOWER = "measured to be slower"
_SAMPLING = "passed over to time another member"


@dataclass(slots=True)
class _Winner:
    """The member that gets the next `calls_left` calls, which are not timed."""

    member: Member
    run: Callable[..., Any]
    calls_left: int
    expected_seconds: float


class FastestRouter(Router):
    uses_every_member = True
    skip_reason = _SLOWER

    @classmethod
    def class_for(cls, request: RoutingRequest) -> type[Router]:
        if request.name in (*CREATION, "random", "wrap", "unwrap"):
            return Router
        if request.operation and request.operation.each:
            return _BulkRouter
        return _StreamRouter if request.operation and request.operation.streamed else cls

    def __init__(self, metaslot: AnyBackend, members: Members, request: RoutingRequest) -> None:
        super().__init__(metaslot, members, request)
        name = isinstance(self, _BulkRouter), request.name, request.algorithm
        self._table: dict[int, Costs] = members.measurements.setdefault(name, defaultdict(Costs))
        """The costs for each size class: the bit length of a message's size, or of their number."""
        self._size_unit = _SYMMETRIC_SIZE_UNIT if request.is_symmetric else _PUBLIC_KEY_SIZE_UNIT
        self._winners: dict[int, _Winner] = {}

    def run(self, data: Any, mechanism: Any) -> Any:
        size = length_hint(data[1] if type(data) is tuple else data)  # `verify` takes a pair.
        size_class = (size // self._size_unit).bit_length()
        winner = self._winners.get(size_class)
        if winner is None or winner.calls_left <= 0 or winner.member.outage:
            return self._run_timed(size_class, (data, mechanism))
        winner.calls_left -= 1
        try:
            return winner.run(data, mechanism)
        except FAILOVER_ERRORS as error:
            skipped = self._after_failure({}, winner.member, error)
        winner.calls_left = 0
        ranking = self._table[size_class].ranking(self._candidates)
        return self._try_in_turn(ranking, (data, mechanism), skipped)

    def _ranking(self) -> Sequence[Member]:
        return self._table[max(self._table.copy(), default=0)].ranking(self._candidates)

    def _run_timed(self, size_class: int, arguments: Arguments) -> Any:
        costs, previous = self._table[size_class], self._winners.pop(size_class, None)
        if previous and previous.calls_left <= 0:
            costs.add_untimed(previous.expected_seconds)
        ranking = costs.ranking(self._candidates)
        present = [member for member in ranking if not self._why_unusable(member)]
        if present and all(costs.of(member) < inf for member in present):
            member, seconds = present[0], costs.least(present[0])
            if route := self._routes.get((member, self._reason(member, {}, _SLOWER))):
                calls = int(_SAMPLE_EVERY_SECONDS / seconds)
                self._winners[size_class] = _Winner(member, route.run, calls, calls * seconds)
        sampled = self._member_to_sample(costs, ranking)
        return self._try_first(sampled, ranking, arguments, partial(_time_call, costs))

    def _member_to_sample(self, costs: Costs, ranking: list[Member]) -> Member | None:
        out = [member for member in ranking if self._why_unusable(member)]
        present = [member for member in ranking if member not in out]
        return next(filter(self._is_due, out), None) or costs.claim_sample(present)

    def _try_first(
        self, sampled: Member | None, ranking: list[Member], arguments: Any, timed: Attempt
    ) -> Any:
        if sampled:
            ranking = [sampled, *(member for member in ranking if member is not sampled)]
        reason = _SAMPLING if sampled else None
        return self._try_in_turn(ranking, arguments, attempt=timed, skip_reason=reason)


class _StreamRouter(FastestRouter):
    """A stream's size is not known when it begins, so it follows the largest single calls."""

    def run(self, data: Any, mechanism: Any) -> Any:
        return self._try_in_turn(self._ranking(), (data, mechanism))


class _BulkRouter(FastestRouter):
    """Each window of a bulk call is timed as a whole, with its member kept full."""

    def _size_batches(self, ours: BulkRoute, routes: Sequence[BulkRoute]) -> None:
        ours.batch_size = max(route.batch_size for route in routes)
        ours.window = max(_MIN_WINDOW_ITEMS, *(4 * _capacity(route) for route in routes))

    def run(self, data: Any, mechanism: Any) -> Any:
        items, results = data, []
        costs = self._table[len(items).bit_length()]
        while items:
            ranking = costs.ranking(self._candidates)
            sampled = self._member_to_sample(costs, ranking)
            timed = partial(_time_window, costs, sampled)
            done = self._try_first(sampled, ranking, (items, mechanism), timed)
            results += done
            items = items[len(done) :]
        return results


def _time_call(costs: Costs, member: Member, route: AnyRoute, arguments: Arguments) -> Any:
    cpu_start, start = thread_time(), perf_counter()
    result = route.run(*arguments)
    costs.add(member, perf_counter() - start, thread_time() - cpu_start)
    return result


def _time_window(
    costs: Costs, sampled: Member | None, member: Member, route: BulkRoute, arguments: Arguments
) -> list[Any]:
    items, mechanism = arguments
    if member is sampled:  # It gets only as many items as are needed to measure its rate.
        items = items[: max(_MIN_SAMPLE_ITEMS, 4 * _capacity(route))]
    start = perf_counter()
    results = route.run_all(iter(items), mechanism)
    costs.add(member, perf_counter() - start, 0, len(items))
    return results


def _capacity(route: BulkRoute) -> int:
    return route.batch_size * route.concurrency
