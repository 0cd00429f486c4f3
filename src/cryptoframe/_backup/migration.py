"""Copying many keys to an engine, with the rules that restoring them shares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from .._core.engine import Engine
from .._core.key_state import KeyState
from .._core.keys import Key, transfer
from .._errors import InvalidInput, KeyExists, Unsupported
from ..provider import KeyOptions


class Arrival(NamedTuple):
    """What became of a key that an engine has accepted."""

    was_there: bool
    lacks: Sequence[str] = ()
    """What the engine's key does not have of the original, such as "its certificates"."""

    @staticmethod
    def of(copy: Key, options: KeyOptions, chain: list[bytes]) -> Arrival:
        return Arrival(copy._key.resumed, transfer.losses(options, chain, copy._backend, copy._key))


class Migration(transfer.Courier):
    """Stores copies of keys on an engine, for the length of a block."""

    def __init__(self, source: Engine, target: Engine) -> None:
        super().__init__(source._backend, target._backend)
        self._engine = target

    def copy(self, key: Key, options: KeyOptions | None = None, *, dry_run: bool) -> Arrival:
        """Copy a key, unless it is already there, or raise why it cannot go."""
        options = options or replace(key._key.options, persistent=True)
        if not (options.label or options.id):
            raise InvalidInput("it has neither a label nor an id, by which a copy could be found")
        if not (answer := self._engine.explain(key.spec)):
            raise Unsupported(f"{self._engine.name} has no use for it: {answer.fallback_reason}")
        prepare = partial(self.prepare, key._key, options, public_only=key._is_public)
        if dry_run:
            return foresee(prepare())
        copy = key._send(self._engine, lambda: finish(prepare()))
        return Arrival.of(copy, options, key.certificates_der())


def finish(delivery: transfer.Delivery) -> KeyState:
    try:
        return delivery.store(repeatable=True, must_confirm=True)
    except KeyExists:
        raise _name_taken(delivery) from None


def foresee(delivery: transfer.Delivery) -> Arrival:
    """Say what `finish` would find, and store nothing."""
    options, find = delivery.template.options, delivery.backend.find
    namesakes = find(options.label, None) if options.label else []
    namesakes += [] if options.any_id else find(None, options.id)
    is_taken = any(each.options.persistent for each in namesakes)
    if is_taken and not delivery.stored_earlier():
        raise _name_taken(delivery)
    return Arrival(is_taken)


def _name_taken(delivery: transfer.Delivery) -> KeyExists:
    return KeyExists(
        f"{delivery.backend.name} has a key with this label or id that differs in its value, names,"
        " usage or protection; that key was left as it is"
    )
