"""What the framework knows about each key, and about one that is to be made."""

from __future__ import annotations

import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypedDict

from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes, PublicKeyTypes

from .._algorithms import family_of
from .._algorithms.base import KeySpec
from .._algorithms.family import PRIVATE_COUNTERPART
from .._errors import Error, InvalidInput, KeyNotFound, PermissionDenied
from .._util.arguments import MAX_NAME_BYTES, Buffer, as_bytes, as_label, of_type
from ..provider import KeyOptions, ProviderKey

Material = PrivateKeyTypes | PublicKeyTypes | bytes
"""pyca's key, or a secret key's value."""

_ID_BYTES = 16


class KeyArguments(TypedDict, total=False):
    """The options of every method that makes a key. `Engine.generate_key` describes them."""

    label: str | None
    id: Buffer | None
    persistent: bool
    extractable: bool
    wrappable: bool
    usage: Iterable[str] | None


@dataclass(frozen=True)
class KeyTemplate:
    """A key that is to be generated, imported or unwrapped."""

    spec: KeySpec
    options: KeyOptions
    named: bool = False
    """Whether the caller gave a label or an id, and so may look for the key again."""
    listed: bool = True
    """Whether a search may find the key."""
    beside: KeyState | None = None
    """A key of the same engine that this one must be able to wrap, or be wrapped by."""

    @staticmethod
    def from_arguments(spec: KeySpec, given: KeyArguments) -> KeyTemplate:
        """Check a caller's options, and fill in their defaults."""
        for unknown in sorted(given.keys() - KeyArguments.__annotations__):
            raise TypeError(f"got an unexpected keyword argument {unknown!r}")
        of_type(spec, KeySpec, "spec")
        label, id, usage = given.get("label"), given.get("id"), given.get("usage")
        extractable = of_type(given.get("extractable", False), bool, "extractable")
        options = KeyOptions(
            label=as_label(label),
            id=os.urandom(_ID_BYTES) if id is None else as_bytes(id, "id", MAX_NAME_BYTES),
            any_id=id is None,
            persistent=of_type(given.get("persistent", False), bool, "persistent"),
            extractable=extractable,
            wrappable=of_type(given.get("wrappable", False), bool, "wrappable") and not extractable,
            usage=_as_usage(usage, spec),
            any_usage=usage is None,
        )
        if not options.id:
            raise InvalidInput("id is empty", hint="leave it out to get a random one")
        return KeyTemplate(spec, options, named=label is not None or id is not None)

    @staticmethod
    def unlisted(spec: KeySpec, **options: Any) -> KeyTemplate:
        """Return a template for a temporary key of the framework's own, which no search finds."""
        return KeyTemplate(
            spec, KeyOptions(id=os.urandom(_ID_BYTES), any_id=True, **options), listed=False
        )


class KeyState(ABC):
    """One key, shared by all the `Key` objects that stand for it."""

    def __init__(self, like: ProviderKey | KeyState) -> None:
        self.spec: KeySpec = like.spec
        self.options: KeyOptions = like.options
        self.public: PublicKeyTypes | None = like.public
        self.public_only: bool = like.public_only
        self.verify_hint: str | None = like.verify_hint
        self.opaque: bool = like.opaque
        self.family = family_of(self.spec)
        self.destroyed = False
        self.resumed = False
        """Whether a call found this key already stored, so that undoing the call must keep it."""
        self.copies: dict[tuple[Any, bool], KeyState] = {}
        """The copies that metaslots have made, by backend and by whether they are only public."""
        self.material: Material | None = None
        """Kept if a metaslot imported the key, so that it need not ask the engine for it."""

    @abstractmethod
    def is_same_as(self, other: Any) -> bool:
        """Return whether another state from the same engine stands for the same key."""

    @property
    def usage(self) -> frozenset[str]:
        usage = self.options.usage
        return self.family.full_usage if usage is None else usage

    @property
    def wrappable(self) -> bool:
        return self.options.wrappable or self.options.extractable

    def may(self, operation: str) -> bool:
        return self.family.usage_for(operation) in self.usage

    def require_undestroyed(self) -> None:
        if self.destroyed:
            raise KeyNotFound(f"{self} has been destroyed")

    def require_usage(self, operation: str) -> None:
        if not self.may(operation):
            usage = ", ".join(sorted(self.usage)) or "empty"
            raise PermissionDenied(
                f"{self} may not {operation}: its usage is {usage}",
                hint=f"use a key that was made with {self.family.usage_for(operation)!r} in usage",
                needs="usage",
            )

    def require_extractable(self) -> None:
        self.require_undestroyed()
        if not self.options.extractable:
            raise PermissionDenied(
                f"{self} cannot leave its engine in clear",
                hint="only a key that was made with extractable=True can",
                needs="extractable",
            )

    def require_wrappable(self) -> None:
        self.require_undestroyed()
        if not self.wrappable:
            raise PermissionDenied(
                f"{self} cannot leave its engine",
                hint="only a key that was made with wrappable=True or extractable=True can",
                needs="wrappable",
            )

    def mark_destroyed(self) -> None:
        """Mark the key as destroyed, and destroy its copies."""
        self.destroyed, self.material = True, None
        copies, self.copies = self.copies, {}
        for (holder, _), copy in list(copies.items()):
            with suppress(Error):
                holder.destroy(copy)
            copy.mark_destroyed()

    def __str__(self) -> str:
        label = self.options.label
        return f"the {self.spec} key {repr(label) if label else f'with id {self.options.id.hex()}'}"


class ProviderKeyState(KeyState):
    """A key of one provider."""

    def __init__(self, provider_key: ProviderKey) -> None:
        super().__init__(provider_key)
        self.provider_key = provider_key
        self.chain: list[bytes] = []
        """The certificates of a key that is not persistent. The provider keeps the others."""

    @staticmethod
    def of(provider_key: ProviderKey) -> ProviderKeyState:
        """Return the one state of this object, which a provider may hand out more than once."""
        state = _states.setdefault(id(provider_key), ProviderKeyState(provider_key))
        if provider_key.options.persistent:  # Another process may have renamed the key.
            state.options, state.verify_hint = provider_key.options, provider_key.verify_hint
        return state

    def is_same_as(self, other: ProviderKeyState) -> bool:
        return self.provider_key.is_same_as(other.provider_key)


# A state keeps its provider's key alive, so no id is reused while it is in here.
_states: weakref.WeakValueDictionary[int, ProviderKeyState] = weakref.WeakValueDictionary()


def _as_usage(usage: Iterable[str] | None, spec: KeySpec) -> frozenset[str] | None:
    family = family_of(spec)
    if usage is None:
        return None if family.default_usage == family.full_usage else family.default_usage
    if isinstance(usage, str | bytes) or not isinstance(usage, Iterable):
        raise TypeError(f'usage must be a set such as {{"sign"}}, not {type(usage).__name__}')
    words, possible = {of_type(word, str, "each usage") for word in usage}, family.full_usage
    # A word such as "verify" is ignored beside "sign", which allows verifying anyway.
    words -= {word for word in words - possible if PRIVATE_COUNTERPART.get(word) in words}
    if not words or words - possible:
        given = ", ".join(sorted(words - possible)) or "nothing"
        raise InvalidInput(
            f"the usage of {spec} keys is one or more of {', '.join(sorted(possible))}, not {given}"
        )
    return frozenset(words)
