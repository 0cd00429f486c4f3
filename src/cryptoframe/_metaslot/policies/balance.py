"""The policy `balance`: the member with the least work in flight, and in turn among equals."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from ..._core.backends.interface import AnyBackend
from ..._core.backends.routes import AnyRoute, BulkRoute
from ..members import Member, Members
from ..router import Arguments, Router, RoutingRequest


class BalanceRouter(Router):
    uses_every_member = True

    def __init__(self, metaslot: AnyBackend, members: Members, request: RoutingRequest) -> None:
        super().__init__(metaslot, members, request)
        self._calls = count()

    def run(self, data: Any, mechanism: Any) -> Any:
        members = self._candidates
        start = next(self._calls) % (len(members) or 1)
        ranking = sorted(members[start:] + members[:start], key=_load)
        return self._try_in_turn(ranking, (data, mechanism))

    def _ranking(self) -> Sequence[Member]:
        return sorted(self._candidates, key=_load)

    def _attempt(self, member: Member, route: AnyRoute, arguments: Arguments) -> Any:
        call = object()
        try:
            member.in_flight.add(call)
            return route.run(*arguments)
        finally:
            member.in_flight.discard(call)

    def _size_batches(self, ours: BulkRoute, routes: Sequence[BulkRoute]) -> None:
        ours.batch_size = min(route.batch_size for route in routes)
        ours.concurrency = sum(route.concurrency for route in routes)


def _load(member: Member) -> int:
    return len(member.in_flight)
