"""RFC 8017's paddings, for engines that have only modular exponentiation.

Python cannot do this in constant time, so the decoders are not for keys that face an attacker.
`bits` is the size of the modulus; a block is as long as the modulus, in bytes.
"""

import hashlib
import hmac
import os
import secrets
from collections.abc import Callable
from functools import lru_cache

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey

import cryptoframe as cf

from .encodings import byte_length, digest_info

_MIN_PKCS1_FILLER = 8
# These constructors take half the time of `hashlib.new`.
_HASHES = {
    "sha1": hashlib.sha1,
    "sha224": hashlib.sha224,
    "sha256": hashlib.sha256,
    "sha384": hashlib.sha384,
    "sha512": hashlib.sha512,
}


def modulus_bytes(public: object) -> bytes:
    """Return the modulus of pyca's RSA public key as a block."""
    assert isinstance(public, RSAPublicKey)
    return public.public_numbers().n.to_bytes(byte_length(public.key_size))


def encode_signature(digest: bytes, mechanism: cf.PKCS1v15 | cf.PSS, bits: int) -> bytes:
    if isinstance(mechanism, cf.PSS):
        seed = _pss_seed(digest, salt := os.urandom(mechanism.salt_length), mechanism.hash)
        data = (b"\1" + salt).rjust(byte_length(bits - 1) - len(seed) - 1, b"\0")
        encoded = int.from_bytes(_mask(data, seed, mechanism.hash) + seed + b"\xbc")
        return (encoded & (1 << bits - 1) - 1).to_bytes(byte_length(bits))
    info = digest_info(mechanism.hash, digest)
    return b"\0\1" + b"\xff" * (byte_length(bits) - len(info) - 3) + b"\0" + info


def check_signature(
    block: bytes, digest: bytes, mechanism: cf.PKCS1v15 | cf.PSS, bits: int
) -> None:
    """Raise `InvalidSignature` unless the block is an encoding of the digest."""
    if not matcher(mechanism, bits)(block, digest):
        raise cf.InvalidSignature


def verify_signatures(
    pairs: list[tuple[bytes, bytes]],
    modulus: bytes,
    recover: Callable[[list[bytes]], list[bytes]],
    matches: Callable[[bytes, bytes], bool],
) -> list[bool]:
    """Say whether each `(signature, digest)` is valid. `recover` is the public operation.

    It gets only signatures as long as the modulus and below it. Any other is replaced by 0, which
    gives a block that encodes nothing.
    """
    size = len(modulus)
    signatures = [
        each if len(each) == size and each < modulus else bytes(size) for each, _ in pairs
    ]
    return list(map(matches, recover(signatures), [digest for _, digest in pairs]))


def encode_message(message: bytes, mechanism: cf.PKCS1v15 | cf.OAEP, bits: int) -> bytes:
    size = byte_length(bits)
    if isinstance(mechanism, cf.OAEP):
        label_hash = hashlib.new(mechanism.hash, mechanism.label).digest()
        seed = os.urandom(len(label_hash))
        data = label_hash + (b"\1" + message).rjust(size - 2 * len(seed) - 1, b"\0")
        masked = _mask(data, seed, mechanism.hash)
        return b"\0" + _mask(seed, masked, mechanism.hash) + masked
    filler = bytes(1 + secrets.randbelow(255) for _ in range(size - len(message) - 3))
    return b"\0\2" + filler + b"\0" + message


def decode_message(block: bytes, mechanism: cf.PKCS1v15 | cf.OAEP) -> bytes:
    if isinstance(mechanism, cf.OAEP):
        label_hash = hashlib.new(mechanism.hash, mechanism.label).digest()
        size = len(label_hash)
        masked_seed, masked = block[1 : 1 + size], block[1 + size :]
        data = _mask(masked, _mask(masked_seed, masked, mechanism.hash), mechanism.hash)
        tail = data[size:].lstrip(b"\0")
        valid = (block[0] == 0) & hmac.compare_digest(data[:size], label_hash) & (tail[:1] == b"\1")
        message = tail[1:]
    else:
        filler, separator, message = block[2:].partition(b"\0")
        valid = (block[:2] == b"\0\2") & (len(filler) >= _MIN_PKCS1_FILLER) & bool(separator)
    if not valid:
        raise cf.DecryptionFailed
    return message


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
    return _HASHES[hash](bytes(8) + digest + salt).digest()


def _mask(data: bytes, seed: bytes, hash: str) -> bytes:
    return (int.from_bytes(data) ^ _mgf1(seed, len(data), hash)).to_bytes(len(data))


def _mgf1(seed: bytes, length: int, hash: str) -> int:
    new, mask, counter = _HASHES[hash], b"", 0
    while len(mask) < length:
        mask += new(seed + counter.to_bytes(4)).digest()
        counter += 1
    return int.from_bytes(mask[:length])
