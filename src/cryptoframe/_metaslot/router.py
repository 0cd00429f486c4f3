"""Failing over from member to member. The policies differ only in which member they try first."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from time import monotonic
from typing import Any, NamedTuple

from .._core.backends.interface import AnyBackend
from .._core.backends.routes import AnyRoute, BulkRoute, Explanation, Hop, Hops, Route
from .._core.operations import AnyOperation
from .._errors import EngineUnavailable, Error, KeyNotFound, Timeout, Unsupported, reason_of
from .members import Member, Members
from .replicated_key import NotOnMember

# KeyNotFound is about one replica. If the key was destroyed, every member says the same.
FAILOVER_ERRORS = Unsupported, EngineUnavailable, KeyNotFound
_UNAVAILABLE, _LOST = "unavailable", "no longer has the key"
_LOST_KEY_RETRY_SECONDS = 1.0

Arguments = tuple[Any, Any]
"""A call's input and mechanism."""
Attempt = Callable[[Member, Any, Arguments], Any]
"""Makes a call on a member, by its route."""
Skipped = dict[Member, str]
"""The members that one call has gone past, and why."""


@dataclass(frozen=True)
class RoutingRequest:
    name: str
    algorithm: str
    """The operation and the algorithm, as in `stats`."""
    action: str
    """A description of the request, for messages."""
    candidates: Sequence[Member]
    member_route: Callable[[Member, Hops], AnyRoute]
    """Raises `Unsupported` or `NotOnMember` if the member will never have a route."""
    hops: Hops = ()
    operation: AnyOperation | None = None
    is_symmetric: bool = True


class _Refusal(NamedTuple):
    reason: str
    message: str
    needs: str | None


