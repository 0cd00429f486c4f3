"""RSA, from modular exponentiation."""

from typing import Any

from gmpy2 import invert, mpz, powmod, powmod_sec

import cryptoframe as cf
from cryptoframe.provider import KeyOptions

from .._common import rsa_padding
from .._common.encodings import byte_length
from ._device import Device
from ._key import DeviceKey, random_invertible


class RsaKey(DeviceKey):
    def __init__(self, device: Device, key: Any, options: KeyOptions) -> None:
        super().__init__(device, key, options)
        public = self._public_numbers
        if not self.public_only:
            private = key.private_numbers()
            self._p, self._q, self._q_inverse = mpz(private.p), mpz(private.q), mpz(private.iqmp)
            self._dp, self._dq = mpz(private.dmp1), mpz(private.dmq1)
        self._n, self._e = mpz(public.n), mpz(public.e)
        self._bits: int = key.key_size

    def sign_digest(self, digest: bytes, mechanism: Any) -> bytes:
        return self._private(rsa_padding.encode_signature(digest, mechanism, self._bits))

    def verify_digest(self, signature: bytes, digest: bytes, mechanism: Any) -> None:
        rsa_padding.check_signature(self._public(signature), digest, mechanism, self._bits)

    def encrypt(self, plaintext: bytes, mechanism: Any) -> bytes:
        return self._public(rsa_padding.encode_message(plaintext, mechanism, self._bits))

    def decrypt(self, ciphertext: bytes, mechanism: Any) -> bytes:
        return rsa_padding.decode_message(self._private(ciphertext), mechanism)

    def _public(self, block: bytes) -> bytes:
        with self._device.unit():
            return self._encode(powmod(int.from_bytes(block), self._e, self._n))

    def _private(self, block: bytes) -> bytes:
        n, p, q = self._n, self._p, self._q
        value, blind = mpz(int.from_bytes(block)), random_invertible(n)
        with self._device.unit():
            blinded = value * powmod(blind, self._e, n) % n
            mod_p = powmod_sec(blinded % p, self._dp, p)
            mod_q = powmod_sec(blinded % q, self._dq, q)
            result = (mod_q + (mod_p - mod_q) * self._q_inverse % p * q) * invert(blind, n) % n
            # One wrong CRT half in a released result would give away the factors of n.
            if powmod(result, self._e, n) != value:
                raise cf.EngineUnavailable("the device computed a wrong result, which was withheld")
        return self._encode(result)

    def _encode(self, number: mpz) -> bytes:
        return int(number).to_bytes(byte_length(self._bits))
