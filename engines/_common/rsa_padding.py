"""RFC 8017's signature paddings, for engines that have only modular exponentiation.

`bits` is the size of the modulus; a block is as long as the modulus, in bytes.
"""

import hashlib
import os
from collections.abc import Callable
from functools import lru_cache

import cryptoframe as cf

from .encodings import byte_length, digest_info


def encode_signature(digest: bytes, mechanism: cf.PKCS1v15 | cf.PSS, bits: int) -> bytes:
    if isinstance(mechanism, cf.PSS):
        seed = _pss_seed(digest, salt := os.urandom(mechanism.salt_length), mechanism.hash)
        data = (b"\1" + salt).rjust(byte_length(bits - 1) - len(seed) - 1, b"\0")
        masked = int.from_bytes(data) ^ _mgf1(seed, len(data), mechanism.hash)
        encoded = int.from_bytes(masked.to_bytes(len(data)) + seed + b"\xbc")
        return (encoded & (1 << bits - 1) - 1).to_bytes(byte_length(bits))
    info = digest_info(mechanism.hash, digest)
    return b"\0\1" + b"\xff" * (byte_length(bits) - len(info) - 3) + b"\0" + info


@lru_cache(maxsize=256)
def matcher(mechanism: cf.PKCS1v15 | cf.PSS, bits: int) -> Callable[[bytes, bytes], bool]:
    """Return a function that says whether a block encodes a digest.

    It compares every byte at a fixed position, which leaves no parser for a forger to slip past.
    """
    hash, size = mechanism.hash, hashlib.new(mechanism.hash).digest_size
    if isinstance(mechanism, cf.PKCS1v15):
        prefix = encode_signature(bytes(size), mechanism, bits)[:-size]
        return lambda block, digest: block == prefix + digest
    salt_length, data_bits = mechanism.salt_length, bits - 1 - 8 * (size + 1)
    data_length = byte_length(data_bits)

    def matches(block: bytes, digest: bytes) -> bool:
        masked, seed = int.from_bytes(block[: -size - 1]), block[-size - 1 : -1]
        data = masked ^ _mgf1(seed, data_length, hash) & (1 << data_bits) - 1
        if block[-1] != 0xBC or data >> 8 * salt_length != 1:
            return False
        return seed == _pss_seed(digest, data.to_bytes(salt_length + 1)[1:], hash)

    return matches


def _pss_seed(digest: bytes, salt: bytes, hash: str) -> bytes:
    return bytes(getattr(hashlib, hash)(bytes(8) + digest + salt).digest())


def _mgf1(seed: bytes, length: int, hash: str) -> int:
    new, mask, counter = getattr(hashlib, hash), b"", 0  # This is faster than `hashlib.new`.
    while len(mask) < length:
        mask += new(seed + counter.to_bytes(4)).digest()
        counter += 1
    return int.from_bytes(mask[:length])
