"""An RSA key, which waits in host memory between its batches."""

import hashlib
from collections.abc import Sequence
from typing import Any

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, ProviderKey, spec_of

from .._common import rsa_padding
from .._common.locks import ReadWriteLock
from . import _fork
from ._driver import Lane
from ._layout import Encoding, PackedKey
from ._pipeline import RECOVER, SIGN, Pipeline

# One thread of the device hashes a whole message, twice, and its batch waits for it.
LONGEST_DEVICE_MESSAGE = 8192


class CudaKey(ProviderKey):
    def __init__(self, pipeline: Pipeline, key: Any, options: KeyOptions) -> None:
        public_only = not hasattr(key, "private_numbers")
        public = key if public_only else key.public_key()
        super().__init__(spec_of(key), options, public, public_only=public_only)
        self._pipeline = pipeline
        self._key = key
        self._packed = PackedKey(key.public_numbers() if public_only else key.private_numbers())
        self._running = ReadWriteLock()
        pipeline.load(self._packed.shape)

    def sign(self, message: bytes, mechanism: Any) -> bytes:
        return self.sign_batch([message], mechanism)[0]

    def sign_digest(self, digest: bytes, mechanism: Any) -> bytes:
        return self._submit(SIGN, [digest], Encoding(mechanism, prehashed=True))[0]

    def sign_batch(self, messages: list[bytes], mechanism: Any) -> list[bytes]:
        if max(map(len, messages), default=0) <= LONGEST_DEVICE_MESSAGE:
            return self._submit(SIGN, messages, Encoding(mechanism)) if messages else []
        hash = getattr(hashlib, mechanism.hash)
        digests = [hash(message).digest() for message in messages]
        return self._submit(SIGN, digests, Encoding(mechanism, prehashed=True))

    def verify_digest(self, signature: bytes, digest: bytes, mechanism: Any) -> None:
        [block] = self._submit(RECOVER, [signature], Encoding())
        rsa_padding.check_signature(block, digest, mechanism, 8 * len(block))

    def export(self) -> Any:
        if (key := self._key) is None:
            raise cf.KeyNotFound("the key has been destroyed")
        return key

    def host_copy(self) -> Any:
        return self.export()

    def destroy(self) -> None:
        self._key = None
        if _fork.in_child():
            self._packed.erase()
            return
        # This waits until its batches have ended, and so wiped their memory.
        self._running.exclusive(self._packed.erase)
        if not self.public_only:
            self._pipeline.scrub(self._packed.shape)

    def forget(self) -> None:
        """For when the engine has closed."""
        self._key = None
        self._packed.erase()

    def _submit(self, steps: Sequence[str], items: list[bytes], encoding: Encoding) -> list[bytes]:
        def run(lane: Lane, batch: list[bytes]) -> list[bytes]:
            with self._running.shared():
                if self._key is None:
                    raise cf.KeyNotFound("the key was destroyed during the call")
                return self._pipeline.run(steps, self._packed, encoding, lane, batch)

        return self._pipeline.submit((self, steps, encoding), items, run)
