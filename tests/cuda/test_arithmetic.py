"""The kernels' own source, compiled for the host, against gmpy2 and hashlib."""

import ctypes
import hashlib
import itertools
import random
import struct

import pytest
from gmpy2 import invert, powmod

from cryptoframe_engines.cuda import _layout
from cryptoframe_engines.cuda._layout import LIMB_BITS, THREADS
from support import gpu

shapes = pytest.mark.parametrize("shape", gpu.SHAPES, ids=lambda shape: str(32 * shape.words))


def build(shape):
    return ctypes.CDLL(gpu.host_build(shape))


def spread(value, count, bits=32, stride=THREADS):
    array = (ctypes.c_uint32 * (count * stride))()
    array[::stride] = [value >> bits * at & (1 << bits) - 1 for at in range(count)]
    return array


def gathered(array, bits=32, stride=THREADS):
    assert max(array[::stride]) < 1 << bits
    return sum(word << bits * at for at, word in enumerate(array[::stride]))


def runs(chance, bits):
    """Long runs of ones and zeros, along which carries travel."""
    value = 0
    while value.bit_length() < bits:
        ones, zeros = chance.randrange(1, 200), chance.randrange(100)
        value = (value << ones | (1 << ones) - 1) << zeros
    return value >> value.bit_length() - bits


def moduli(chance, bits):
    """Odd, and of just that length. Montgomery's method needs no more."""
    extremes = (1 << bits) - 1, (1 << bits - 1) + 1
    return [*extremes, runs(chance, bits) | 1, chance.getrandbits(bits) | extremes[1]]


def operands(chance, limit):
    bits = limit.bit_length() - 1
    edges = 0, 1, limit - 1, limit // 2, (1 << bits) - 1
    return [*edges, runs(chance, bits), *(chance.randrange(limit) for _ in range(2))]


def prime_lengths(shape):
    return LIMB_BITS * shape.limbs - 2, 16 * shape.words, 16 * shape.words - 29, 256


@shapes
def test_products_and_squares_modulo_a_prime(shape, scale):
    host, chance, s = build(shape), random.Random(1), 1 << LIMB_BITS * shape.limbs
    for bits in prime_lengths(shape) * scale(1, 100):
        for p in moduli(chance, bits):
            prime, inverse, values = (
                _layout.prime(shape, p, 1, 0),
                invert(s, p),
                operands(chance, 2 * p),
            )
            for a, b in [*itertools.product(values, values), *((a, None) for a in values)]:
                limbs = spread(a, shape.limbs, LIMB_BITS, 1)
                if b is None:
                    host.test_prime_square(limbs, prime)
                else:
                    host.test_prime_multiply(limbs, spread(b, shape.limbs, LIMB_BITS, 1), prime)
                result = gathered(limbs, LIMB_BITS, 1)
                assert result < 2 * p
                assert result % p == a * (a if b is None else b) * inverse % p


@shapes
def test_exponentiation_modulo_a_prime(shape, scale):
    host, chance, s = build(shape), random.Random(2), 1 << LIMB_BITS * shape.limbs
    largest = (1 << 32 * shape.words) - 1
    for bits in prime_lengths(shape) * scale(1, 50):
        for p in moduli(chance, bits):
            cases = [
                (largest, (1 << bits) - 1),
                (runs(chance, 32 * shape.words), runs(chance, bits)),
            ]
            cases += [(chance.randrange(largest), chance.getrandbits(bits)), (p, 5), (2, 0), (0, 3)]
            for base, exponent in scale(chance.sample(cases, 2), cases):
                out, prime = spread(0, shape.words), _layout.prime(shape, p, 1, exponent)
                windows = max(1, -(-exponent.bit_length() // 4))
                host.test_exponentiate(out, spread(base, shape.words), prime, windows)
                assert gathered(out) < 2 * p
                assert gathered(out) % p == powmod(base, exponent, p) * s % p


@shapes
def test_products_and_sums_modulo_n(shape, scale):
    host, chance, r = build(shape), random.Random(3), 1 << 32 * shape.words
    out = spread(0, shape.words)
    for _ in range(scale(1, 100)):
        for n in moduli(chance, 32 * shape.words):
            key, values = _layout.public_key(shape, n, 3, 0), operands(chance, n)
            for a, b in itertools.product(values, [*values, r - 1]):
                pair = spread(a, shape.words), spread(b, shape.words)
                host.test_multiply(out, *pair, key)
                assert gathered(out) == a * b * invert(r, n) % n
                if b < n:
                    host.test_add(out, *pair, key)
                    assert gathered(out) == (a + b) % n


@shapes
@pytest.mark.parametrize("e", [3, 5, 7, 65537, 2**32 + 1, 2**33 - 1, 3**41])
def test_the_public_operation(shape, e):
    host, chance = build(shape), random.Random(e)
    for n in moduli(chance, 32 * shape.words):
        for value in (0, n - 1, chance.randrange(n)):
            out, *rest = (spread(value, shape.words) for _ in range(3))
            host.test_public_operation(out, *rest, _layout.public_key(shape, n, e, 0))
            assert gathered(out) == powmod(value, e, n)


@pytest.mark.parametrize(("number", "hash"), list(enumerate(_layout.HASHES)))
def test_digests_of_every_length_around_the_blocks(number, hash):
    host, out, text = build(gpu.SHAPES[0]), ctypes.create_string_buffer(64), random.Random(4)
    for length in (*range(300), 2047, 70_000):
        message = text.randbytes(length)
        host.test_digest(out, number, message, length)
        assert out.raw.startswith(hashlib.new(hash, message).digest())


@shapes
def test_blinding_factors_are_sha512_of_the_seed_and_position(shape):
    seed, out = random.Random(5).randbytes(32), spread(0, shape.words)
    build(shape).test_draw(out, seed, 77)
    texts = (
        struct.pack(">6Q", *struct.unpack("<4Q", seed), 77, n) for n in range(shape.words // 16)
    )
    stream = b"".join(hashlib.sha512(text).digest() for text in texts)
    words = struct.unpack(f">{shape.words // 2}Q", stream)
    assert gathered(out) == sum(word << 64 * at for at, word in enumerate(words))
