"""The base classes of the engine's keys. Each family subclasses one of them in `_algorithms`."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from cryptography.exceptions import InvalidSignature

import cryptoframe as cf
from cryptoframe._concurrency import openssl_lock
from cryptoframe.provider import (
    KeyOptions,
    ProviderKey,
    raised_by_signal_handler,
    signing_arguments,
)

from .._common import host_keys

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes, PublicKeyTypes

    from ._store import StoredKey

Material: TypeAlias = "PrivateKeyTypes | PublicKeyTypes | bytes"
KeyFactory = Callable[[cf.KeySpec, Material, KeyOptions], ProviderKey]

# A process has one object for each stored key, so that destroying it reaches all who use it.
loaded_keys: weakref.WeakValueDictionary[StoredKey, SoftwareKey] = weakref.WeakValueDictionary()


class SoftwareKey(ProviderKey):
    """A key in this process's memory. The class attributes say what its family can do."""

    specs: ClassVar[tuple[type[cf.KeySpec], ...]] = ()
    operations: ClassVar[tuple[str, ...]] = ()
    mechanisms: ClassVar[tuple[type[cf.Mechanism], ...]] = ()

    stored: StoredKey | None = None

    def __init__(
        self, spec: cf.KeySpec, material: Material, options: KeyOptions, create: KeyFactory
    ) -> None:
        super().__init__(spec, options)
        self._create = create  # puts the keys that this one unwraps into its engine
        self._load(material)

    @staticmethod
    def generate(spec: Any) -> Material:
        raise NotImplementedError

    def _load(self, material: Any) -> None:
        raise NotImplementedError

    def bind(self, stored: StoredKey) -> SoftwareKey:
        """Tie the key to its file, and return the process's one object for that file."""
        self.stored = stored
        return loaded_keys.setdefault(stored, self)

    def host_copy(self) -> PrivateKeyTypes | bytes:
        return self.export()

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
            loaded_keys.pop(self.stored, None)  # the file may come back from a backup


class SecretKey(SoftwareKey):
    @staticmethod
    def generate(spec: cf.AES | cf.HMACKey) -> bytes:
        return os.urandom(spec.bits // 8)

    def _load(self, material: bytes) -> None:
        self._value = material

    def export(self) -> bytes:
        if self.stored:
            self.stored.require_present()
        return self._value


class KeyPair(SoftwareKey):
    """pyca's private and public keys, or a public key alone."""

    public: Any
    exchange_arguments: ClassVar[tuple[object, ...]] = ()
    """The arguments that come before the peer's key in pyca's `exchange`."""

    @staticmethod
    def generate(spec: Any) -> Any:
        return host_keys.generate(spec)

    def _load(self, material: Any) -> None:
        self.public_only = not hasattr(material, "private_bytes")
        self._private_key: Any = None if self.public_only else material
        self.public = material if self.public_only else material.public_key()

    @property
    def _private(self) -> Any:
        if self.stored:
            self.stored.require_present()
        return self._private_key

    def exchange(self, peer: PublicKeyTypes) -> bytes:
        try:
            with openssl_lock.shared():
                return bytes(self._private.exchange(*self.exchange_arguments, peer))
        except ValueError as error:
            if raised_by_signal_handler(error):
                raise
            raise cf.InvalidInput("the peer's key is outside the group, or of low order") from None

    def export(self) -> Any:
        return self._private

    def destroy(self) -> None:
        super().destroy()
        self._private_key = None


class SigningKeyPair(KeyPair):
    """A pair that signs with pyca's `sign` and `verify`."""

    operations: ClassVar[tuple[str, ...]] = "sign", "verify"

    _last_verified: tuple[cf.Mechanism | None, bool, tuple[Any, ...]] = None, False, ()

    def sign(self, message: bytes, mechanism: cf.Mechanism, prehashed: bool = False) -> bytes:
        with openssl_lock.shared():
            signature: bytes = self._private.sign(message, *signing_arguments(mechanism, prehashed))
        return signature

    def sign_digest(self, digest: bytes, mechanism: cf.Mechanism) -> bytes:
        return self.sign(digest, mechanism, prehashed=True)

    def verify(
        self, signature: bytes, message: bytes, mechanism: cf.Mechanism, prehashed: bool = False
    ) -> None:
        last = self._last_verified  # a lookup on each call would slow RSA's verification by 5%
        if last[0] is not mechanism or last[1] is not prehashed:
            last = mechanism, prehashed, signing_arguments(mechanism, prehashed)
            self._last_verified = last
        try:
            self.public.verify(signature, message, *last[2])
        except InvalidSignature:
            raise cf.InvalidSignature from None

    def verify_digest(self, signature: bytes, digest: bytes, mechanism: cf.Mechanism) -> None:
        self.verify(signature, digest, mechanism, prehashed=True)
