"""ECDSA on the NIST curves. The library does the arithmetic on numbers that are prepared here."""

import os
import struct
from functools import cache
from typing import Any

from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature

import cryptoframe as cf
from cryptoframe._concurrency import openssl_lock
from cryptoframe.provider import signing_arguments

from .._common.batch_engine import BatchKey
from .._common.encodings import byte_length
from ._library import Column, Library, signing_failed, split, zero


class ECKey(BatchKey[Library]):
    specs = cf.EC("P-256"), cf.EC("P-384"), cf.EC("P-521")
    mechanisms = (cf.ECDSA,)
    sign_batch_size = 8192

    def _load(self, private: Any) -> None:
        point = self.public.public_numbers()
        if not point.x:
            raise cf.Unsupported("crypto_mb refuses a public key whose x coordinate is 0")
        self._bits, self._order = point.curve.key_size, point.curve.group_order
        self._size, self._words_size = byte_length(self._bits), 8 * -(-self._bits // 64)
        self._point = [each.to_bytes(self._words_size, "little") for each in (point.x, point.y)]
        if private:
            scalar = private.private_numbers().private_value
            self.secret = bytearray(scalar.to_bytes(self._words_size, "little"))

    def sign_digests(self, digests: list[bytes], mechanism: Any) -> list[bytes]:
        count, size = len(digests), self._size
        raw = bytearray(count * 2 * size)
        nonces = draw_nonces(self._order, count, self._words_size)
        try:
            failed = self._device.call(
                f"mbx_nistp{self._bits}_ecdsa_sign_mb8",
                count,
                Column.records(raw, 2 * size),
                Column.records(raw, 2 * size, size),
                Column.records(numbers := self._reduced(digests), size),
                Column.records(nonces, self._words_size),
                Column.repeated(self.secret, count),
                None,
            )
        finally:
            zero(nonces)
        signatures = _to_der(raw, size)
        for index in failed:
            if any(numbers[index * size : (index + 1) * size]):
                raise signing_failed()
            # The library refuses a digest of 0 modulo the order, which `sign_digest` may be given.
            key: Any = self.export()
            with openssl_lock.shared():
                signatures[index] = key.sign(digests[index], *signing_arguments(mechanism, True))
        return signatures

    def verify_digests(self, pairs: list[tuple[bytes, bytes]], mechanism: Any) -> list[bool]:
        count, size = len(pairs), self._size
        signatures = b"".join([_to_raw(signature, size) for signature, _ in pairs])
        failed = self._device.call(
            f"mbx_nistp{self._bits}_ecdsa_verify_mb8",
            count,
            Column.records(signatures, 2 * size),
            Column.records(signatures, 2 * size, size),
            Column.records(self._reduced([digest for _, digest in pairs]), size),
            *(Column.repeated(coordinate, count) for coordinate in self._point),
            None,  # The point is affine, so it has no z coordinate.
            None,
        )
        return [index not in failed for index in range(count)]

    def _reduced(self, digests: list[bytes]) -> bytes:
        """Cut or pad the digests, which are of one length, to numbers below the order."""
        size, order = self._size, self._order
        if len(digests[0]) != size:  # Only P-521 has a partial byte, and no digest is that long.
            digests = [digest[:size].rjust(size, b"\0") for digest in digests]
        if max(digests) >= order.to_bytes(size):
            digests = [(int.from_bytes(digest) % order).to_bytes(size) for digest in digests]
        return b"".join(digests)


def draw_nonces(order: int, count: int, size: int) -> bytearray:
    """Draw little-endian numbers of `size` bytes, uniform from 1 to `order - 1`.

    The library does not check that range. Nonces are never drawn ahead, as `fork` would copy them.
    """
    spare_bytes, spare_bits = divmod(8 * size - order.bit_length(), 8)
    least, limit = (1).to_bytes(size), order.to_bytes(size)
    while True:
        # Nonces stay bytes, because the time that Python's integers take shows their length.
        drawn = bytearray(os.urandom(count * size))
        for column in range(spare_bytes):
            drawn[column::size] = bytes(count)
        if spare_bits:
            top = drawn[spare_bytes::size]
            drawn[spare_bytes::size] = [byte & 0xFF >> spare_bits for byte in top]
        nonces = split(drawn, size)
        if least <= min(nonces) and max(nonces) < limit:
            drawn.reverse()
            return drawn


def _to_raw(der: bytes, size: int) -> bytes:
    """Cut r and s out of a signature that the framework has found to be strict DER."""
    start = 4 + (der[1] > 127)
    end = start + der[start - 1]
    return der[start:end][-size:].rjust(size, b"\0") + der[end + 2 :][-size:].rjust(size, b"\0")


def _to_der(raw: bytearray, size: int) -> list[bytes]:
    """Encode each r and s. Filling in a template takes a quarter of the time of pyca's encoder."""
    templates = _der_templates(size)
    return [
        template % pair
        if (template := templates[pair[0][0]][pair[1][0]])
        else encode_dss_signature(*map(int.from_bytes, pair))
        for pair in struct.iter_unpack(f"{size}s{size}s", raw)
    ]


@cache
def _der_templates(size: int) -> list[list[bytes | None]]:
    """Return DER templates, indexed by the first bytes of r and of s. There is none for a 0."""
    low, high = b"\x7f" * size, b"\xff" * size

    def template(r: bytes, s: bytes) -> bytes:
        der = encode_dss_signature(int.from_bytes(r), int.from_bytes(s))
        return der.replace(r, b"%b").replace(s, b"%b")

    def row(r: bytes) -> list[bytes | None]:
        return [None, *[template(r, low)] * 127, *[template(r, high)] * 128]

    return [[None] * 256, *[row(low)] * 127, *[row(high)] * 128]
