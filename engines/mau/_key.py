"""A key on the device. The software engine computes each result, and the device times it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from cryptoframe.provider import ProviderKey, ProviderStream

from ._device import Device
from ._model.work import Work

T = TypeVar("T")


class DeviceKey(ProviderKey):
    def __init__(self, device: Device, key: ProviderKey) -> None:
        super().__init__(key.spec, key.options, key.public, public_only=key.public_only)
        self._device, self._key = device, key

    def sign_digest(self, digest: bytes, mechanism: Any) -> bytes:
        return self._run("sign", lambda: self._key.sign_digest(digest, mechanism))

    def verify_digest(self, signature: bytes, digest: bytes, mechanism: Any) -> None:
        self._run("verify", lambda: self._key.verify_digest(signature, digest, mechanism))

    def exchange(self, peer: Any) -> bytes:
        return self._run("exchange", lambda: self._key.exchange(peer))

    def encrypt(self, data: bytes, mechanism: Any) -> bytes:
        return self._run("encrypt", lambda: self._key.encrypt(data, mechanism), mechanism, data)

    def decrypt(self, data: bytes, mechanism: Any) -> bytes:
        return self._run("decrypt", lambda: self._key.decrypt(data, mechanism), mechanism, data)

    def encryptor(self, mechanism: Any) -> ProviderStream:
        cipher = self._run("encrypt", lambda: self._key.encryptor(mechanism), mechanism)
        return _Stream(self._device, Work.of(self.spec, "encrypt", mechanism), cipher)

    def decryptor(self, mechanism: Any) -> ProviderStream:
        cipher = self._run("decrypt", lambda: self._key.decryptor(mechanism), mechanism)
        return _Stream(self._device, Work.of(self.spec, "decrypt", mechanism), cipher)

    def export(self) -> Any:
        return self._key.export()

    host_copy = export

    def _run(
        self, operation: str, compute: Callable[[], T], mechanism: Any = None, data: bytes = b""
    ) -> T:
        return self._device.run(Work.of(self.spec, operation, mechanism, len(data)), compute)


@dataclass
class _Stream:
    device: Device
    init: Work
    cipher: ProviderStream

    def update(self, data: bytes) -> bytes:
        if not data:
            return b""
        work = replace(self.init, size=len(data), init=False)
        return self.device.run(work, lambda: self.cipher.update(data))

    def finalize(self) -> bytes:
        return self.cipher.finalize()
