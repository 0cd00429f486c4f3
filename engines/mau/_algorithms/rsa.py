"""RSA, from modular exponentiation."""

from typing import Any

from gmpy2 import invert, mpz, powmod, powmod_sec

import cryptoframe as cf
from cryptoframe.provider import KeyOptions

from ..._common import rsa_padding
from .._device import Device
from .._model.cost import exponentiation_cycles, montgomery_cycles
from .._model.profile import Profile
from .base import AsymmetricKey, random_invertible, wrong_result


class RsaKey(AsymmetricKey):
    operations = ("sign", "verify", "encrypt", "decrypt")
    mechanisms = (cf.PSS, cf.PKCS1v15, cf.OAEP)
    size_limit = "max_rsa_bits"

    def __init__(self, device: Device, key: Any, options: KeyOptions) -> None:
        super().__init__(device, key, options)
        public = self._public.public_numbers()
        if not self.public_only:
            private = key.private_numbers()
            self._p, self._q, self._q_inverse = mpz(private.p), mpz(private.q), mpz(private.iqmp)
            self._dp, self._dq = mpz(private.dmp1), mpz(private.dmq1)
        self._n, self._e = mpz(public.n), mpz(public.e)
        self._bits: int = key.key_size

    def encrypt(self, plaintext: bytes, mechanism: cf.OAEP | cf.PKCS1v15) -> bytes:
        block = rsa_padding.encode_message(plaintext, mechanism, self._bits)
        return self._run("encrypt", lambda _: self._raise_to_e(block))

    def decrypt(self, ciphertext: bytes, mechanism: cf.OAEP | cf.PKCS1v15) -> bytes:
        block = self._run("decrypt", lambda corrupt: self._raise_to_d(ciphertext, corrupt))
        return rsa_padding.decode_message(block, mechanism)

    @staticmethod
    def _cycles(profile: Profile, bits: int, operation: str) -> float:
        if operation in ("verify", "encrypt"):
            return montgomery_cycles(profile, bits, squares=16, multiplies=1)  # e is 2**16 + 1
        parts = 2 if profile.crt else 1
        return parts * exponentiation_cycles(profile, bits / parts, bits / parts)

    def _sign(self, digest: bytes, mechanism: cf.PSS | cf.PKCS1v15, corrupt: bool) -> bytes:
        block = rsa_padding.encode_signature(digest, mechanism, self._bits)
        return self._raise_to_d(block, corrupt)

    def _verify(self, signature: bytes, digest: bytes, mechanism: cf.PSS | cf.PKCS1v15) -> None:
        rsa_padding.check_signature(self._raise_to_e(signature), digest, mechanism, self._bits)

    def _raise_to_e(self, block: bytes) -> bytes:
        return int(powmod(int.from_bytes(block), self._e, self._n)).to_bytes(len(block))

    def _raise_to_d(self, block: bytes, corrupt: bool) -> bytes:
        """Compute by CRT on a blinded input. A profile's `crt` changes only the time."""
        n, p, q = self._n, self._p, self._q
        value, blind = mpz(int.from_bytes(block)), random_invertible(n)
        blinded = value * powmod(blind, self._e, n) % n
        mod_p = powmod_sec(blinded % p, self._dp, p) ^ corrupt
        mod_q = powmod_sec(blinded % q, self._dq, q)
        result = (mod_q + (mod_p - mod_q) * self._q_inverse % p * q) * invert(blind, n) % n
        # One wrong CRT half in a released result would give away the factors of n.
        if powmod(result, self._e, n) != value:
            raise wrong_result()
        return int(result).to_bytes(len(block))
