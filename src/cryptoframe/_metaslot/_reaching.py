"""A member's own route for one of the metaslot's keys."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from .._algorithms.values import Mechanism
from .._errors import Error, KeyNotFound, PermissionDenied, Unsupported, reason_of
from .._routes import Explanation, Route
from .._stats import Referrals
from ._keys import Absent, SharedKey
from ._members import Member


class Adapted(Route):
    """A member's route, run through `around(route, *arguments)`."""

    def __init__(self, route: Route, around: Callable[..., Any]) -> None:
        self._route, self._around = route, around
        self.mechanism = route.mechanism

    def run(self, *arguments: Any) -> Any:
        return self._around(self._route, *arguments)

    def refuse(self, error: Error) -> NoReturn:
        self._route.refuse(error)

    def explain(self) -> Explanation:
        return self._route.explain()


def private_route(
    key: SharedKey, method: str, mechanism: Mechanism | None, member: Member, referrals: Referrals
) -> Route:
    try:
        held = key.on(member)
    except Absent:
        # Going past a token to a key in memory is a fallback, and has to show as one.
        if member.holds_keys and not any(each.holds_keys for each in key.replicas):
            raise Unsupported("does not have the key") from None
        raise
    route = member.engine._route(held, method, mechanism, referrals)
    return Adapted(route, partial(_wrap, member)) if method == "wrap" else route


def public_route(
    key: SharedKey, method: str, mechanism: Mechanism | None, member: Member, referrals: Referrals
) -> Route:
    def make() -> Route:
        try:
            return member.engine._route(key.public_on(member), method, mechanism, referrals)
        except PermissionDenied as error:  # the key is public, so another member is free to
            raise Unsupported(reason_of(error)) from None

    if member in key.replicas or not member.holds_keys:
        return make()
    latest = [make()]

    def with_a_copy(_: Route, *arguments: Any) -> Any:
        """A token loses our copy whenever it loses its sessions."""
        try:
            return latest[0].run(*arguments)
        except KeyNotFound:
            key.forget_public_on(member)
        latest[0] = make()
        return latest[0].run(*arguments)

    return Adapted(latest[0], with_a_copy)


def service_route(operation: str, algorithm: str, member: Member, referrals: Referrals) -> Route:
    route = member.engine._service(operation, algorithm, referrals)
    route.explain()  # a member that will never do it says so now, and is not asked at each call
    return route


def _wrap(member: Member, route: Route, other: SharedKey) -> Any:
    try:
        return route.run(other.on(member))
    except Absent:
        raise Unsupported("the key to be wrapped is on another member, and never moves") from None