class Router:
    """Chooses the member for each call of one route. This base class is the policy `order`.

    Threads share a router without a lock, so its lists and dicts are replaced and never changed.
    """

    uses_every_member = False
    skip_reason: str | None = None
    """The fallback reason when the policy passes over an earlier member that could serve."""

    def __init__(self, metaslot: AnyBackend, members: Members, request: RoutingRequest) -> None:
        self._workers = metaslot.workers
        self._statistics, self._observed = metaslot.statistics, metaslot.observer is not None
        self._members, self._request = members, request
        self._candidates = list(request.candidates)
        self._refused: dict[Member, _Refusal] = {}
        self._lost_until: dict[Member, float] = {}
        self._routes: dict[tuple[Member, str | None], AnyRoute] = {}
        self._first: tuple[Member, AnyRoute] | None = None
        """The first candidate, with its route when nothing is wrong."""
        # This is weak because the route holds the router, and a cycle would keep the key alive.
        self._bulk_route: Callable[[], BulkRoute | None] = lambda: None

    @classmethod
    def class_for(cls, request: RoutingRequest) -> "type[Router]":
        """Return the class that routes this kind of request under the policy."""
        return cls

    def resolve(self, *, quietly: bool = False) -> AnyRoute:
        """Return the route. If only one member can serve, that is the member's own route."""
        route: AnyRoute = Route(self.run, self.explain)
        if self._request.operation and self._request.operation.each:
            route = bulk = BulkRoute(self.run, self.explain, workers=self._workers)
            self._bulk_route = weakref.ref(bulk)
            self._size_batches(bulk, [bulk])
        fallback = self._members.fallback
        for member in self._candidates:
            is_first = member is self._candidates[0]
            if fallback and member.outage and len(self._candidates) > 1:
                continue  # It will be asked when it is probed.
            try:
                self._route(member, reason := self._reason(member, {}))
            except NotOnMember:
                continue
            except Error as error:
                if is_first and not (fallback and isinstance(error, FAILOVER_ERRORS)):
                    raise
                continue
            if is_first and not quietly:
                self._members.log_fallback(self._request.action, member, reason)
            if not self.uses_every_member:
                break
        if not self._candidates:
            raise self._failure({})
        is_alone = len(self._candidates) == 1 or not (fallback or self.uses_every_member)
        return self._first[1] if self._first and is_alone else route

    def explain(self) -> Explanation:
        explanation: Explanation = self._try_in_turn(self._ranking(), None)
        return explanation

    # What a policy may override

    def run(self, data: Any, mechanism: Any) -> Any:
        """Make one call, on the first member that serves it."""
        first = self._first
        if first is None or first[0].outage or self._lost_until:
            return self._try_in_turn(self._candidates, (data, mechanism))
        try:
            return first[1].run(data, mechanism)
        except FAILOVER_ERRORS as error:
            skipped = self._after_failure({}, first[0], error)
        return self._try_in_turn(self._candidates, (data, mechanism), skipped)

    def _ranking(self) -> Sequence[Member]:
        return self._candidates

    def _attempt(self, member: Member, route: AnyRoute, arguments: Arguments) -> Any:
        return route.run(*arguments)

    def _size_batches(self, ours: BulkRoute, routes: Sequence[Any]) -> None:
        """Set the sizes for bulk calls, from the routes known so far, in the members' order."""
        ours.batch_size, ours.concurrency = routes[0].batch_size, routes[0].concurrency

    # Failing over

    def _try_in_turn(
        self,
        ranking: Sequence[Member],
        arguments: Arguments | None,
        skipped: Skipped | None = None,
        *,
        attempt: Attempt | None = None,
        skip_reason: str | None = None,
    ) -> Any:
        """Try each member, and those that are backing off only if no other will do.

        With no `arguments`, this makes no call, and explains the route that a call would take.
        """
        skipped, last_resorts = skipped or {}, list[Member]()
        skip_reason = skip_reason or self.skip_reason
        for member in chain([each for each in ranking if each not in skipped], last_resorts):
            why = None if member in skipped else self._why_unusable(member)
            if why and (arguments is None or not self._probes_now(member, arguments)):
                skipped[member] = why
                last_resorts.append(member)
                continue
            skipped.pop(member, None)
            outage = member.outage
            try:
                route = self._route(member, reason := self._reason(member, skipped, skip_reason))
                if arguments is None:
                    return route.explain()
                chosen = not skipped and bool(skip_reason)
                self._members.log_fallback(self._request.action, member, reason, chosen=chosen)
                call = attempt or self._attempt
                if outage:
                    return member.probe(partial(call, member, route, arguments))
                return call(member, route, arguments)
            except NotOnMember:
                continue
            except FAILOVER_ERRORS as error:
                skipped = self._after_failure(skipped, member, error)
        raise self._failure(skipped)

    def _why_unusable(self, member: Member) -> str | None:
        if member.outage and self._members.fallback:
            return _UNAVAILABLE
        return _LOST if member in self._lost_until else None

    def _is_due(self, member: Member) -> bool:
        """Return whether a member that is away, or lost the key, should be tried again."""
        if member.outage:
            return member.is_due_for_probe()
        return monotonic() >= self._lost_until.get(member, 0)

    def _probes_now(self, member: Member, arguments: Arguments) -> bool:
        """Return whether this caller should be the one to try an unusable member again."""
        if not self._is_due(member):
            return False
        if (outage := member.outage) and outage.timed_out:
            if self._request.name != "unwrap":  # Repeating that would make a second key.
                member.probe_in_background(partial(self._repeat, member, arguments))
            return False
        self._lost_until = {each: at for each, at in self._lost_until.items() if each is not member}
        return True

    def _repeat(self, member: Member, arguments: Arguments) -> None:
        with suppress(NotOnMember, Error):
            try:
                route = self._route(member, self._reason(member, {}))
                member.probe(partial(route.run, *arguments))
            except EngineUnavailable as error:
                member.note_outage(error)

    def _after_failure(self, skipped: Skipped, member: Member, error: Error) -> Skipped:
        if not self._members.fallback:
            raise error
        if isinstance(error, EngineUnavailable):
            member.note_outage(error)
            return skipped | {member: _UNAVAILABLE}
        if isinstance(error, KeyNotFound):
            self._lost_until = self._lost_until | {member: monotonic() + _LOST_KEY_RETRY_SECONDS}
            return skipped | {member: _LOST}
        return skipped | {member: reason_of(error)}

    def _route(self, member: Member, reason: str | None) -> AnyRoute:
        """Return the member's route, whose calls `stats` counts under this fallback reason."""
        if route := self._routes.get((member, reason)):
            return route
        try:
            observed = self._observed or member.backend.observer is not None
            hop = Hop(self._statistics, member.name, reason, member.deadline, observed)
            route = self._request.member_route(member, (*self._request.hops, hop))
        except (NotOnMember, Unsupported) as error:
            self._candidates = [each for each in self._candidates if each is not member]
            if isinstance(error, Unsupported):
                refusal = _Refusal(reason_of(error), str(error), error.needs)
                self._refused = self._refused | {member: refusal}
            raise
        self._routes = routes = self._routes | {(member, reason): route}
        if ours := self._bulk_route():
            by_position = {each.position: route for (each, _), route in routes.items()}
            self._size_batches(ours, [by_position[position] for position in sorted(by_position)])
        if [member] == self._candidates[:1] and reason == self._reason(member, {}):
            self._first = member, route
        return route

    # Saying why

    def _reason(self, member: Member, skipped: Skipped, otherwise: str | None = None) -> str | None:
        """Return why the members before this one do not serve."""
        if not (skipped or otherwise or self._refused):
            return None
        reasons = {
            each: self._why_unusable(each) or otherwise for each in self._candidates if otherwise
        }
        reasons |= {each: refusal.reason for each, refusal in self._refused.items()}
        reasons = {each: why for each, why in reasons.items() if each.position < member.position}
        ordered = sorted((reasons | skipped).items(), key=lambda each: each[0].position)
        return "; ".join(f"{each.name}: {why}" for each, why in ordered) or None

    def _failure(self, skipped: Skipped) -> Error:
        """Return the error for a call that no member served."""
        away = [each for each, why in skipped.items() if why == _UNAVAILABLE]
        outages = {each: outage for each in away if (outage := each.outage)}
        reasons = {each: f"{each.name}: {why}" for each, why in skipped.items()}
        reasons |= {each: refusal.message for each, refusal in self._refused.items()}
        reasons |= {each: f"{each.name}: {outage.cause}" for each, outage in outages.items()}
        kind: type[Error] = KeyNotFound if _LOST in skipped.values() else Unsupported
        if away:
            timed_out = any(outage.timed_out for outage in outages.values())
            kind = Timeout if timed_out else EngineUnavailable
        why = "; ".join(reasons.values()) or "no member that may use the key holds it"
        needs = next((refusal.needs for refusal in self._refused.values()), None)
        return kind(f"no member of the metaslot can {self._request.action}: {why}", needs=needs)
