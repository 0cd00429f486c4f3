"""What all the engine's keys share: their place in the key store, if they have one."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, ProviderKey

if TYPE_CHECKING:
    from ._store import StoredKey

CreateKey = Callable[[cf.KeySpec, Any, KeyOptions], ProviderKey]

# A process has one object for each stored key, so that destroying it reaches all who use it.
loaded_keys: weakref.WeakValueDictionary[StoredKey, SoftwareKey] = weakref.WeakValueDictionary()


class SoftwareKey(ProviderKey):
    """A key in this process's memory. Its `material` is pyca's key, or a secret key's value."""

    def __init__(self, spec: cf.KeySpec, material: Any, options: KeyOptions, create: CreateKey):
        super().__init__(spec, options)
        self.stored: StoredKey | None = None
        self._material = material
        self._create = create  # It puts the keys that this one unwraps into its engine.
        self._prepare(material)

    def _prepare(self, material: Any) -> None:
        """Derive from the material whatever the key's operations need."""

    def bind(self, stored: StoredKey) -> SoftwareKey:
        """Tie the key to its file, and return the process's one object for that file."""
        self.stored = stored
        return loaded_keys.setdefault(stored, self)

    def export(self) -> Any:
        """Return the material, unless another process has destroyed the key."""
        if self.stored:
            self.stored.require_present()
        return self._material

    host_copy = export

    def set_label(self, label: str) -> None:
        if self.stored:
            self.stored.rename(label)
        self.options = replace(self.options, label=label)

    def certificate_chain(self) -> list[bytes]:
        return self.stored.chain() if self.stored else []

    def set_certificate_chain(self, chain: list[bytes]) -> None:
        assert self.stored
        self.stored.set_chain(chain)

    def destroy(self) -> None:
        if self.stored:
            self.stored.remove()
            loaded_keys.pop(self.stored, None)  # The file may come back from a backup.
        self._material = None

    def _create_secret(self, spec: Any, value: bytes, options: KeyOptions) -> ProviderKey:
        """Return the key for an unwrapped value, which must have the spec's size."""
        if 8 * len(value) != spec.bits:
            raise cf.DecryptionFailed
        return self._create(spec, value, options)
