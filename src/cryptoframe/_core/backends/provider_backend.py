"""The backend of an engine that has one provider."""

import logging
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

from ..._algorithms import family_of
from ..._algorithms.base import Mechanism
from ..._concurrency import host_cpus
from ..._errors import Error, Timeout, raised_by_signal_handler, reworded
from ...provider import Provider, ProviderKey, Request
from ..calls.statistics import Counter
from ..key_state import KeyState, KeyTemplate, Material, ProviderKeyState
from ..operations import SIGN_MANY, UNWRAP, AnyOperation, WrappedKey, algorithm_of, as_provider_sees
from ..signatures import HostCheck
from .endpoint import Endpoint, Function
from .interface import Backend, EngineSettings
from .routes import AnyRoute, BulkRoute, Explanation, Hops, Route
from .streams import stream_opener

log = logging.getLogger("cryptoframe")


class ProviderBackend(Backend[ProviderKeyState]):
    provider: Provider

    def __init__(self, provider: Provider, name: str, settings: EngineSettings) -> None:
        super().__init__(name, settings, provider.concurrency or host_cpus())
        self.provider = provider
        self.holds_keys, self.stores_keys = provider.holds_keys, provider.stores_keys
        self.cooperative, self.billed = provider.cooperative, provider.billed
        provider.metered = self._metered  # type: ignore[method-assign]
        # The keys that are not persistent. Those with a name last until they are destroyed.
        self._temporary = weakref.WeakValueDictionary[int, ProviderKeyState]()
        self._named: set[KeyState] = set()
        self._unclosed = [provider]

    def _route(
        self, operation: AnyOperation, key: ProviderKeyState, request: Request, hops: Hops
    ) -> AnyRoute:
        self.require(replace(request, key=key.provider_key), operation)
        engine = self._served_by(request)
        endpoint = Endpoint(self, key, engine, operation.name, algorithm_of(request), hops)
        checked = partial(self._checked, key, request, endpoint.counter)
        if operation.each:
            # Long lists are signed faster, but might not be signed within a deadline.
            has_time = operation is SIGN_MANY and not endpoint.deadline
            size = (has_time and key.provider_key.sign_batch_size) or self.provider.batch_size
            if size > 1:
                run = endpoint.in_batches(checked(operation), size)
            elif has_time and type(key.provider_key).sign_batch is not ProviderKey.sign_batch:
                run = endpoint.in_batches(checked(operation), sys.maxsize)
            else:
                run = endpoint.item_by_item(checked(operation.each))
            workers = self.workers
            return BulkRoute(
                run, endpoint.explain, workers=workers, batch_size=size, concurrency=workers.limit
            )
        if operation.streamed:
            run = stream_opener(endpoint, checked(operation))
        elif operation is UNWRAP:
            unwrap = endpoint.single(checked(operation), lambda late: late.provider_key.destroy())
            run = partial(self._unwrap, unwrap)
        else:
            run = endpoint.single(checked(operation))
        return Route(run, endpoint.explain)

    def _checked(
        self, key: ProviderKeyState, request: Request, counter: Counter, operation: AnyOperation
    ) -> Function:
        """Return the provider's function, with the host's checks if it signs or verifies."""
        function: Function = operation.bind(key.provider_key, request.mechanism)
        if not operation.checked or key.family.secret:
            return function
        check = HostCheck(self.provider, key, request, partial(counter.add, 0, count=0, errors=1))
        if operation.name == "sign":
            return partial(check.sign_batch if operation.each else check.sign, function)
        return partial(check.verify_batch if operation.each else check.verify, function)

    def _unwrap(self, unwrap: Function, wrapped: WrappedKey, mechanism: Mechanism) -> KeyState:
        self.call("unwrap", self.restrictions.check_key_strength, wrapped.template.spec)
        return self._keep(unwrap(wrapped, mechanism), wrapped.template)

    def keyless_route(self, operation: str, algorithm: str, hops: Hops = ()) -> AnyRoute:
        self.call(operation, self.restrictions.check_words, operation, algorithm)
        endpoint = Endpoint(self, None, self.name, operation, algorithm, hops)

        def explain() -> Explanation:
            if operation == "digest":  # `Provider.check` is not asked about digests, so try one.
                self.call(operation, self.provider.digest, b"", algorithm)
            return endpoint.explain()

        provider = self.provider
        run = provider.digest if operation == "digest" else lambda n, _: provider.random(n)
        return Route(endpoint.single(run), explain)

    def explain(self, request: Request) -> Explanation:
        self.check(request)
        return Explanation(self._served_by(request), None)

    def _served_by(self, request: Request) -> str:
        """Return the name of the engine that does the work."""
        is_public = family_of(request.spec).is_public(request.operation)
        return "software" if is_public and self.provider.public_on_host else self.name

    def ping(self) -> None:
        self.call("get an answer", self.provider.ping)

    def create(self, template: KeyTemplate, material: Material | None = None) -> ProviderKeyState:
        spec, options, provider = template.spec, template.options, self.provider
        name = "generate" if material is None else "import"
        self.require_storage(template)
        self.require(Request(operation=name, spec=spec, options=options))
        make: Callable[..., ProviderKey]
        if material is None:
            make = partial(provider.generate_key, spec)
            if warning := family_of(spec).generation_warning(spec):
                log.warning("%s", warning)
        elif isinstance(material, bytes):
            make = partial(provider.import_secret, spec, material)
        else:
            make = partial(provider.import_key, material)
        made = self.call(f"{name} {spec}", make, options, discard=lambda late: late.destroy())
        return self._keep(ProviderKeyState.of(made), template)

    def import_wrapped(self, template: KeyTemplate, blob: bytes, oaep: Any) -> ProviderKeyState:
        make = partial(self.provider.import_wrapped, template.spec, blob, oaep, template.options)
        made = self.call(f"import {template.spec}", make, discard=lambda late: late.destroy())
        return self._keep(ProviderKeyState.of(made), template)

    def find(self, label: str | None, id: bytes | None) -> list[ProviderKeyState]:
        reported = self.provider.left_out
        stored = self.call("look for keys", lambda: list(self.provider.find_keys(label, id)))
        if (left_out := self.provider.left_out) and left_out != reported:
            text = "%s cannot list %d of its keys, such as %s: %s"
            log.warning(text, self.name, len(left_out), *min(left_out.items()))
        return [
            key
            for key in (*map(ProviderKeyState.of, stored), *self._temporary_keys())
            if label in (None, key.options.label, *key.provider_key.other_names)
            and id in (None, key.options.id, *key.provider_key.other_names)
        ]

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
            provider = self._unclosed.pop()  # Only one of several threads gets it.
        except IndexError:
            return
        try:
            self.deadline.call_last(provider.close) if self.deadline else provider.close()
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
        self.provider.check(as_provider_sees(request))

    def _keep(self, key: ProviderKeyState, template: KeyTemplate) -> ProviderKeyState:
        if template.options.usage is not None:  # It is enforced even if the provider ignores it.
            key.options = replace(key.options, usage=template.options.usage & key.usage)
        if template.listed and not template.options.persistent:
            self._temporary[id(key)] = key
            if template.named:
                self._named.add(key)
        return key

    def _temporary_keys(self) -> Iterable[ProviderKeyState]:
        keys = (reference() for reference in self._temporary.valuerefs())
        return (key for key in keys if key and not key.destroyed)

    @contextmanager
    def _metered(self, request: Request) -> Iterator[None]:
        self.restrictions.check_lists(request)
        start, errors = perf_counter(), 1
        try:
            yield
            errors = 0
        finally:
            row = self.name, request.operation, algorithm_of(request), None
            self.statistics.counter(row).add(perf_counter() - start, errors=errors)
