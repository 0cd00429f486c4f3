"""Ed25519. The library does everything except RFC 8032's check that S is below the order."""

from typing import Any

import cryptoframe as cf

from ._key import MultibufferKey, signing_failed
from ._library import Column, split

_ORDER = 2**252 + 27742317777372353535851937790883648493
_HALF_BYTES, _SIGNATURE_BYTES = 32, 64


class Ed25519Key(MultibufferKey):
    specs = (cf.Ed25519(),)
    mechanisms = (cf.EdDSA,)
    sign_split, verify_split = 512, 256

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
        if self._library.call(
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
        # The library would accept S plus the order, and read 64 bytes of any signature.
        valid = [
            len(each) == _SIGNATURE_BYTES and int.from_bytes(each[_HALF_BYTES:], "little") < _ORDER
            for each, _ in pairs
        ]
        signatures = b"".join(
            [
                each if ok else bytes(_SIGNATURE_BYTES)
                for (each, _), ok in zip(pairs, valid, strict=True)
            ]
        )
        for index in self._library.call(
            "mbx_ed25519_verify_mb8",
            len(pairs),
            Column.records(signatures, _SIGNATURE_BYTES),
            Column.records(signatures, _SIGNATURE_BYTES, _HALF_BYTES),
            *Column.messages([message for _, message in pairs]),
            Column.repeated(self._point, len(pairs)),
        ):
            valid[index] = self._pyca_accepts(*pairs[index], mechanism)
        return valid
