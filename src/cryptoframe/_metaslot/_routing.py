"""Moving on from member to member, and the policies `order` and `balance`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Any, NoReturn

from .._errors import EngineUnavailable, Error, Unsupported, reason_of
from .._routes import Explanation, Route
from .._stats import Referral, Referrals
from ._keys import Absent
from ._members import Member, Members

MOVES_ON = Unsupported, EngineUnavailable
_UNAVAILABLE = "unavailable"

Passed = dict[Member, str]
"""The members that one call has gone past, and why."""


@dataclass(frozen=True)
class Errand:
    """What is to be routed."""

    action: str
    members: Sequence[Member]
    reach: Callable[[Member, Referrals], Route]
    """A member's own route. Raises `Unsupported` or `Absent` if it will never have one."""
    referrals: Referrals = ()
    mechanism: Any = None


class Router(Route):
    """The policy `order`: the first member that will. The other policies only rank otherwise."""

    _uses_all = False

    def __init__(self, members: Members, errand: Errand) -> None:
        self._board, self._errand = members, errand
        self._members = list(errand.members)
        self._declined: dict[Member, Error] = {}
        self._routes: dict[tuple[Member, str | None], Route] = {}
        self._lead: tuple[Member, Route] | None = None
        self.mechanism = errand.mechanism

    def settle(self, *, quietly: bool = False) -> Route:
        """Ask the members. If only one is left, its own route does, at no cost to each call."""
        willing: dict[Member, Route] = {}
        for member in self._members:
            first = member is self._members[0]
            if self._board.fallback and member.outage and len(self._members) > 1:
                continue  # it is asked when its rest is over
            try:
                willing[member] = self._route(member, self._reason(member, {}))
            except Absent:
                continue
            except Error as error:
                if first and not (self._board.fallback and isinstance(error, MOVES_ON)):
                    raise
                if isinstance(error, EngineUnavailable):
                    member.note_outage(error)
                continue
            if not self._uses_all:
                break
        if not self._members:
            raise self._refusal({})
        first_member = self._members[0]
        if first_member in willing:
            self._lead = first_member, willing[first_member]
            if not quietly:
                self._announce(first_member, self._reason(first_member, {}))
            if len(self._members) == 1 or not (self._board.fallback or self._uses_all):
                return willing[first_member]
        routes = willing.values()
        self.batch_size = min((route.batch_size for route in routes), default=1)
        self.concurrency = sum(route.concurrency for route in routes) or self._board.concurrency
        return self

    def run(self, *arguments: Any) -> Any:
        lead = self._lead
        if lead is None or lead[0].outage:
            return self._walk(self._members, arguments)
        try:
            return lead[1].run(*arguments)
        except MOVES_ON as error:
            failed = lead[0], error
        return self._walk(self._members, arguments, failed)

    def refuse(self, error: Error) -> NoReturn:
        self._walk(self._ranking(), (), attempt=lambda _, route, __: route.refuse(error))
        raise error

    def explain(self) -> Explanation:
        passed: Passed = {}
        for member in self._ranking():
            try:
                if not (member.outage and self._board.fallback):
                    return self._route(member, self._reason(member, passed)).explain()
                passed[member] = _UNAVAILABLE
            except EngineUnavailable:
                passed[member] = _UNAVAILABLE
            except (Absent, Unsupported):
                continue
        raise self._refusal(passed)

    def _ranking(self) -> Sequence[Member]:
        return self._members

    def _attempt(self, member: Member, route: Route, arguments: tuple[Any, ...]) -> Any:
        return route.run(*arguments)

    def _walk(
        self,
        ranking: Sequence[Member],
        arguments: tuple[Any, ...],
        failed: tuple[Member, Error] | None = None,
        attempt: Callable[[Member, Route, tuple[Any, ...]], Any] | None = None,
        excuse: str | None = None,
    ) -> Any:
        """Try each member in turn, and those that are resting only if no other will do."""
        passed: Passed = {}
        resting: list[Member] = []
        if failed:
            self._pass(passed, *failed)
        for member in chain([each for each in ranking if each not in passed], resting):
            if member not in passed and self._board.fallback and member.is_resting():
                passed[member] = _UNAVAILABLE
                resting.append(member)
                continue
            passed.pop(member, None)
            away = False
            try:
                reason = self._reason(member, passed, excuse)
                route = self._route(member, reason)
                self._announce(member, reason, wanted=not passed and bool(excuse))
                return (attempt or self._attempt)(member, route, arguments)
            except Absent:
                continue
            except MOVES_ON as error:
                away = isinstance(error, EngineUnavailable)
                self._pass(passed, member, error)
            finally:
                if not away:
                    member.outage = None
        raise self._refusal(passed)

    def _pass(self, passed: Passed, member: Member, error: Error) -> None:
        if not self._board.fallback:
            raise error
        if isinstance(error, EngineUnavailable):
            member.note_outage(error)
            passed[member] = _UNAVAILABLE
        else:
            passed[member] = reason_of(error)

    def _route(self, member: Member, reason: str | None) -> Route:
        if route := self._routes.get((member, reason)):
            return route
        referral = Referral(self._board.ledger, member.name, reason)
        try:
            route = self._errand.reach(member, (*self._errand.referrals, referral))
        except (Absent, Unsupported) as error:
            self._members = [each for each in self._members if each is not member]
            if isinstance(error, Unsupported):
                # Without its traceback, which would keep the key alive until the next collection.
                self._declined = self._declined | {member: _bare(error)}
            raise
        return self._routes.setdefault((member, reason), route)

    def _reason(self, member: Member, passed: Passed, excuse: str | None = None) -> str | None:
        """Why the members before this one do not serve. `excuse` is for the willing ones."""
        if not (passed or excuse or self._declined):
            return None
        notes = dict.fromkeys(self._members, excuse) if excuse else {}
        notes |= {each: reason_of(error) for each, error in self._declined.items()}
        notes = {each: why for each, why in notes.items() if each.position < member.position}
        ordered = sorted((notes | passed).items(), key=lambda note: note[0].position)
        return "; ".join(f"{each.name}: {why}" for each, why in ordered) or None

    def _announce(self, member: Member, reason: str | None, *, wanted: bool = False) -> None:
        if reason:
            self._board.announce(self._errand.action, member, reason, wanted=wanted)

    def _refusal(self, passed: Passed) -> Error:
        notes = {each: f"{each.name}: {why}" for each, why in passed.items()}
        notes |= {each: str(error) for each, error in self._declined.items()}
        away = [each for each, why in passed.items() if why == _UNAVAILABLE]
        notes |= {each: f"{each.name}: {out.cause}" for each in away if (out := each.outage)}
        kind = EngineUnavailable if away else Unsupported
        reasons = "; ".join(notes.values()) or "none of those that may has the key"
        return kind(f"no member of the metaslot can {self._errand.action}: {reasons}")


class Balancer(Router):
    """The policy `balance`: the member with the least work in flight, and in turn among equals."""

    _uses_all = True

    def __init__(self, members: Members, errand: Errand) -> None:
        super().__init__(members, errand)
        self._turns = count()

    def run(self, *arguments: Any) -> Any:
        members = self._members
        turn = next(self._turns) % (len(members) or 1)
        return self._walk(sorted(members[turn:] + members[:turn], key=_load), arguments)

    def _ranking(self) -> Sequence[Member]:
        return sorted(self._members, key=_load)

    def _attempt(self, member: Member, route: Route, arguments: tuple[Any, ...]) -> Any:
        member.in_flight.append(None)
        try:
            return route.run(*arguments)
        finally:
            member.in_flight.pop()


def _load(member: Member) -> int:
    return len(member.in_flight)


def _bare(error: Error) -> Error:
    bare = Unsupported(str(error))
    vars(bare).update(vars(error))
    return bare
