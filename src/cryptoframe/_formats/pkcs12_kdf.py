"""PKCS#12's own key derivation (RFC 7292, appendix B), which pyca does not offer alone."""

import hashlib

KEY, IV, MAC = 1, 2, 3
"""What the output is for."""


def encodings(password: bytes) -> list[bytes]:
    """Return the password as UTF-16 with a final NUL. Tools write the empty one in two ways."""
    encoded = (password.decode(errors="replace") + "\0").encode("utf-16-be")
    return [encoded] if password else [encoded, b""]


def derive(hash: str, password: bytes, salt: bytes, count: int, purpose: int, size: int) -> bytes:
    block = hashlib.new(hash).block_size
    blocks = [*_in_blocks(salt, block), *_in_blocks(password, block)]
    output = b""
    while len(output) < size:
        digest = b"".join([bytes([purpose]) * block, *(each.to_bytes(block) for each in blocks)])
        for _ in range(max(count, 1)):
            digest = hashlib.new(hash, digest).digest()
        output += digest
        blocks = [(each + _in_blocks(digest, block)[0] + 1) % 256**block for each in blocks]
    return output[:size]


def _in_blocks(data: bytes, block: int) -> list[int]:
    """Repeat the data to fill whole blocks, and return each block as a number."""
    repeated = data + data[:block] * block
    return [int.from_bytes(repeated[at : at + block]) for at in range(0, len(data), block)]
