"""The backend of an engine that has one provider. No other code calls a provider."""

from __future__ import annotations

import logging
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, TypeVar, TypeVarTuple

from ..._algorithms import family_of
from ..._algorithms.base import Mechanism
from ..._errors import Error, InvalidSignature, Timeout, raised_by_signal_handler, reworded
from ..._util.threads import host_cpus
from ...provider import Prediction, Provider, ProviderKey, Request
from ..aes_modes import close_cipher
from ..calls.deadline import Deadline, shortest
from ..calls.events import note
from ..calls.statistics import Counter, Statistics
from ..key_state import KeyState, KeyTemplate, Material, ProviderKeyState
from ..operations import (
    SIGN_MANY,
    UNWRAP,
    AnyOperation,
    Operation,
    WrappedKey,
    algorithm_of,
    creation_request,
)
from ..signatures import HostCheck, SignedMessage
from .interface import Backend, Settings
from .provider_routes import (
    BatchRoute,
    ChunkRoute,
    DigestRoute,
    Endpoint,
    ItemByItemRoute,
    ProviderRoute,
)
from .restrictions import Restrictions
from .routes import AnyRoute, Explanation, Hops, Route, WrappedRoute, fallback_reasons
from .streams import StreamRoute

R = TypeVar("R")
Args = TypeVarTuple("Args")

log = logging.getLogger("cryptoframe")


