"""Moving on from member to member, and the policies `order` and `balance`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, count
from time import monotonic
from typing import Any, NoReturn

from .._errors import EngineUnavailable, Error, KeyNotFound, Unsupported, reason_of
from .._routes import Explanation, Route
from .._stats import Referral, Referrals
from ._keys import Absent
from ._members import Member, Members

# KeyNotFound is about one replica. If the key was destroyed, every member says the same.
MOVES_ON = Unsupported, EngineUnavailable, KeyNotFound
_UNAVAILABLE, _LOST = "unavailable", "no longer has the key"
_LOOK_AGAIN_SECONDS = 1.0

Passed = dict[Member, str]
"""The members that one call has gone past, and why."""
Attempt = Callable[[Member, Route, tuple[Any, ...]], Any]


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
    """The policy `order`: the first member that will. The other policies only rank otherwise.

    Threads share a router without a lock, so its lists and dicts are replaced, not changed.
    """

    _uses_all = False
    _excuse: str | None = None
    """Why a member that is willing, and earlier in the list, does not serve."""

    def __init__(self, members: Members, errand: Errand) -> None:
        self._board, self._errand = members, errand
        self._members = list(errand.members)
        self._declined: dict[Member, tuple[str, str]] = {}
        """The reason, and the whole message."""
        self._lost: dict[Member, float] = {}
        self._routes: dict[tuple[Member, str | None], Route] = {}
        self._lead: tuple[Member, Route] | None = None
        self.mechanism = errand.mechanism

    def settle(self, *, quietly: bool = False) -> Route:
        """Ask the members. If only one is left, its own route does, at no cost to each call."""
        for member in self._members:
            first = member is self._members[0]
            if self._board.fallback and member.outage and len(self._members) > 1:
                continue  # it is asked when its rest is over
            try:
                self._route(member, reason := self._reason(member, {}))
            except Absent:
                continue
            except Error as error:
                if first and not (self._board.fallback and isinstance(error, MOVES_ON)):
                    raise
                continue
            if first and not quietly:
                self._announce(member, reason)
            if not self._uses_all:
                break
        if not self._members:
            raise self._refusal({})
        alone = len(self._members) == 1 or not (self._board.fallback or self._uses_all)
        return self._lead[1] if self._lead and alone else self

    def run(self, *arguments: Any) -> Any:
        lead = self._lead
        if lead is None or lead[0].outage or self._lost:
            return self._walk(self._members, arguments)
        try:
            return lead[1].run(*arguments)
        except MOVES_ON as error:
            passed = self._passing({}, lead[0], error)
        return self._walk(self._members, arguments, passed)

    def refuse(self, error: Error) -> NoReturn:
        self._walk(self._ranking(), (), attempt=lambda _, route, __: route.refuse(error))
        raise error

    def explain(self) -> Explanation:
        passed, last_resorts = Passed(), list[Member]()
        for member in chain(self._ranking(), last_resorts):
            if member not in passed and (why := self._why_out(member)):
                passed[member] = why
                last_resorts.append(member)
                continue
            passed.pop(member, None)
            try:
                return self._route(member, self._reason(member, passed, self._excuse)).explain()
            except Absent:
                continue
            except MOVES_ON as error:
                passed = self._passing(passed, member, error)
        raise self._refusal(passed)

    def _ranking(self) -> Sequence[Member]:
        return self._members

    def _attempt(self, member: Member, route: Route, arguments: tuple[Any, ...]) -> Any:
        return route.run(*arguments)

    def _resize(self, routes: Sequence[Route]) -> None:
        """For bulk signing, from the routes so far known, in the members' order."""
        self.batch_size, self.concurrency = routes[0].batch_size, routes[0].concurrency

    def _walk(
        self,
        ranking: Sequence[Member],
        arguments: tuple[Any, ...],
        passed: Passed | None = None,
        *,
        attempt: Attempt | None = None,
        excuse: str | None = None,
    ) -> Any:
        """Try each member in turn, and those that are resting only if no other will do."""
        passed, excuse, last_resorts = passed or {}, excuse or self._excuse, list[Member]()
        for member in chain([each for each in ranking if each not in passed], last_resorts):
            if member not in passed and (why := self._why_out(member)) and self._rests(member):
                passed[member] = why
                last_resorts.append(member)
                continue
            passed.pop(member, None)
            try:
                route = self._route(member, reason := self._reason(member, passed, excuse))
                self._announce(member, reason, wanted=not passed and bool(excuse))
                return (attempt or self._attempt)(member, route, arguments)
            except Absent:
                continue
            except MOVES_ON as error:
                passed = self._passing(passed, member, error)
            finally:
                if passed.get(member) != _UNAVAILABLE:
                    member.outage = None
        raise self._refusal(passed)

    def _why_out(self, member: Member) -> str | None:
        if member.outage and self._board.fallback:
            return _UNAVAILABLE
        return _LOST if member in self._lost else None

    def _is_due(self, member: Member) -> bool:
        """Whether a member that is out has rested."""
        outage = member.outage
        return monotonic() >= (outage.until if outage else self._lost.get(member, 0))

    def _rests(self, member: Member) -> bool:
        """If not, this call is the one that tries it again."""
        if not self._is_due(member):
            return True
        member.begin_trial()
        self._lost = {each: until for each, until in self._lost.items() if each is not member}
        return False

    def _passing(self, passed: Passed, member: Member, error: Error) -> Passed:
        if not self._board.fallback:
            raise error
        if isinstance(error, EngineUnavailable):
            member.note_outage(error)
            return passed | {member: _UNAVAILABLE}
        if isinstance(error, KeyNotFound):
            self._lost = self._lost | {member: monotonic() + _LOOK_AGAIN_SECONDS}
            return passed | {member: _LOST}
        return passed | {member: reason_of(error)}

    def _route(self, member: Member, reason: str | None) -> Route:
        if route := self._routes.get((member, reason)):
            return route
        try:
            member.open()  # one that opens only now gets its real name
            referral = Referral(self._board.ledger, member.name, reason)
            route = self._errand.reach(member, (*self._errand.referrals, referral))
        except (Absent, Unsupported) as error:
            self._members = [each for each in self._members if each is not member]
            if isinstance(error, Unsupported):
                self._declined = self._declined | {member: (reason_of(error), str(error))}
            raise
        self._routes = routes = self._routes | {(member, reason): route}
        by_member = {each.position: route for (each, _), route in routes.items()}
        self._resize([by_member[position] for position in sorted(by_member)])
        if [member] == self._members[:1] and reason == self._reason(member, {}):
            self._lead = member, route
        return route

    def _reason(self, member: Member, passed: Passed, excuse: str | None = None) -> str | None:
        """Why the members before this one do not serve."""
        if not (passed or excuse or self._declined):
            return None
        notes = {each: self._why_out(each) or excuse for each in self._members} if excuse else {}
        notes |= {each: reason for each, (reason, _) in self._declined.items()}
        notes = {each: why for each, why in notes.items() if each.position < member.position}
        ordered = sorted((notes | passed).items(), key=lambda note: note[0].position)
        return "; ".join(f"{each.name}: {why}" for each, why in ordered) or None

    def _announce(self, member: Member, reason: str | None, *, wanted: bool = False) -> None:
        if reason:
            self._board.announce(self._errand.action, member, reason, wanted=wanted)

    def _refusal(self, passed: Passed) -> Error:
        notes = {each: f"{each.name}: {why}" for each, why in passed.items()}
        notes |= {each: message for each, (_, message) in self._declined.items()}
        away = [each for each, why in passed.items() if why == _UNAVAILABLE]
        notes |= {each: f"{each.name}: {out.cause}" for each in away if (out := each.outage)}
        kind = (
            EngineUnavailable if away else KeyNotFound if _LOST in passed.values() else Unsupported
        )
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
        in_flight = member.in_flight
        in_flight.append(None)
        try:
            return route.run(*arguments)
        finally:
            in_flight.pop()

    def _resize(self, routes: Sequence[Route]) -> None:
        self.batch_size = min(route.batch_size for route in routes)
        self.concurrency = sum(route.concurrency for route in routes)


def _load(member: Member) -> int:
    return len(member.in_flight)
