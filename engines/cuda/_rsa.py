"""RSA keys, which stay in host memory between their batches."""

from typing import Any

import cryptoframe as cf

from .._common import rsa_padding
from .._common.batch_engine import BatchKey
from ._layout import PackedKey
from ._pipeline import RECOVER, SIGN, Pipeline

# One GPU thread hashes each message, so a longer message would hold up its whole batch.
LONGEST_DEVICE_MESSAGE = 8192


class RSAKey(BatchKey[Pipeline]):
    specs = cf.RSA(2048), cf.RSA(3072), cf.RSA(4096)
    mechanisms = cf.PKCS1v15, cf.PSS

    def _load(self, private: Any) -> None:
        numbers = private.private_numbers() if private else self.public.public_numbers()
        self._packed = PackedKey(numbers)
        self.secret = self._packed.primes
        self._device.load(self._packed.shape)

    def sign_batch(self, messages: list[bytes], mechanism: Any) -> list[bytes]:
        if max(map(len, messages), default=0) > LONGEST_DEVICE_MESSAGE:
            return super().sign_batch(messages, mechanism)
        return self._submit(self._sign_messages, messages, mechanism)

    def sign_digests(self, digests: list[bytes], mechanism: Any) -> list[bytes]:
        return self._device.run(SIGN, self._packed, digests, mechanism, prehashed=True)

    def verify_digests(self, pairs: list[tuple[bytes, bytes]], mechanism: Any) -> list[bool]:
        blocks = self._device.run(RECOVER, self._packed, [each for each, _ in pairs], mechanism)
        matches = rsa_padding.matcher(mechanism, self.public.key_size)
        return list(map(matches, blocks, [digest for _, digest in pairs]))

    def destroy(self) -> None:
        super().destroy()
        if not self.public_only:
            self._device.scrub(self._packed.shape)

    def _sign_messages(self, messages: list[bytes], mechanism: Any) -> list[bytes]:
        return self._device.run(SIGN, self._packed, messages, mechanism)