class ProviderBackend(Backend[ProviderKeyState]):
    def __init__(self, provider: Provider, name: str, settings: Settings) -> None:
        super().__init__(name, settings, provider.concurrency or host_cpus())
        self.provider = provider
        self.holds_keys, self.stores_keys = provider.holds_keys, provider.stores_keys
        self.declares_holds_keys = _declares_holds_keys(provider)
        self._batch_size = provider.batch_size
        self._counters = _Counters(name, self.statistics, self.restrictions)
        provider.metered = self._counters.metered  # type: ignore[method-assign]
        # The keys that are not persistent. Those with a name last until they are destroyed.
        self._temporary: weakref.WeakValueDictionary[int, ProviderKeyState]
        self._temporary = weakref.WeakValueDictionary()
        self._named: set[KeyState] = set()
        self._unclosed = [provider]

    def _route(
        self,
        operation: Operation[R, *Args],
        key: ProviderKeyState,
        request: Request,
        mechanism: Mechanism | None,
        hops: Hops,
    ) -> Route[R, *Args]:
        self.require(replace(request, key=key.provider_key), operation)
        endpoint = self._endpoint(key, operation.name, algorithm_of(request), hops)
        route = self._key_route(operation, key, request, endpoint, hops)
        route.mechanism, route.batch_size = mechanism, self._batch_size
        return route

    def _key_route(
        self,
        operation: AnyOperation,
        key: ProviderKeyState,
        request: Request,
        endpoint: Endpoint,
        hops: Hops,
    ) -> AnyRoute:
        prepared = partial(self._prepared, endpoint, hops)
        checked = partial(self._checked, key, request, endpoint.counter)
        if operation.each and self._batch_size == 1:
            if operation is SIGN_MANY and self._signs_chunks(key, hops):
                return ChunkRoute(endpoint, prepared(checked(operation)))
            each = checked(operation.each)
            return ItemByItemRoute(
                endpoint, prepared(each if operation is SIGN_MANY else partial(_is_valid, each))
            )
        function = checked(operation)
        if operation.each:
            return BatchRoute(endpoint, prepared(function))
        if operation.streamed:
            deadline = self._deadline_for(hops)
            return StreamRoute(endpoint, prepared(function, close_cipher), deadline)
        if operation is not UNWRAP:
            return ProviderRoute(endpoint, prepared(function))
        route = ProviderRoute(
            endpoint, prepared(function, lambda late: late.provider_key.destroy())
        )

        def unwrap(wrapped: WrappedKey, mechanism: Mechanism | None) -> KeyState:
            self.require_storage(wrapped.template)
            self.call("unwrap", self.restrictions.check_key_strength, wrapped.template.spec)
            return self._keep(route.run(wrapped, mechanism), wrapped.template)

        return WrappedRoute(route, unwrap)

    def _checked(
        self, key: ProviderKeyState, request: Request, counter: Counter, operation: AnyOperation
    ) -> Callable[..., Any]:
        """Return the provider's function, with the host's checks if it signs or verifies."""
        function = operation.function(key)
        if operation.name not in ("sign", "verify") or key.family.secret:
            return function
        check = HostCheck(self.provider, key, request, partial(counter.add, 0, count=0, errors=1))
        if operation.name == "sign":
            return partial(check.sign_batch if operation.each else check.sign, function)
        return partial(check.verify_batch if operation.each else check.verify, function)

    def _signs_chunks(self, key: ProviderKeyState, hops: Hops) -> bool:
        """A chunk may be of any length, so under a deadline each message is a call of its own."""
        overrides = type(key.provider_key).sign_batch is not ProviderKey.sign_batch
        return overrides and not self._deadline_for(hops)

    def digest_route(self, hash: str, hops: Hops = ()) -> Route[bytes, bytes, str]:
        self.call("digest", self.restrictions.check_words, "digest", hash)
        endpoint = self._endpoint(None, "digest", hash, hops)
        return DigestRoute(endpoint, self._prepared(endpoint, hops, self.provider.digest))

    def random_route(self, hops: Hops = ()) -> Route[bytes, int]:
        self.call("random", self.restrictions.check_words, "random")
        endpoint = self._endpoint(None, "random", "random", hops)
        return ProviderRoute(endpoint, self._prepared(endpoint, hops, self.provider.random))

    def explain(self, request: Request) -> Explanation:
        self.check(request)
        return Explanation(self.name, None)

    def predict(self, request: Request, size: int, threads: int) -> Prediction | None:
        return self.call("predict", self.provider.predict, request, size, threads)

    def ping(self) -> None:
        self.call("get an answer", self.provider.ping)

    def create(self, template: KeyTemplate, material: Material | None = None) -> ProviderKeyState:
        spec, provider = template.spec, self.provider
        name = "generate" if material is None else "import"
        self.require_storage(template)
        self.require(creation_request(name, spec, template.options))
        make: Callable[..., ProviderKey]
        if material is None:
            make = partial(provider.generate_key, spec)
            if warning := family_of(spec).generation_warning(spec):
                log.warning("%s", warning)
        elif isinstance(material, bytes):
            make = partial(provider.import_secret, spec, material)
        else:
            make = partial(provider.import_key, material)
        made = self.call(
            f"{name} {spec}", make, template.options, discard=lambda key: key.destroy()
        )
        return self._keep(ProviderKeyState.of(made), template)

    def find(self, label: str | None, id: bytes | None) -> list[ProviderKeyState]:
        stored = self.call("look for keys", lambda: list(self.provider.find_keys(label, id)))
        return [
            key
            for key in (*map(ProviderKeyState.of, stored), *self._temporary_keys())
            if label in (None, key.options.label) and id in (None, key.options.id)
        ]

    def find_named_in_spec(self) -> list[ProviderKeyState] | None:
        def find() -> list[ProviderKeyState] | None:
            found = self.provider.keys_named_in_spec()
            return None if found is None else [ProviderKeyState.of(key) for key in found]

        return self.call("look for keys", find)

    def export(self, key: ProviderKeyState) -> Material:
        key.require_extractable()
        return self.call("export a key", key.provider_key.export)

    def host_copy(self, key: ProviderKeyState) -> Material:
        key.require_undestroyed()
        return key.material or self.call("copy a key", key.provider_key.host_copy)

    def rename(self, key: ProviderKeyState, label: str) -> None:
        key.require_undestroyed()
        self.call("rename a key", key.provider_key.set_label, label)
        key.options = replace(key.options, label=label)
        if id(key) in self._temporary:
            self._named.add(key)

    def destroy(self, key: ProviderKeyState) -> None:
        key.require_undestroyed()
        self.call("destroy a key", key.provider_key.destroy)
        key.mark_destroyed()
        self._named.discard(key)

    def uri(self, key: ProviderKeyState) -> str | None:
        return self.call("give a key's URI", key.provider_key.pkcs11_uri)

    def chain(self, key: ProviderKeyState) -> list[bytes]:
        if not key.options.persistent:
            return key.chain
        return self.call("read certificates", key.provider_key.certificate_chain)

    def set_chain(self, key: ProviderKeyState, chain: list[bytes]) -> None:
        key.require_undestroyed()
        if key.options.persistent:
            self.call("store certificates", key.provider_key.set_certificate_chain, chain)
        else:
            key.chain = chain

    def certificates(self) -> list[bytes]:
        stored = self.call("list certificates", lambda: list(self.provider.stored_certificates()))
        return stored + [der for key in self._temporary_keys() for der in key.chain]

    def _release(self) -> None:
        try:
            provider = self._unclosed.pop()  # atomic: of several threads, one gets it
        except IndexError:
            return

        def close() -> None:
            if self.deadline:  # a key that is being made late must be destroyed first
                self.deadline.wait_for_discards()
            provider.close()

        try:
            # It has its own deadline, so that it is tried however many calls are stuck.
            Deadline(self.deadline.seconds).call(close) if self.deadline else close()
        except Timeout as error:
            raise reworded(error, f"{self.name} did not close: {error}") from None
        except Exception as error:
            if raised_by_signal_handler(error):
                raise
            raise Error(f"{self.name} did not close cleanly: {error}") from error
        finally:
            self._named.clear()

    def _check(self, request: Request) -> None:
        super()._check(request)
        self.provider.check(request)

    def _keep(self, key: ProviderKeyState, template: KeyTemplate) -> ProviderKeyState:
        key.restrict_to(template)
        if template.listed and not template.options.persistent:
            self._temporary[id(key)] = key
            if template.named:
                self._named.add(key)
        return key

    def _temporary_keys(self) -> Iterable[ProviderKeyState]:
        keys = (reference() for reference in self._temporary.valuerefs())
        return (key for key in keys if key and not key.destroyed)

    def _endpoint(self, key: KeyState | None, name: str, algorithm: str, hops: Hops) -> Endpoint:
        explanation = Explanation(hops[-1].member if hops else self.name, fallback_reasons(hops))
        return Endpoint(self, key, self._counters.get(name, algorithm, hops), explanation)

    def _deadline_for(self, hops: Hops) -> Deadline | None:
        return shortest(self.deadline, *(hop.deadline for hop in hops))

    def _prepared(
        self,
        endpoint: Endpoint,
        hops: Hops,
        function: Callable[..., Any],
        discard: Callable[[Any], object] | None = None,
    ) -> Callable[..., Any]:
        """Add the deadline and the notes for `on_event`. Without those, a call pays for neither."""
        deadline, served = self._deadline_for(hops), endpoint.explanation

        def timed(*arguments: object) -> Any:
            if deadline is None:
                return function(*arguments)
            return deadline.call(partial(function, *arguments), discard)

        def observed(*arguments: object) -> Any:
            algorithm = endpoint.counter.algorithm
            note(engine=served.engine, fallback_reason=served.fallback_reason, algorithm=algorithm)
            return timed(*arguments)

        if self.observer or any(hop.observed for hop in hops):
            return observed
        return timed if deadline else function


