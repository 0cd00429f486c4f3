"""Fixed RSA keys of any shape, which are quicker to make than pyca's."""

import hashlib
from functools import cache

import gmpy2
from cryptography.hazmat.primitives.asymmetric import rsa


@cache
def rsa_key(p_bits, q_bits=None, e=65537):
    """A fixed key whose primes have just these lengths."""
    return from_primes(_prime(p_bits, b"p", e), _prime(q_bits or p_bits, b"q", e), e)


@cache
def _prime(bits, name, e):
    number = int.from_bytes(hashlib.shake_128(name).digest(bits)) % (1 << bits) | 3 << bits - 2
    while gmpy2.gcd((number := gmpy2.next_prime(number)) - 1, e) != 1:
        pass
    return int(number)


def from_primes(p, q, e=65537):
    d = pow(e, -1, (p - 1) * (q - 1))
    crt = d % (p - 1), d % (q - 1), pow(q, -1, p)
    numbers = rsa.RSAPrivateNumbers(p, q, d, *crt, rsa.RSAPublicNumbers(e, p * q))
    return numbers.private_key(unsafe_skip_rsa_key_validation=True)


@cache
def nist_key(n, e, d):
    """Factors n as pyca's rsa_recover_prime_factors does, but in a small part of its time."""
    odd, _ = gmpy2.remove(e * d - 1, 2)
    factors = (gmpy2.gcd(gmpy2.powmod(base, odd, n) - 1, n) for base in range(2, 1000))
    p = int(next(factor for factor in factors if 1 < factor < n))
    return from_primes(p, n // p, e)
