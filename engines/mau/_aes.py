"""AES on the cipher units. pyca computes the results; only their time is the device's."""

from dataclasses import replace
from functools import partial
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, ProviderKey, ProviderStream

from ._device import Device
from ._work import Work, mode_of


class AesKey(ProviderKey):
    def __init__(self, device: Device, spec: cf.KeySpec, value: bytes, options: KeyOptions) -> None:
        super().__init__(spec, options)
        self._device, self._value = device, value

    def encrypt(self, plaintext: bytes, mechanism: Any) -> bytes:
        return self._in_one_call("encrypt", plaintext, mechanism)

    def decrypt(self, ciphertext: bytes, mechanism: Any) -> bytes:
        return self._in_one_call("decrypt", ciphertext, mechanism)

    def encryptor(self, mechanism: Any) -> ProviderStream:
        return self._stream("encrypt", mechanism)

    def decryptor(self, mechanism: Any) -> ProviderStream:
        return self._stream("decrypt", mechanism)

    def export(self) -> bytes:
        return self._value

    host_copy = export

    def _in_one_call(self, operation: str, data: bytes, mechanism: Any) -> bytes:
        def compute() -> bytes:
            if not isinstance(mechanism, cf.GCM):
                return bytes(self._context(operation, mechanism).update(data))
            cipher = getattr(AESGCM(self._value), operation)
            try:
                return bytes(cipher(mechanism.nonce, data, mechanism.aad))
            except InvalidTag:
                raise cf.DecryptionFailed from None

        return self._device.run(Work(self.spec, operation, mode_of(mechanism), len(data)), compute)

    def _stream(self, operation: str, mechanism: Any) -> ProviderStream:
        init = Work(self.spec, operation, mode_of(mechanism))
        context = self._device.run(init, partial(self._context, operation, mechanism))
        return _Stream(self._device, init, context)

    def _context(self, operation: str, mechanism: Any) -> Any:
        aes = algorithms.AES(self._value)
        if isinstance(mechanism, cf.GCM):
            context = Cipher(aes, modes.GCM(mechanism.nonce or b"")).encryptor()
            context.authenticate_additional_data(mechanism.aad)
            return context
        is_cbc = isinstance(mechanism, cf.CBC)
        mode = modes.CBC(mechanism.iv) if is_cbc else modes.CTR(mechanism.counter_block)
        cipher = Cipher(aes, mode)
        return cipher.encryptor() if operation == "encrypt" else cipher.decryptor()


class _Stream:
    def __init__(self, device: Device, init: Work, context: Any) -> None:
        self._device, self._init, self._context = device, init, context

    def update(self, data: bytes) -> bytes:
        if not data:
            return b""
        work = replace(self._init, size=len(data), init=False)
        return bytes(self._device.run(work, partial(self._context.update, data)))

    def finalize(self) -> bytes:
        return bytes(self._context.finalize() + getattr(self._context, "tag", b""))
