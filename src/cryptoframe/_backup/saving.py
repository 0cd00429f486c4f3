"""Making a backup."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from .._algorithms import key_type
from .._algorithms.aes import wrap_mechanism
from .._algorithms.hmac import HMAC
from .._core.engine import Engine
from .._core.keys import Key, PrivateKey, PublicKey, SecretKey
from .._core.keys.transfer import Comparison, temporary_key, wrap
from .._errors import PermissionDenied, Unsupported
from .file import AES_KEY, MAC_KEY, METHODS, Entry, dump
from .migration import chain_reader, delivery_of

_WrappingKey = PrivateKey | PublicKey | SecretKey


class Backup:
    """Collects the keys of the wrapping key's engine. Its temporary keys end with this object."""

    def __init__(self, wrapping: _WrappingKey, keys: Sequence[Key]) -> None:
        engine, self._chain_of = wrapping.engine, chain_reader(keys)
        if "decrypt" in wrapping.usage and not isinstance(wrapping, PublicKey):
            raise PermissionDenied(
                f"{wrapping._key} may decrypt, which would reveal the keys in the backup",
                hint="use a key that may only wrap and unwrap",
            )
        if isinstance(wrapping, SecretKey):  # Its copies have the same usage.
            wrapping._key.require_usage("unwrap")
        root = engine.generate_key(AES_KEY, usage={"wrap"}, wrappable=True)
        self._transport = engine.generate_key(AES_KEY, usage={"wrap", "unwrap"}, wrappable=True)
        self._mac_key = engine.generate_key(MAC_KEY, wrappable=True)
        self._keys: list[dict[str, Any]] = []
        self._header: dict[str, Any] = {
            "about": {
                "created": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
                "engine": engine.name,
                "wrapping_key": f"{key_type(wrapping.spec)} {wrapping.label or ''}".strip(),
            },
            "root_key": _wrap_root(wrapping, root),
            "transport_key": root.wrap(self._transport),
            "mac_key": root.wrap(self._mac_key),
        }

    def add(self, key: Key) -> None:
        """Add a key, having restored it once on trial, or raise why it stays behind."""
        backend, state, blob = key._backend, key._key, b""
        if isinstance(key, PrivateKey | SecretKey):
            blob = self._transport.wrap(key, wrap_mechanism(key.spec))
        # A key with no name at all gets an id now, so that a second restore can find it.
        id = key.id or (b"" if key.label else os.urandom(16))
        options = replace(state.options, id=id, usage=key.usage)
        entry = Entry(key.spec, options, state.public, blob, self._chain_of(key))
        trial = delivery_of(entry, self._transport)
        with trial.sample() as sample:
            # Some tokens show no public half of the original, but can work out that of the sample.
            original = Comparison(backend, state)
            replace(trial, original=original).confirm(sample, required=True)
            self._keys.append(replace(entry, public=sample.public).fields())

    def content(self) -> bytes:
        mac_of = partial(self._mac_key.sign, mechanism=HMAC("sha256"))
        return dump(self._header | {"keys": self._keys}, mac_of)


def _wrap_root(wrapping: _WrappingKey, root: SecretKey) -> dict[str, bytes]:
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


def without_backup_route(engine: Engine, keys: Sequence[Key]) -> list[Key]:
    """Return the keys that can leave neither wrapped nor in clear. This stores nothing."""
    sealed, refused = [key for key in keys if not key.extractable], set()
    # A token may mark a key as wrappable and yet not wrap its type, so one of each type is tried.
    for spec, key in {key.spec: key._key for key in sealed if key.wrappable}.items():
        with suppress(Unsupported), temporary_key(engine._backend, AES_KEY, beside=key) as aes:
            try:
                wrap(engine._backend, aes, key, wrap_mechanism(spec))
            except (Unsupported, PermissionDenied):
                refused.add(spec)
    return [key for key in sealed if key.spec in refused or not key.wrappable]
