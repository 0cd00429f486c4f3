"""RFC 8017's paddings, for engines that have only modular exponentiation.

Python cannot do this in constant time, so the decoders are not for keys that face an attacker.
`bits` is the size of the modulus; a block is as long as the modulus, in bytes.
"""

import hashlib
import hmac
import os
import secrets

import cryptoframe as cf

from .encodings import byte_length, digest_info

_MIN_PKCS1_FILLER = 8


def encode_signature(digest: bytes, mechanism: cf.PKCS1v15 | cf.PSS, bits: int) -> bytes:
    if isinstance(mechanism, cf.PSS):
        return _pss_block(digest, mechanism.hash, os.urandom(mechanism.salt_length), bits)
    info = digest_info(mechanism.hash, digest)
    return b"\0\1" + b"\xff" * (byte_length(bits) - len(info) - 3) + b"\0" + info


def check_signature(
    block: bytes, digest: bytes, mechanism: cf.PKCS1v15 | cf.PSS, bits: int
) -> None:
    """Encode again and compare, which leaves no parser for a forger to slip past."""
    if isinstance(mechanism, cf.PSS):
        encoded = block[-byte_length(bits - 1) :]
        masked, seed = encoded[: -len(digest) - 1], encoded[-len(digest) - 1 : -1]
        salt = _mask(masked, seed, mechanism.hash)[len(masked) - mechanism.salt_length :]
        expected = _pss_block(digest, mechanism.hash, salt, bits)
    else:
        expected = encode_signature(digest, mechanism, bits)
    if not hmac.compare_digest(block, expected):
        raise cf.InvalidSignature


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


def _pss_block(digest: bytes, hash: str, salt: bytes, bits: int) -> bytes:
    seed = hashlib.new(hash, bytes(8) + digest + salt).digest()
    data = (b"\1" + salt).rjust(byte_length(bits - 1) - len(seed) - 1, b"\0")
    encoded = int.from_bytes(_mask(data, seed, hash) + seed + b"\xbc")
    return (encoded % (1 << bits - 1)).to_bytes(byte_length(bits))


def _mask(data: bytes, seed: bytes, hash: str) -> bytes:
    """`data` XOR MGF1(seed)."""
    blocks = range(-(-len(data) // hashlib.new(hash).digest_size))
    mask = b"".join(hashlib.new(hash, seed + counter.to_bytes(4)).digest() for counter in blocks)
    return (int.from_bytes(data) ^ int.from_bytes(mask[: len(data)])).to_bytes(len(data))
