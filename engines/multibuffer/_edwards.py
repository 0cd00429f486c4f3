"""Ed25519. The library would accept an S above the order, but the framework refuses that first."""

from typing import Any

import cryptoframe as cf

from .._common.batch_engine import BatchKey
from ._library import Column, Library, signing_failed, split

_HALF_BYTES, _SIGNATURE_BYTES = 32, 64


class Ed25519Key(BatchKey[Library]):
    specs = (cf.Ed25519(),)
    mechanisms = (cf.EdDSA,)
    sign_batch_size = 8192

    def _load(self, private: Any) -> None:
        self._point = self.public.public_bytes_raw()
        if private:
            self.secret = bytearray(private.private_bytes_raw())

    def digests(self, messages: list[bytes], mechanism: Any) -> list[bytes]:
        """Return the messages unchanged: hashing them is part of the algorithm."""
        return messages

    def sign_digests(self, digests: list[bytes], mechanism: Any) -> list[bytes]:
        count = len(digests)
        signatures = bytearray(count * _SIGNATURE_BYTES)
        if self._device.call(
            "mbx_ed25519_sign_mb8",
            count,
            Column.records(signatures, _SIGNATURE_BYTES),
            Column.records(signatures, _SIGNATURE_BYTES, _HALF_BYTES),
            *Column.messages(digests),
            Column.repeated(self.secret, count),
            Column.repeated(self._point, count),
        ):
            raise signing_failed()
        return split(signatures, _SIGNATURE_BYTES)

    def verify_digests(self, pairs: list[tuple[bytes, bytes]], mechanism: Any) -> list[bool]:
        signatures = b"".join([signature for signature, _ in pairs])
        failed = self._device.call(
            "mbx_ed25519_verify_mb8",
            len(pairs),
            Column.records(signatures, _SIGNATURE_BYTES),
            Column.records(signatures, _SIGNATURE_BYTES, _HALF_BYTES),
            *Column.messages([message for _, message in pairs]),
            Column.repeated(self._point, len(pairs)),
        )
        return [index not in failed for index in range(len(pairs))]
