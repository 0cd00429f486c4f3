"""Storing many keys on an engine, from another engine or from a backup."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Self

from .._algorithms.aes import wrap_mechanism
from .._algorithms.hmac import HMAC
from .._core.engine import Engine
from .._core.key_state import KeyState
from .._core.keys import Key, PrivateKey, SecretKey
from .._core.keys.transfer import Courier, Delivery, destroyed_after, template_like, unwrap_new
from .._errors import (
    DecryptionFailed,
    Error,
    InvalidInput,
    InvalidSignature,
    KeyExists,
    Unsupported,
)
from ..provider import KeyOptions
from .file import AES_KEY, MAC_KEY, METHODS, BackupFile, Entry

_NAME_TAKEN = "a key that differs in value, names, usage or protection has its label or id there"

Arrival = tuple[bool, list[str]]
"""Whether a key was already there, and what it lacks of the original."""


class Migration(Courier):
    """Copies keys within a `with` block. A key that is already there is left as it is."""

    def __init__(self, source: Engine, target: Engine, keys: Sequence[Key], dry_run: bool) -> None:
        super().__init__(source._backend, target._backend)
        self._engine, self._chain_of, self._dry_run = target, chain_reader(keys), dry_run

    def __enter__(self) -> Self:
        self._target.require_storage(template_like(AES_KEY, KeyOptions(persistent=True)))
        if not self._dry_run and (provider := self._target.provider):
            (batch := ExitStack()).enter_context(provider.storing_many())
            self.callback(self._target.call, "finish storing keys", batch.close)
        return self

    def copy(self, key: Key) -> Arrival:
        """Copy a key, or raise why it stays behind."""
        if not (key.label or key.id):
            raise InvalidInput("it has neither a label nor an id, by which a copy could be found")
        return self._copy(key, key._key.options, self._chain_of(key))

    def store(self, delivery: Delivery) -> KeyState:
        try:
            return delivery.store(repeatable=True, must_confirm=True)
        except KeyExists:
            raise KeyExists(_NAME_TAKEN) from None

    def _copy(self, key: Key, options: KeyOptions, chain: list[bytes]) -> Arrival:
        if not self._engine.supports(key.spec):
            raise Unsupported(f"it {self._engine.explain(key.spec)} on {self._engine.name}")
        if self._dry_run:
            return self._foresee(self.prepare(key._key, options, chain, key._is_public))
        copy, lacks = key._send(self._engine, self, options, chain)
        return copy._key.resumed, lacks

    def _foresee(self, delivery: Delivery) -> Arrival:
        options, earlier = delivery.template.options, None
        is_taken = not self._taken.isdisjoint([options.label, not options.any_id and options.id])
        if is_taken and not (earlier := delivery.stored_earlier()):
            raise KeyExists(_NAME_TAKEN)
        supports = partial(self._engine.supports, delivery.template.spec)
        keeps = (lambda use: supports(operation=use)) if delivery.to_service else bool
        return is_taken, delivery.losses(earlier, keeps)

    @cached_property
    def _taken(self) -> set[object]:
        stored = (key for key in self._engine.keys() if key.persistent)
        return {name for key in stored for name in (key.label, key.id) if name}


class Restore(Migration):
    """An authentic backup, which is opened on the unwrapping key's engine.

    Raises:
        DecryptionFailed: The backup was made under another key, or has been altered.
    """

    def __init__(
        self, file: BackupFile, unwrapping: PrivateKey | SecretKey, target: Engine, dry_run: bool
    ) -> None:
        root = _unwrap_root(file, unwrapping)
        try:
            self._transport = root.unwrap(file.transport_key, AES_KEY, usage={"unwrap"})
            root.unwrap(file.mac_key, MAC_KEY).verify(file.mac, file.digest, HMAC("sha256"))
        except (DecryptionFailed, InvalidSignature):
            raise DecryptionFailed("the backup has been damaged or altered") from None
        self.entries = file.entries()
        super().__init__(unwrapping.engine, target, (), dry_run)

    def restore(self, entry: Entry) -> Arrival:
        """Restore a key, or raise why it cannot be restored."""
        delivery, engine = delivery_of(entry, self._transport), self._transport.engine
        if engine is not self._engine:
            options = replace(delivery.template.options, persistent=False)
            made = delivery.make(replace(delivery.template, options=options, listed=False))
            with destroyed_after(engine._backend, made):
                return self._copy(engine._key_object(made), entry.options, entry.chain)
        if self._dry_run:
            with delivery.sample() as sample:
                delivery.confirm(sample, required=True)
            return self._foresee(delivery)
        with engine._auditing("unwrap") as call:
            call.key, call.audit = delivery.template, "from a backup"
            engine._new_key(call, made := self.store(delivery))
        return made.resumed, delivery.losses(made)


def delivery_of(entry: Entry, transport: SecretKey) -> Delivery:
    backend, blob = transport._backend, entry.wrapped
    make = partial(backend.create, material=entry.public)
    if blob:
        make = partial(unwrap_new, backend, transport._key, blob, public=entry.public)
        make = partial(make, mechanism=wrap_mechanism(entry.spec))
    template = template_like(entry.spec, entry.options)
    return Delivery(backend, template, make, entry.chain, public_only=not blob)


def chain_reader(keys: Sequence[Key]) -> Callable[[Key], list[bytes]]:
    """Read the chains now, since a token must search for its certificates again after a change."""
    chain_of = cache(Key.certificates_der)
    with suppress(Error):  # It is raised again when that key's turn comes.
        for key in keys:
            chain_of(key)
    return chain_of


def _unwrap_root(file: BackupFile, key: PrivateKey | SecretKey) -> SecretKey:
    wrong_key = DecryptionFailed(
        f"{key._key} does not open the backup, or the backup is damaged",
        hint=f"it says that it was made under {file.about.get('wrapping_key')!r:.300}",
    )
    failure: Error = wrong_key
    for method, oaep in METHODS.items():
        if method in file.root_key and (oaep is None) == isinstance(key, SecretKey):
            try:
                return key.unwrap(file.root_key[method], AES_KEY, mechanism=oaep, usage={"unwrap"})
            except DecryptionFailed:
                raise wrong_key from None
            except Unsupported as refusal:
                failure = refusal
    raise failure
