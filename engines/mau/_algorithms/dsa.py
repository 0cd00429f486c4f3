"""DSA (FIPS 186-4, section 4), from modular exponentiation."""

from typing import Any

from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature
from gmpy2 import invert, is_odd, is_prime, mpz, powmod, powmod_sec

import cryptoframe as cf
from cryptoframe.provider import KeyOptions

from ..._common.encodings import signature_numbers
from .._device import Device
from .._model.cost import exponentiation_cycles
from .._model.profile import Profile
from .base import AsymmetricKey, random_invertible

_MIN_ORDER_BITS = 160


class DsaKey(AsymmetricKey):
    operations = ("sign", "verify")
    mechanisms = (cf.DSS,)
    size_limit = "max_dsa_bits"

    def __init__(self, device: Device, key: Any, options: KeyOptions) -> None:
        super().__init__(device, key, options)
        public = self._public.public_numbers()
        self._x = None if self.public_only else mpz(key.private_numbers().x)
        domain = public.parameter_numbers
        p, q, g = map(mpz, (domain.p, domain.q, domain.g))
        self._p, self._q, self._g, self._y = p, q, g, mpz(public.y)
        # With bad parameters an inverse could be missing, or signing could loop for ever.
        is_order = q.bit_length() >= _MIN_ORDER_BITS and is_prime(q)
        if not (is_order and is_odd(p) and 1 < g < p and powmod(g, q, p) == 1):
            raise cf.InvalidInput("the key's DSA parameters are inconsistent")

    @staticmethod
    def _cycles(profile: Profile, bits: int, operation: str) -> float:
        bases = 2 if operation == "verify" else 1
        return bases * exponentiation_cycles(profile, bits, 160 if bits <= 1024 else 256)

    def _sign(self, digest: bytes, mechanism: cf.DSS, corrupt: bool) -> bytes:
        q, z = self._q, self._leftmost_bits(digest)
        r = s = mpz(0)
        while not (r and s):
            k, blind = random_invertible(q), random_invertible(q)
            # k + q or k + 2q, whichever has one bit more than q: the time must not show k's length.
            exponent = k + q if (k + q).bit_length() > q.bit_length() else k + 2 * q
            r = powmod_sec(self._g, exponent, self._p) % q
            s = invert(k * blind, q) * (blind * z + blind * self._x % q * r) % q
        return self._checked(encode_dss_signature(int(r), int(s) ^ corrupt), digest, mechanism)

    def _verify(self, signature: bytes, digest: bytes, mechanism: cf.DSS) -> None:
        p, q = self._p, self._q
        r, s = signature_numbers(signature, int(q))
        w = invert(s, q)
        g_part = powmod(self._g, self._leftmost_bits(digest) * w % q, p)
        if g_part * powmod(self._y, r * w % q, p) % p % q != r:
            raise cf.InvalidSignature

    def _leftmost_bits(self, digest: bytes) -> int:
        return int.from_bytes(digest) >> max(0, len(digest) * 8 - self._q.bit_length())
