"""PKCS#12's own key derivation (RFC 7292, appendix B), which pyca does not offer."""

import hashlib
from enum import IntEnum
from functools import partial
from typing import Any


class Purpose(IntEnum):
    KEY = 1
    IV = 2
    MAC = 3


def encodings(password: bytes) -> list[bytes]:
    """Return the password as the KDF takes it. Tools disagree about the empty one."""
    terminated = (password.decode(errors="replace") + "\0").encode("utf-16-be")
    return [terminated] if password else [terminated, b""]


def derive(
    hash: str, password: bytes, salt: bytes, iterations: int, purpose: Purpose, size: int
) -> bytes:
    """Derive `size` bytes from one of a password's `encodings`."""
    new: Any = getattr(hashlib, hash, partial(hashlib.new, hash))  # the named ones are faster
    width = new().block_size
    blocks, output = _blocks(salt, width) + _blocks(password, width), b""
    while len(output) < size:
        digest = bytes([purpose] * width) + b"".join(blocks)
        for _ in range(max(iterations, 1)):
            digest = new(digest).digest()
        output += digest
        step = int.from_bytes(_blocks(digest, width)[0]) + 1
        blocks = [((int.from_bytes(each) + step) % 256**width).to_bytes(width) for each in blocks]
    return output[:size]


def mac_key(hash: str, password: bytes, salt: bytes, iterations: int) -> bytes:
    return derive(hash, password, salt, iterations, Purpose.MAC, hashlib.new(hash).digest_size)


def _blocks(data: bytes, width: int) -> list[bytes]:
    """Split the data into blocks, and fill the last one by repeating the data."""
    repeated = data + (data[:width] * width)[:width]
    return [repeated[at : at + width] for at in range(0, len(data), width)]
