"""RSA keys, which stay in host memory between their batches."""

from typing import Any

from cryptoframe.provider import KeyOptions

from .._common import rsa_padding
from .._common.batch_engine import BatchKey
from ._layout import PackedKey
from ._pipeline import RECOVER, SIGN, Pipeline

# One GPU thread hashes each message, so a longer message would hold up its whole batch.
LONGEST_DEVICE_MESSAGE = 8192


class RSAKey(BatchKey):
    def __init__(self, pipeline: Pipeline, key: Any, options: KeyOptions) -> None:
        super().__init__(pipeline.batcher, key, options)
        numbers = key.public_numbers() if self.public_only else key.private_numbers()
        self._pipeline, self._packed = pipeline, PackedKey(numbers)
        self._modulus = rsa_padding.modulus_bytes(self.public)
        self.secret = self._packed.primes
        pipeline.load(self._packed.shape)

    def sign_batch(self, messages: list[bytes], mechanism: Any) -> list[bytes]:
        if max(map(len, messages), default=0) > LONGEST_DEVICE_MESSAGE:
            return super().sign_batch(messages, mechanism)
        return self._submit(self._sign_messages, messages, mechanism)

    def sign_digests(self, digests: list[bytes], mechanism: Any) -> list[bytes]:
        return self._pipeline.run(SIGN, self._packed, digests, mechanism, prehashed=True)

    def verify_digests(self, pairs: list[tuple[bytes, bytes]], mechanism: Any) -> list[bool]:
        def recover(signatures: list[bytes]) -> list[bytes]:
            return self._pipeline.run(RECOVER, self._packed, signatures, mechanism)

        matches = rsa_padding.matcher(mechanism, int.from_bytes(self._modulus).bit_length())
        return rsa_padding.verify_signatures(pairs, self._modulus, recover, matches)

    def destroy(self) -> None:
        super().destroy()
        if not self.public_only:
            self._pipeline.scrub(self._packed.shape)

    def _sign_messages(self, messages: list[bytes], mechanism: Any) -> list[bytes]:
        return self._pipeline.run(SIGN, self._packed, messages, mechanism)