class _Counters:
    def __init__(self, engine: str, statistics: Statistics, restrictions: Restrictions) -> None:
        self._engine, self._statistics, self._restrictions = engine, statistics, restrictions
        self._counters: dict[tuple[str, str, Hops], Counter] = {}

    def get(self, operation: str, algorithm: str, hops: Hops) -> Counter:
        """Return the counter, which is in the statistics of every metaslot on the way too."""
        new = Counter(operation, algorithm)
        counter = self._counters.setdefault((operation, algorithm, hops), new)
        if counter is new:
            self._statistics.include(self._engine, None, new)
            for depth, hop in enumerate(hops):
                hop.statistics.include(hops[-1].member, fallback_reasons(hops[depth:]), new)
        return counter

    @contextmanager
    def metered(self, request: Request) -> Iterator[None]:
        self._restrictions.check_lists(request)
        start, errors = perf_counter(), 1
        try:
            yield
            errors = 0
        finally:
            counter = self.get(request.operation, algorithm_of(request), ())
            counter.add(perf_counter() - start, errors=errors)


def _is_valid(verify: Callable[..., None], pair: SignedMessage, mechanism: Mechanism) -> bool:
    try:
        verify(*pair, mechanism)
    except InvalidSignature:
        return False
    return True


def _declares_holds_keys(provider: Provider) -> bool:
    owners = (provider, *(kind for kind in type(provider).__mro__ if kind is not Provider))
    return any("holds_keys" in getattr(owner, "__dict__", ()) for owner in owners)
