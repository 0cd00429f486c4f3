"""One member's route for one of the metaslot's keys."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from .._algorithms.base import Mechanism
from .._core import operations as ops
from .._core.backends.routes import AnyRoute, BulkRoute, Hops
from .._core.backends.streams import Stream
from .._core.calls.events import current_call
from .._core.key_state import KeyState
from .._errors import InvalidSignature, KeyNotFound, PermissionDenied, Unsupported, reason_of
from .members import Member
from .replicated_key import NotOnMember, ReplicatedKey


def key_route(
    operation: ops.AnyOperation,
    key: ReplicatedKey,
    mechanism: Mechanism | None,
    member: Member,
    hops: Hops,
) -> AnyRoute:
    def route_of(held: KeyState) -> AnyRoute:
        return member.ask(member.backend.route, operation, held, mechanism, hops)

    is_public = key.family.is_public(operation.name)
    route = _public_route(route_of, key, member) if is_public else route_of(key.on(member))
    if operation is ops.WRAP:
        route = replace(route, run=partial(_wrap, route, member))
    return observed(route, member, operation.name, key)


def observed(route: AnyRoute, member: Member, name: str, key: KeyState | None) -> AnyRoute:
    """Tell the member's own `on_event`, if it has one, of each call."""
    if member.backend.observer is None:
        return route
    bulk = isinstance(route, BulkRoute)

    def run(data: Any, mechanism: Any) -> Any:
        outer, subject = current_call.get(), data if name == "wrap" else key
        with member.observed(name, subject, report_success=False) as call:
            assert call
            call.count = len(data) if bulk else 1
            try:
                result = route.run(data, mechanism)
            finally:
                if outer:
                    outer.served_like(call)
        if isinstance(result, Stream):
            result._report_to(call)
            return result
        if isinstance(result, KeyState):
            call.key, call.undo = result, partial(member.backend.destroy, result)
        call.report(InvalidSignature() if name == "verify" and bulk and not all(result) else None)
        return result

    return replace(route, run=run)


def _public_route(
    route_of: Callable[..., AnyRoute], key: ReplicatedKey, member: Member
) -> AnyRoute:
    def make() -> AnyRoute:
        try:
            return route_of(key.public_on(member))
        except PermissionDenied as error:  # the key is public, so another member may do it
            raise Unsupported(reason_of(error)) from None

    route = make()
    if member in key.replicas or not member.holds_keys:
        return route

    def run_with_copy(data: Any, mechanism: Any) -> Any:
        """Run, and copy the public key again if the token lost it with its sessions."""
        nonlocal route
        try:
            return route.run(data, mechanism)
        except KeyNotFound:
            key.forget_public_on(member)
        route = make()
        return route.run(data, mechanism)

    return replace(route, run=run_with_copy)


def _wrap(route: AnyRoute, member: Member, key: ReplicatedKey, mechanism: Mechanism | None) -> Any:
    try:
        return route.run(key.on(member), mechanism)
    except NotOnMember:
        raise Unsupported("the key to be wrapped is on another member, and never moves") from None
