"""Making a backup."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from .._algorithms import key_type
from .._algorithms.hmac import HMAC
from .._core.engine import Engine
from .._core.keys import Key, PrivateKey, PublicKey, SecretKey, transfer
from .._errors import InvalidInput, PermissionDenied, Unsupported
from .file import AES_KEY, MAC_KEY, METHODS, BackupFile, Entry, mechanism_for
from .restoring import delivery_of


class Backup:
    """Collects the keys of the wrapping key's engine. Its temporary keys end with this object."""

    def __init__(self, wrapping: PrivateKey | PublicKey | SecretKey) -> None:
        engine = wrapping.engine
        if "decrypt" in wrapping.usage and not isinstance(wrapping, PublicKey):
            raise PermissionDenied(
                f"{wrapping._key} may decrypt, which would reveal the keys in the backup",
                hint="use a key that may only wrap and unwrap",
            )
        root = engine.generate_key(AES_KEY, usage={"wrap"}, wrappable=True)
        self._transport = engine.generate_key(AES_KEY, usage={"wrap", "unwrap"}, wrappable=True)
        self._mac_key = engine.generate_key(MAC_KEY, wrappable=True)
        about = {
            "created": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "engine": engine.name,
            "wrapping_key": " ".join(filter(None, [key_type(wrapping.spec), wrapping.label])),
        }
        children = root.wrap(self._transport), root.wrap(self._mac_key)
        self._file = BackupFile(about, _wrap_root(wrapping, root), *children, keys=[])

    def add(self, key: Key) -> None:
        """Add a key, having restored it once on trial, or raise why it stays behind."""
        backend, state, blob = key._backend, key._key, b""
        if isinstance(key, PrivateKey | SecretKey):
            blob = self._transport.wrap(key, mechanism_for(key.spec))
        # A key with no name at all gets an id now, so that a second restore can find it.
        id = key.id or (b"" if key.label else os.urandom(16))
        options = replace(state.options, id=id, usage=key.usage)
        entry = Entry(key.spec, options, state.public, blob, key.certificates_der())
        trial = delivery_of(entry, self._transport)
        with trial.sample() as sample:
            # Some tokens show no public half of the original, but can work out that of the sample.
            original = transfer.Comparison(backend, state)
            replace(trial, original=original).confirm(sample, required=True)
            self._file.keys.append(replace(entry, public=sample.public).fields())

    def content(self) -> bytes:
        if not self._file.keys:
            raise InvalidInput(f"no key of {self._mac_key.engine.name} could be backed up")
        self._file.mac = self._mac_key.sign(self._file.digest(), HMAC("sha256"))
        return self._file.dump()


def _wrap_root(wrapping: PrivateKey | PublicKey | SecretKey, root: SecretKey) -> dict[str, bytes]:
    """Wrap the root key in each way that the engine has, since another may have only one."""
    wrapping = wrapping.public_key() if isinstance(wrapping, PrivateKey) else wrapping
    blobs, refusals = {}, []
    for method, mechanism in METHODS.items():
        if (mechanism is None) == isinstance(wrapping, SecretKey):
            try:
                blobs[method] = wrapping.wrap(root, mechanism)
            except Unsupported as refusal:
                refusals.append(refusal)
    if not blobs:
        raise refusals[0]
    return blobs


def without_backup_route(engine: Engine, keys: Iterable[Key]) -> list[Key]:
    """Return the keys that can leave neither wrapped nor in clear. This stores nothing."""
    keys, backend = list(keys), engine._backend
    # A token may mark a key as wrappable and yet not wrap its type, so one of each type is tried.
    examples = {key.spec: key._key for key in keys if key.wrappable and not key.extractable}
    refused = set()
    for spec, key in examples.items():
        usage = frozenset({"wrap"})
        with (
            suppress(Unsupported),
            transfer.temporary_key(backend, AES_KEY, beside=key, usage=usage) as wrapping,
        ):
            try:
                transfer.wrap(backend, wrapping, key, mechanism_for(spec))
            except (Unsupported, PermissionDenied):
                refused.add(spec)
    return [
        key for key in keys if not key.extractable and (key.spec in refused or not key.wrappable)
    ]
