"""Copying keys from one engine to another."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from ...._algorithms import spec_of
from ...._algorithms.aes import AES, KWP
from ...._algorithms.rsa import RSA
from ...._errors import PermissionDenied, Unsupported
from ....provider import KeyOptions, Request
from ... import operations as ops
from ...backends.interface import AnyBackend
from ...key_state import KeyState, KeyTemplate
from .comparing import Comparison
from .delivery import Delivery, template_like
from .wrapping import common_mechanism, destroyed_after, temporary_key, unwrap_new, wrap

_TRANSPORT_PAIR, _TRANSPORT_SECRET = RSA(3072), AES(256)
_WRAP, _UNWRAP = frozenset({"wrap"}), frozenset({"unwrap"})

_Make = Callable[[KeyTemplate], KeyState]


class Courier(ExitStack):
    """Takes keys to an engine under an RSA key of that engine, so that the host never sees them.

    A key service has such a key of its own. Any other engine makes one for the length of the block.
    """

    def __init__(self, source: AnyBackend, target: AnyBackend) -> None:
        super().__init__()
        self._source, self._target = source, target

    def prepare(
        self, key: KeyState, options: KeyOptions, chain: list[bytes], public_only: bool
    ) -> Delivery:
        """Do the source's part of a copy, or raise why the key cannot go. Nothing is sent yet."""
        target, template = self._target, template_like(key.spec, options)
        target.require_storage(template)
        target.require_allowed("import", key.spec)
        if to_service := bool(not public_only and self._service_key):
            options = replace(template.options, any_id=True, any_usage=True, wrappable=False)
            template = replace(template, options=options)
        in_clear = options.extractable and not (self._source.holds_keys and target.holds_keys)
        if public_only or in_clear or to_service:  # A token that does not import may still unwrap.
            target.require(Request(operation="import", spec=key.spec, options=template.options))

        def create(template: KeyTemplate) -> KeyState:
            material = key.public if public_only else self._source.export(key)
            made: KeyState = target.create(template, material)
            return made

        make = create if public_only or in_clear else self._wrapped(key)
        original = Comparison(self._source, key)
        return Delivery(target, template, make, chain, original, public_only, to_service)

    def store(self, delivery: Delivery) -> KeyState:
        return delivery.store(repeatable=self._target.holds_keys)

    def _wrapped(self, key: KeyState) -> _Make:
        """Wrap the key, and return a function that unwraps it on the target."""
        source, target, service = self._source, self._target, self._service_key
        key.require_wrappable()
        if source.holds_keys and not target.holds_keys:
            raise PermissionDenied(
                f"{key} would be in clear on {target.name}",
                hint="only a key that was made with extractable=True can be copied off a token",
                needs="extractable",
            )
        public: Any = service or self._receiver.public
        on_source = partial(temporary_key, source, beside=key)
        with on_source(spec_of(public), public, usage=_UNWRAP) as rsa:
            receiving = [] if service else [(target, ops.UNWRAP, self._receiver)]
            oaep = common_mechanism((source, ops.WRAP, rsa), *receiving)
            if key.family.secret and not service:
                blob = wrap(source, rsa, key, oaep)
                return partial(unwrap_new, target, self._receiver, blob, mechanism=oaep)
            with on_source(_TRANSPORT_SECRET, wrappable=True, usage=_WRAP) as aes:
                wrapped_aes = wrap(source, rsa, aes, oaep)
                blob = wrap(source, aes, key, KWP() if key.family.secret else None)
        if service:
            return partial(target.import_wrapped, blob=wrapped_aes + blob, oaep=oaep)

        def unwrap(template: KeyTemplate) -> KeyState:
            for_aes = KeyTemplate.unlisted(_TRANSPORT_SECRET, usage=_UNWRAP)
            aes = unwrap_new(target, self._receiver, wrapped_aes, for_aes, oaep)
            with destroyed_after(target, aes):
                return unwrap_new(target, aes, blob, template, public=key.public)

        return unwrap

    @cached_property
    def _service_key(self) -> Any:
        return self._target.wrapping_key()

    @cached_property
    def _receiver(self) -> KeyState:
        try:
            return self.enter_context(temporary_key(self._target, _TRANSPORT_PAIR, usage=_UNWRAP))
        except Unsupported as refusal:
            problem = f"{self._target.name} does not take wrapped keys"
            raise Unsupported(
                f"{problem}, which needs a temporary key: {refusal.problem}"
            ) from None
