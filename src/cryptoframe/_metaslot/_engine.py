"""The metaslot as applications hold it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from .. import _rules
from .._algorithms.aes import AES
from .._algorithms.hmac import HMACKey
from .._algorithms.pyca_adapter import is_public_key
from .._algorithms.values import KeySpec, Mechanism
from .._dispatch import Dispatcher
from .._engine import Engine
from .._errors import Error, InvalidInput, PermissionDenied, Unsupported, reason_of
from .._keys import Key
from .._loans import loans_of
from .._naming import Naming
from .._opening import Plan, plan
from .._options import POLICIES
from .._restrictions import Restrictions
from .._routes import Explanation, Route
from .._stats import Referrals
from .._util.arguments import of_type, one_of
from ..provider import ProviderKey, Request
from . import _search
from ._costs import CostTable
from ._fastest import Fastest, FastestJobs, FastestStreams
from ._keys import SharedKey
from ._members import Member, Members
from ._reaching import Adapted, private_route, public_route, service_route
from ._routing import Balancer, Errand, Router

T = TypeVar("T")

# Hashing is a small part of a public-key operation until a message has some thousands of bytes.
_SIZE_BITS_IGNORED_FOR_SECRET_KEYS, _SIZE_BITS_IGNORED_FOR_PAIRS = 6, 13


class Metaslot(Engine):
    """An engine that routes over others, and says in `stats` and `explain` which one serves.

    If any member holds keys, private and secret keys are made only there and never move. Otherwise
    an operation goes to the first member that supports it. `Unsupported` moves on to the next
    member, and `EngineUnavailable` to one with the same key, unless `fallback` is False.

    `policy` is "order", "balance" (least work in flight) or "fastest" (least measured time).
    Members are engines or specs; those that it opens from specs, it also closes.
    """

    def __init__(
        self, engines: Iterable[Engine | str], *, fallback: bool = True, policy: str = "order"
    ) -> None:
        if isinstance(engines, str | Engine):
            raise TypeError("engines must be a list of engines or specs, not a single one")
        sources = [each if isinstance(each, Engine | Plan) else _planned(each) for each in engines]
        if not sources:
            raise InvalidInput("a metaslot needs at least one engine")
        self._policy = one_of(policy, POLICIES, "policy")
        self._members = members = Members(sources, of_type(fallback, bool, "fallback"))
        self._costs: dict[tuple[str, str], CostTable] = {}
        self._made: weakref.WeakValueDictionary[int, Key] = weakref.WeakValueDictionary()
        # What is weak is for each member to say.
        super().__init__(Dispatcher(members, members.name, Restrictions(allow_weak=True)))
        members.ledger = self._dispatcher.ledger
        members.before_closing = partial(_destroy_all, self._made)

    @property
    def engines(self) -> tuple[Engine, ...]:
        """The members in order, less any that has been away since the metaslot was opened."""
        return tuple(member.opened for member in self._members.all if member.opened)

    def certificates(self) -> list[bytes]:
        """Those of every member, so `EngineUnavailable` while one is away."""
        self._dispatcher.require_open()
        stored = (der for member in self._members.all for der in member.engine.certificates())
        return list(dict.fromkeys(stored))

    def _naming(self, *arguments: Any) -> Naming:
        naming = super()._naming(*arguments)
        _search.require_free(self._members, naming)
        return naming

    def _explain(self, request: Request) -> Explanation:
        self._dispatcher.check(request)
        members = self._members.all if _rules.is_public(request) else self._keepers()
        errand = Errand(_rules.action(request), members, partial(_asking, request))
        costs = self._costs.get((request.operation, _rules.algorithm(request)))
        router = Fastest(self._members, errand, costs) if costs else Router(self._members, errand)
        return router.settle(quietly=True).explain()

    def _generate(self, spec: KeySpec, naming: Naming) -> Any:
        self._dispatcher.require(_rules.request("generate", spec, None))
        if not self._members.holds_keys:
            # So that it can be lent to the others. Failing that, it stays where it is made.
            scratch = Naming.hidden(extractable=True)
            with suppress(Unsupported, PermissionDenied):
                made = self._first(self._members.all, lambda e: e._generate(spec, scratch))
                return self._import(spec, _taken_out(*made.values()), naming)
        members = self._places(self._keepers(), naming)
        made = self._first(members, lambda e: e._generate(spec, naming), f"generate {spec}")
        return self._share(made, naming)

    def _import(self, spec: KeySpec, material: Any, naming: Naming) -> Any:
        self._dispatcher.require(_rules.request("import", spec, None))
        must_stay = self._members.holds_keys and not is_public_key(material)
        members = self._places(self._members.holders if must_stay else self._members.all, naming)

        def store(engine: Engine) -> Any:
            return engine._import(spec, material, naming)

        made = self._first(members, store, f"import {spec}" if must_stay else None)
        [(first, key)] = made.items()
        if not self._members.holds_keys:
            loans_of(key._key).material = material
        elif must_stay and self._policy == "balance":
            _replicate(made, members[members.index(first) + 1 :], store)
        return self._share(made, naming)

    def _find(self, label: str | None, id: bytes | None) -> list[ProviderKey]:
        self._dispatcher.require_open()
        return [*_search.find(self._members, label, id)]

    def _route(
        self, key: ProviderKey, method: str, mechanism: Mechanism | None, referrals: Referrals
    ) -> Route:
        assert isinstance(key, SharedKey)
        request = self._agree(key, method, mechanism)
        reaching = public_route if _rules.is_public(request) else private_route
        reach: Callable[[Member, Referrals], Route] = partial(reaching, key, method, mechanism)
        members = self._members.all
        if method == "unwrap":
            reach, members = partial(self._unwrapping, reach), self._keepers()
        errand = Errand(_rules.action(request), members, reach, referrals, request.mechanism)
        if self._policy != "fastest" or method in ("wrap", "unwrap"):
            return self._settled(self._plain_router(errand))
        name = "sign_many" if method == "sign_many" else request.operation
        costs = self._costs.setdefault((name, _rules.algorithm(request)), CostTable())
        kind = {"sign_many": FastestJobs, "encryptor": FastestStreams, "decryptor": FastestStreams}
        is_secret = isinstance(key.spec, AES | HMACKey)
        shift = _SIZE_BITS_IGNORED_FOR_SECRET_KEYS if is_secret else _SIZE_BITS_IGNORED_FOR_PAIRS
        data = 1 if request.operation == "verify" else 0
        return self._settled(kind.get(method, Fastest)(self._members, errand, costs, data, shift))

    def _service(self, operation: str, algorithm: str, referrals: Referrals) -> Route:
        restrictions = self._dispatcher.restrictions
        self._dispatcher.call(operation, restrictions.check_words, operation, algorithm)
        errand = Errand(
            f"give {algorithm} {'digests' if operation == 'digest' else 'bytes'}",
            self._members.all,
            partial(service_route, operation, algorithm),
            referrals,
        )
        if self._policy == "fastest" and operation == "digest":
            costs = self._costs.setdefault((operation, algorithm), CostTable())
            shift = _SIZE_BITS_IGNORED_FOR_SECRET_KEYS
            return self._settled(Fastest(self._members, errand, costs, shift=shift))
        return self._settled(self._plain_router(errand))

    def _plain_router(self, errand: Errand) -> Router:
        return (Balancer if self._policy == "balance" else Router)(self._members, errand)

    def _settled(self, router: Router) -> Route:
        router.workers = self._dispatcher.workers
        return router.settle()

    def _keepers(self) -> list[Member]:
        """The members on which a private or secret key may be made."""
        return self._members.holders or self._members.all

    def _places(self, members: list[Member], naming: Naming) -> list[Member]:
        return [each for each in members if each.stores_keys or not naming.options.persistent]

    def _first(
        self, members: Sequence[Member], make: Callable[[Engine], T], action: str | None = None
    ) -> dict[Member, T]:
        """An outage is not got round: the key would be made somewhere that was not meant."""
        refusals: list[str] = []
        reasons: list[str] = []
        for member in members:
            try:
                made = make(member.engine)
            except Unsupported as error:
                if not self._members.fallback:
                    raise
                refusals.append(str(error))
                reasons.append(f"{member.name}: {reason_of(error)}")
                continue
            if reasons and action:
                self._members.announce(action, member, "; ".join(reasons))
            return {member: made}
        why = "; ".join(refusals) or "none of them stores keys"
        raise Unsupported(f"no member of the metaslot that may have the key takes it: {why}")

    def _share(self, replicas: dict[Member, Key], naming: Naming) -> Key:
        if not naming.options.persistent:
            self._made.update({object.__hash__(key): key for key in replicas.values()})
        return self._adopt(SharedKey(replicas, may_move=not self._members.holds_keys))

    def _unwrapping(
        self, reach: Callable[[Member, Referrals], Route], member: Member, referrals: Referrals
    ) -> Route:
        def unwrap(route: Route, blob: bytes, spec: KeySpec, naming: Naming) -> Any:
            if not self._members.holds_keys:
                scratch = route.run(blob, spec, Naming.hidden(extractable=True))
                return self._import(spec, _taken_out(scratch), naming)
            if not self._places([member], naming):
                raise Unsupported("it cannot store keys")
            return self._share({member: route.run(blob, spec, naming)}, naming)

        return Adapted(reach(member, referrals), unwrap)


class _Answer(Route):
    """Stands for the route that a member would give a key of some spec."""

    def __init__(self, explanation: Explanation) -> None:
        self._explanation = explanation

    def explain(self) -> Explanation:
        return self._explanation


def _asking(request: Request, member: Member, referrals: Referrals) -> Route:
    inner = member.engine._explain(request)
    reason = "; ".join(filter(None, [referrals[-1].fallback_reason, inner.fallback_reason]))
    name = inner.engine if isinstance(member.engine, Metaslot) else member.name
    return _Answer(Explanation(name, reason or None))


def _planned(spec: object) -> Plan:
    if not isinstance(spec, str):
        raise TypeError(f"a member must be an engine or a spec, not {type(spec).__name__}")
    return plan(spec, {})


def _taken_out(scratch: Key) -> Any:
    try:
        return scratch._dispatcher.call("export a key", scratch._key.export)
    finally:
        scratch.destroy()


def _replicate(
    made: dict[Member, Key], members: Sequence[Member], store: Callable[[Engine], Key]
) -> None:
    """On all that take the key, or on none."""
    try:
        for member in members:
            with suppress(Unsupported):
                made[member] = store(member.engine)
    except BaseException:
        for key in made.values():
            with suppress(Error):
                key.destroy()
        raise


def _destroy_all(keys: weakref.WeakValueDictionary[int, Key]) -> None:
    for reference in keys.valuerefs():
        with suppress(Error):
            if key := reference():
                key.destroy()
