"""Storing a key that comes from elsewhere, so that a step that was killed can be run again."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace

from ...._algorithms import family_of
from ...._algorithms.base import KeySpec, Mechanism
from ...._errors import Error, InvalidInput, KeyExists, PermissionDenied, Unsupported
from ....provider import KeyOptions
from ... import operations as ops
from ...backends.interface import AnyBackend
from ...key_state import KeyState, KeyTemplate
from .comparing import Comparison, halves_match
from .wrapping import destroyed_after, destroyed_on_error, unwrap_new


@dataclass(frozen=True)
class Delivery:
    """A key on its way to an engine, with its certificates."""

    backend: AnyBackend
    template: KeyTemplate
    make: Callable[[KeyTemplate], KeyState]
    """Makes the key on the engine, as any template describes it."""
    chain: Sequence[bytes] = ()
    original: Comparison | None = None
    """What the new key is compared with. Without this, `make` must check the key itself."""
    public_only: bool = False
    to_service: bool = False
    """A key service chooses a key's id, keeps no certificates, and has no wrappable keys."""

    def store(self, *, repeatable: bool, must_confirm: bool = False) -> KeyState:
        """Make the key and store its chain, or finish an earlier call that was cut short.

        If the same key is already there and lacks nothing, that is `KeyExists` unless the step is
        `repeatable`. A step on a token must be, because it can be killed after the key is complete.
        """
        backend, chain = self.backend, [] if self.to_service else list(self.chain)
        try:
            key = self.make(self.template)
        except KeyExists:
            if not (repeatable or chain) or not (earlier := self.stored_earlier()):
                raise
            if chain and not backend.chain(earlier):
                backend.set_chain(earlier, chain)
            elif not repeatable:
                raise
            return earlier
        with destroyed_on_error(backend, key):
            if self.original or must_confirm:
                self.confirm(key, required=must_confirm)
            if chain:
                backend.set_chain(key, chain)
        return key

    def stored_earlier(self) -> KeyState | None:
        """Return the stored key with these names and options, if it is provably this key."""
        asked = self.template.options
        found: list[KeyState] = self.backend.find(asked.label, None if asked.any_id else asked.id)
        for key in found:
            if self._is_as_asked(key) and self._is_this(key):
                key.resumed = True
                return key
        return None

    def confirm(self, key: KeyState, *, required: bool) -> None:
        """Raise if a key is not the delivered one or, where that is required, cannot be tested."""
        verdict = self._is_this(key)
        if verdict is False:
            raise Error(f"{self.backend.name} did not keep {key} as it was given")
        if verdict is None and required:
            raise Unsupported(f"{self.backend.name} cannot use {key}, and so cannot confirm it")

    def losses(self, key: KeyState | None, keeps: Callable[[str], bool] = bool) -> list[str]:
        """Say what the stored key lacks of the original.

        Given None, say what a new key would lack, on an engine that `keeps` only some uses.
        """
        chain, spec = list(self.chain[:1]), self.template.spec
        usage = self.template.options.usage or family_of(spec).full_usage
        has_other = chain and key and key.resumed and self.backend.chain(key)[:1] != chain
        is_sealed = self.to_service and not self.template.options.extractable
        lacks = {
            "its id": self.to_service,
            "its certificates": chain and (self.to_service or has_other),
            "its permission to be wrapped": is_sealed,
        }
        unusable = sorted(usage - (key.usage if key else set(filter(keeps, usage))))
        return [*filter(lacks.get, lacks), *(f"its usage {use!r}" for use in unusable)]

    def sample(self) -> AbstractContextManager[KeyState]:
        """Make a temporary copy of the key, which can be compared with others."""
        spec, usage = self.template.spec, self.template.options.usage
        if usage and "unwrap" in usage and family_of(spec).secret:
            usage |= {"wrap"}  # A key that may only unwrap has no output to compare.
        return destroyed_after(self.backend, self.make(KeyTemplate.unlisted(spec, usage=usage)))

    def _is_as_asked(self, stored: KeyState) -> bool:
        asked, has = self.template.options, stored.options
        usage = stored.family.full_usage if asked.usage is None else asked.usage
        protection = asked.extractable, asked.wrappable or asked.extractable
        return (
            (has.persistent, has.label) == (True, asked.label)
            and (stored.spec, stored.public_only) == (self.template.spec, self.public_only)
            and (stored.usage <= usage if asked.any_usage else stored.usage == usage)
            and (stored.public_only or protection == (has.extractable, stored.wrappable))
        )

    def _is_this(self, key: KeyState) -> bool | None:
        backend = self.backend
        verdict = self.original.matches(backend, key) if self.original else None
        with suppress(Unsupported, PermissionDenied):
            if verdict is None:
                with self.sample() as sample:
                    verdict = Comparison(backend, sample).matches(backend, key)
            if verdict and key.public and not key.public_only:
                return halves_match(backend, key)
            return verdict
        return None


def unwrap(
    backend: AnyBackend,
    unwrapping: KeyState,
    wrapped: ops.WrappedKey,
    mechanism: Mechanism | None = None,
) -> KeyState:
    """Unwrap a key. If a token already has this very key as it is asked for, return that one."""
    public = wrapped.public

    def make(template: KeyTemplate) -> KeyState:
        key = unwrap_new(backend, unwrapping, wrapped.blob, template, mechanism, public)
        with destroyed_on_error(backend, key):
            if public and not (key.public == public and halves_match(backend, key)):
                raise InvalidInput("public_key is not the public half of the wrapped key")
        return key

    return Delivery(backend, wrapped.template, make).store(repeatable=backend.holds_keys)


def template_like(spec: KeySpec, options: KeyOptions) -> KeyTemplate:
    """Return the template for a key's copy. A key that has no id gets one."""
    id = options.id or os.urandom(16)
    return KeyTemplate(spec, replace(options, id=id, any_id=not options.id, any_usage=False), True)
