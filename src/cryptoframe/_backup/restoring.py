"""Restoring a backup."""

from dataclasses import replace
from functools import partial

from .._algorithms.hmac import HMAC
from .._core.keys import PrivateKey, SecretKey, transfer
from .._errors import DecryptionFailed, InvalidSignature, Unsupported
from .file import AES_KEY, MAC_KEY, METHODS, BackupFile, Entry, mechanism_for
from .migration import Arrival, Migration, finish, foresee


class Restore:
    """An authenticated backup, opened on the unwrapping key's engine.

    Raises:
        DecryptionFailed: The backup was made under another key, or has been altered.
    """

    def __init__(self, file: BackupFile, unwrapping: PrivateKey | SecretKey) -> None:
        self._engine = unwrapping.engine
        try:
            root = _unwrap_root(file, unwrapping)
        except DecryptionFailed:
            raise DecryptionFailed(
                f"{unwrapping._key} does not open the backup, or the backup is damaged",
                hint=f"it says that it was made under {file.about.get('wrapping_key')!r:.300}",
            ) from None
        try:
            self._transport = root.unwrap(file.transport_key, AES_KEY, usage={"unwrap"})
            root.unwrap(file.mac_key, MAC_KEY).verify(file.mac, file.digest(), HMAC("sha256"))
        except (DecryptionFailed, InvalidSignature):
            raise DecryptionFailed("the backup has been damaged or altered") from None
        self.entries = file.entries()

    def store(self, entry: Entry, *, dry_run: bool) -> Arrival:
        """Restore a key, unless it is already there, or raise why it cannot be restored."""
        delivery = delivery_of(entry, self._transport)
        if dry_run:
            with delivery.sample() as sample:
                delivery.confirm(sample, required=True)
            return foresee(delivery)
        with self._engine._auditing("unwrap") as call:
            call.key, call.audit = delivery.template, "from a backup"
            return Arrival.of(
                self._engine._new_key(call, finish(delivery)), entry.options, entry.chain
            )

    def send(self, entry: Entry, migration: Migration, *, dry_run: bool) -> Arrival:
        """Restore a key as a temporary one, and copy that to another engine."""
        delivery = delivery_of(entry, self._transport)
        options = replace(delivery.template.options, persistent=False)
        made = delivery.make(replace(delivery.template, options=options, listed=False))
        with transfer.destroyed_after(delivery.backend, made):
            delivery.backend.set_chain(made, entry.chain)
            return migration.copy(self._engine._key_object(made), entry.options, dry_run=dry_run)


def delivery_of(entry: Entry, transport: SecretKey) -> transfer.Delivery:
    backend, template = transport._backend, transfer.template_like(entry.spec, entry.options)
    if not entry.wrapped:
        create = partial(backend.create, material=entry.public)
        return transfer.Delivery(backend, template, create, entry.chain, public_only=True)
    unwrap = partial(
        transfer.unwrap_new,
        backend,
        transport._key,
        entry.wrapped,
        mechanism=mechanism_for(entry.spec),
        public=entry.public,
    )
    return transfer.Delivery(backend, template, unwrap, entry.chain)


def _unwrap_root(file: BackupFile, unwrapping: PrivateKey | SecretKey) -> SecretKey:
    failure: Exception = DecryptionFailed()
    for method, mechanism in METHODS.items():
        if method in file.root_key and (mechanism is None) == isinstance(unwrapping, SecretKey):
            try:
                blob = file.root_key[method]
                return unwrapping.unwrap(blob, AES_KEY, mechanism=mechanism, usage={"unwrap"})
            except Unsupported as refusal:
                failure = refusal
    raise failure
