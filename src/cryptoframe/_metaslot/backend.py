"""The metaslot's backend: where keys are made, and which members an operation may use."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from functools import partial

from .._algorithms import family_of
from .._algorithms.base import Mechanism
from .._algorithms.pyca_adapter import is_public_key
from .._core import operations as ops
from .._core.backends.interface import Backend, EngineSettings
from .._core.backends.routes import AnyRoute, Explanation, Hops, Route
from .._core.calls.asynchronous import AsyncCalls
from .._core.calls.deadline import Deadline
from .._core.calls.events import note_served
from .._core.key_state import KeyState, KeyTemplate, Material
from .._errors import (
    EngineUnavailable,
    Error,
    KeyNotFound,
    PermissionDenied,
    Unsupported,
    reason_of,
)
from ..provider import Request
from . import member_routes, search
from .members import Member, Members
from .policies import POLICIES
from .replicated_key import ReplicatedKey
from .router import RoutingRequest

Replicas = dict[Member, KeyState]


class MetaslotBackend(Backend[ReplicatedKey]):
    def __init__(self, members: Members, policy: str, settings: EngineSettings) -> None:
        self.members = members
        self.holds_keys = bool(members.holders)
        self.stores_keys = any(member.stores_keys for member in members.all)
        self.cooperative = any(each.engine and each.backend.cooperative for each in members.all)
        self.billed = any(each.engine and each.backend.billed for each in members.all)
        self._policy, self._replicates = POLICIES[policy], policy == "balance"
        self._temporary: weakref.WeakKeyDictionary[KeyState, Member] = weakref.WeakKeyDictionary()
        # Each member applies its own allow_weak and its own deadline.
        restrictions = replace(settings.restrictions, allow_weak=True)
        super().__init__(
            "metaslot:" + ",".join(member.name for member in members.all),
            EngineSettings(restrictions, None, settings.observer),
            sum(member.concurrency for member in members.all),
        )
        if settings.deadline:  # a coroutine may wait for as long as trying every member would take
            in_all = Deadline(settings.deadline.seconds * len(members.all))
            self.async_calls = AsyncCalls(self.name, self.workers, in_all)

    # Operations

    def _route(
        self, operation: ops.AnyOperation, key: ReplicatedKey, request: Request, hops: Hops
    ) -> AnyRoute:
        self.require(request, operation)
        routes = partial(member_routes.key_route, operation, key, request.mechanism)
        if operation is ops.UNWRAP:
            routes = partial(self._unwrapping_route, routes)
        members = self._private_key_members if operation is ops.UNWRAP else self.members.all
        return self._resolve(
            RoutingRequest(*_names(request), members, routes, hops, operation, key.family.secret)
        )

    def keyless_route(self, operation: str, algorithm: str, hops: Hops = ()) -> AnyRoute:
        def member_route(member: Member, hops: Hops) -> AnyRoute:
            route = member.ask(member.backend.keyless_route, operation, algorithm, hops)
            member.ask(route.explain)  # A member that will never do it is not asked at each call.
            return member_routes.observed(route, member, operation, None)

        self.call(operation, self.restrictions.check_words, operation, algorithm)
        action = f"give {algorithm} {'digests' if operation == 'digest' else 'bytes'}"
        asked = RoutingRequest(operation, algorithm, action, self.members.all, member_route, hops)
        return self._resolve(asked)

    def explain(self, request: Request) -> Explanation:
        def member_route(member: Member, hops: Hops) -> AnyRoute:
            """Return a route that has no key, and so can only explain."""
            inner = member.ask(member.backend.explain, request)
            reason = "; ".join(filter(None, [hops[-1].fallback_reason, inner.fallback_reason]))
            name = member.name if inner.engine == member.backend.name else inner.engine
            return Route(lambda *_: None, partial(Explanation, name, reason or None))

        self.check(request)
        is_public = family_of(request.spec).is_public(request.operation)
        members = self.members.all if is_public else self._private_key_members
        asked = RoutingRequest(*_names(request), members, member_route)
        return self._resolve(asked, quietly=True).explain()

    def ping(self) -> None:
        self.require_open()
        members = self._private_key_members if self.members.fallback else self.members.all
        failures = []
        for member in members:
            if failure := member.ping():
                failures.append(failure)
            elif self.members.fallback:
                return
        if failures:
            raise failures[0]

    # Keys

    def create(self, template: KeyTemplate, material: Material | None = None) -> ReplicatedKey:
        name = "generate" if material is None else "import"
        self._require_template(template)
        self.require(Request(operation=name, spec=template.spec))
        if self.holds_keys and isinstance(other := template.beside, ReplicatedKey):
            key = other.home.create(replace(template, beside=other.first), material)
            return self._adopt({other.home: key}, template)
        template = replace(template, beside=None)
        if material is None and not self.holds_keys:
            # Generate a scratch key and import its value, which other members can then be given.
            with suppress(Unsupported, PermissionDenied):
                scratch = KeyTemplate.unlisted(template.spec, extractable=True)
                made = self._create_on_first(self.members.all, scratch, None, log=False)
                return self.create(template, _export_and_destroy(*made))
        must_stay = self.holds_keys and not is_public_key(material)
        members = self._able_to_keep(
            self._private_key_members if must_stay else self.members.all, template
        )
        log = must_stay or material is None
        first, key = self._create_on_first(members, template, material, log=log)
        replicas = {first: key}
        if not self.holds_keys:
            key.material = material
        elif must_stay and self._replicates and material is not None:
            _replicate(replicas, members[members.index(first) + 1 :], template, material)
        return self._adopt(replicas, template)

    def find(self, label: str | None, id: bytes | None) -> list[ReplicatedKey]:
        self.require_open()
        return search.find(self.members, label, id)

    def export(self, key: ReplicatedKey) -> Material:
        key.require_extractable()
        return key.home.change("export", key.home.backend.export, key.first)

    def host_copy(self, key: ReplicatedKey) -> Material:
        return key.host_copy()

    def rename(self, key: ReplicatedKey, label: str) -> None:
        """Rename every replica, or none."""
        replicas, old = key.all_replicas(), key.options.label
        if key.options.persistent:
            search.require_free(self.members, label, None)
        with ExitStack() as undo:
            for member, replica in replicas.items():
                rename = partial(member.change, "rename", member.backend.rename, replica)
                rename(label)
                if old:
                    undo.callback(rename, old)
            undo.pop_all()
        key.options = replace(key.options, label=label)

    def destroy(self, key: ReplicatedKey) -> None:
        """Destroy every replica. After an outage, calling again finishes the job."""
        gone = []
        for member, replica in key.all_replicas().items():
            try:
                member.destroy(replica)
            except KeyNotFound as error:
                gone.append(error)
        if len(gone) == len(key.replicas):
            raise gone[0]
        key.mark_destroyed()

    def uri(self, key: ReplicatedKey) -> str | None:
        return key.home.ask(key.home.backend.uri, key.first)

    def engine_of(self, key: ReplicatedKey) -> str:
        return key.home.name

    def chain(self, key: ReplicatedKey) -> list[bytes]:
        *others, last = sorted(key.replicas, key=lambda member: member.outage is not None)
        for member in others:
            with suppress(EngineUnavailable) if self.members.fallback else nullcontext():
                return member.ask(member.backend.chain, key.replicas[member])
        return last.ask(last.backend.chain, key.replicas[last])

    def set_chain(self, key: ReplicatedKey, chain: list[bytes]) -> None:
        for member, replica in key.all_replicas().items():
            member.change("store_certificates", member.backend.set_chain, replica, chain)

    def certificates(self) -> list[bytes]:
        """Return the certificates of every member. This raises while a member is away."""
        self.require_open()
        return [der for each in self.members.all for der in each.ask(each.backend.certificates)]

    def _release(self) -> None:
        try:
            for reference in self._temporary.keyrefs():
                member = self._temporary.get(key) if (key := reference()) else None
                if key and member and not (member.outage and member.outage.timed_out):
                    with suppress(Error):
                        member.destroy(key)
        finally:
            self.members.close()

    @property
    def _private_key_members(self) -> list[Member]:
        """The members on which a private or secret key may be made."""
        return self.members.holders or self.members.all

    def _resolve(self, request: RoutingRequest, *, quietly: bool = False) -> AnyRoute:
        router = self._policy.class_for(request)(self, self.members, request)
        return router.resolve(quietly=quietly)

    def _require_template(self, template: KeyTemplate) -> None:
        self.require_storage(template)
        if template.options.persistent and template.named:
            search.require_free(self.members, template.options.label, template.options.id)

    def _able_to_keep(self, members: list[Member], template: KeyTemplate) -> list[Member]:
        return [each for each in members if each.stores_keys or not template.options.persistent]

    def _create_on_first(
        self, members: list[Member], template: KeyTemplate, material: Material | None, *, log: bool
    ) -> tuple[Member, KeyState]:
        """Make the key on the first member that supports it. An outage does not fail over."""
        action = f"{'generate' if material is None else 'import'} {template.spec}"
        refusals: dict[Member, Unsupported] = {}
        for member in members:
            reason = "; ".join(f"{each.name}: {reason_of(why)}" for each, why in refusals.items())
            note_served(member.name, reason or None)
            try:
                key = member.create(template, material)
            except Unsupported as refusal:
                if not self.members.fallback:
                    raise
                refusals[member] = refusal
                continue
            if log:
                self.members.log_fallback(action, member, reason)
            return member, key
        why = "; ".join(map(str, refusals.values())) or "no eligible member can store keys"
        needs = next((refusal.needs for refusal in refusals.values()), None)
        raise Unsupported(f"no member of the metaslot can {action}: {why}", needs=needs)

    def _adopt(self, replicas: Replicas, template: KeyTemplate) -> ReplicatedKey:
        if not template.options.persistent:
            self._temporary.update({key: member for member, key in replicas.items()})
        adopted = ReplicatedKey(replicas, may_copy=not self.holds_keys)
        adopted.stays_at_home = template.beside is not None
        return adopted

    def _unwrapping_route(
        self, member_route: Callable[[Member, Hops], AnyRoute], member: Member, hops: Hops
    ) -> AnyRoute:
        route = member_route(member, hops)

        def unwrap(wrapped: ops.WrappedKey, mechanism: Mechanism | None) -> ReplicatedKey:
            template = wrapped.template
            self._require_template(template)
            if not self.holds_keys:
                scratch = KeyTemplate.unlisted(template.spec, extractable=True)
                key = route.run(replace(wrapped, template=scratch), mechanism)
                return self.create(template, _export_and_destroy(member, key))
            if not self._able_to_keep([member], template):
                raise Unsupported("it cannot store keys")
            return self._adopt({member: route.run(wrapped, mechanism)}, template)

        return replace(route, run=unwrap)


def _names(request: Request) -> tuple[str, str, str]:
    return request.operation, ops.algorithm_of(request), ops.describe(request)


def _export_and_destroy(member: Member, scratch: KeyState) -> Material:
    try:
        return member.ask(member.backend.export, scratch)
    finally:
        member.ask(member.backend.destroy, scratch)


def _replicate(
    replicas: Replicas, members: Sequence[Member], template: KeyTemplate, material: Material
) -> None:
    """Put the key on all the members that take it, or on none."""
    try:
        for member in members:
            with suppress(Unsupported):
                replicas[member] = member.create(template, material)
    except BaseException:
        for member, key in replicas.items():
            with suppress(Error):
                member.destroy(key)
        raise
