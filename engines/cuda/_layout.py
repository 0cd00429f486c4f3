"""Keys and requests as the kernels read them: the structures of kernels/layout.h."""

import os
import struct
from dataclasses import dataclass
from itertools import accumulate

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateNumbers, RSAPublicNumbers
from gmpy2 import powmod_sec

import cryptoframe as cf

from .._common.encodings import digest_info

THREADS = 128
LIMB_BITS = 28
WINDOW_BITS = 4
# These hold primes of 1024, 1536 and 2048 bits. More limbs would not fit in registers.
LIMB_COUNTS = 37, 55, 74
_SHORTEST_PRIME_BITS = 256  # A random blinding factor might be a multiple of a shorter prime.
_LONGEST_PRIME_BITS = LIMB_BITS * LIMB_COUNTS[-1] - 2

HASHES = ("sha1", "sha224", "sha256", "sha384", "sha512")
_REQUEST = struct.Struct("<8I32s")


@dataclass(frozen=True)
class Shape:
    """The sizes that the kernels are compiled for."""

    words: int
    limbs: int

    @classmethod
    def of(cls, modulus_bits: int, prime_bits: int) -> "Shape":
        fitting = (limbs for limbs in LIMB_COUNTS if prime_bits + 2 <= LIMB_BITS * limbs)
        return cls(modulus_bits // 32, next(fitting))

    @property
    def padded_limbs(self) -> int:
        return -(-self.limbs // 4) * 4

    @property
    def work_bytes(self) -> int:
        """The size of the intermediate values of one block of threads."""
        return 4 * THREADS * (5 * self.words + (2 << WINDOW_BITS) * self.padded_limbs)

    @property
    def definitions(self) -> list[str]:
        """The compiler's -D options. Compiling fails if a size differs from the structure's."""
        values = {
            "WORDS": self.words,
            "LIMBS": self.limbs,
            "THREADS": THREADS,
            "PUBLIC_KEY_BYTES": 4 * (3 * self.words + 4),
            "PRIME_BYTES": 4 * (4 * self.padded_limbs + self.words + 4),
            "REQUEST_BYTES": _REQUEST.size,
            "WORK_BYTES": self.work_bytes,
        }
        return [f"-D{name}={value}" for name, value in values.items()]


class PackedKey:
    """An RSA key as the structures `PublicKey` and, for a private key, two of `Prime`."""

    def __init__(self, numbers: RSAPrivateNumbers | RSAPublicNumbers) -> None:
        private = numbers if isinstance(numbers, RSAPrivateNumbers) else None
        public = numbers.public_numbers if isinstance(numbers, RSAPrivateNumbers) else numbers
        if not (public.n % 2 and 3 <= public.e < public.n):
            raise cf.InvalidInput("the RSA key's modulus is even, or its exponent is out of range")
        bits = public.n.bit_length()
        longer = max(private.p, private.q).bit_length() if private else bits // 2
        if longer > min(_LONGEST_PRIME_BITS, bits - _SHORTEST_PRIME_BITS):
            raise cf.Unsupported(
                f"the GPU takes primes of {_SHORTEST_PRIME_BITS} to {_LONGEST_PRIME_BITS} bits"
            )
        self.shape = Shape.of(bits, longer)
        self.public = public_key(self.shape, public.n, public.e, longer)
        self.primes = bytearray()
        if private:
            p, q = private.p, private.q
            self.primes += prime(self.shape, p, q, private.dmp1 - 1)
            self.primes += prime(self.shape, q, p, private.dmq1 - 1)


def public_key(shape: Shape, n: int, e: int, prime_bits: int) -> bytes:
    size = 4 * shape.words
    long = (each.to_bytes(size, "little") for each in (n, pow(2, 16 * size, n), e - 1))
    windows = -(-prime_bits // WINDOW_BITS)
    return b"".join(long) + struct.pack("<3I4x", (e - 1).bit_length(), _inverse(n, 32), windows)


def prime(shape: Shape, p: int, other: int, exponent: int) -> bytes:
    r, s = 1 << 32 * shape.words, 1 << LIMB_BITS * shape.limbs
    # This inverts by Fermat's theorem, because the steps of Euclid's method would leak the primes.
    coefficient = other * (r * r * int(powmod_sec(other * s % p, p - 2, p)) % p)
    limbs = [
        number >> LIMB_BITS * limb & (1 << LIMB_BITS) - 1
        for number in (p, s % p, s**3 % p, exponent)
        for limb in range(shape.padded_limbs)
    ]
    return (
        struct.pack(f"<{len(limbs)}I", *limbs)
        + coefficient.to_bytes(4 * shape.words, "little")
        + struct.pack("<I12x", _inverse(p, LIMB_BITS))
    )


def request(
    messages: list[bytes], tag: int, mechanism: cf.PKCS1v15 | cf.PSS, prehashed: bool
) -> bytes:
    """Pack a batch of messages. The host's speed limits the GPU, so this avoids Python loops."""
    prefix = digest_info(mechanism.hash, b"")
    salt_bytes = mechanism.salt_length if isinstance(mechanism, cf.PSS) else 0
    header = _REQUEST.pack(
        len(messages),
        tag,
        HASHES.index(mechanism.hash),
        prefix[-1],  # The prefix ends with the digest's length.
        prehashed,
        isinstance(mechanism, cf.PSS),
        salt_bytes,
        len(prefix),
        prefix,
    )
    offsets = struct.pack(f"<{len(messages) + 1}I", *accumulate(map(len, messages), initial=0))
    return b"".join([header, offsets, salts(salt_bytes * len(messages)), *messages])


def salts(size: int) -> bytes:
    """Draw PSS's salts. The known-answer tests replace this function."""
    return os.urandom(size)


def _inverse(odd: int, bits: int) -> int:
    """Return -1/odd modulo 2^bits, by Euler's theorem."""
    return -pow(odd, (1 << bits - 1) - 1, 1 << bits) % (1 << bits)
