"""RSA, from modular exponentiation."""

from typing import Any

from gmpy2 import invert, mpz, powmod, powmod_sec

from cryptoframe.provider import KeyOptions

from .._common import rsa_padding
from .._common.encodings import byte_length
from ._device import Device
from ._key import DeviceKey, random_invertible, wrong_result
from ._work import Work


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

    def encrypt(self, plaintext: bytes, mechanism: Any) -> bytes:
        def encrypt() -> bytes:
            return self._raise_to_e(rsa_padding.encode_message(plaintext, mechanism, self._bits))

        return self._device.run(Work(self.spec, "encrypt"), encrypt)

    def decrypt(self, ciphertext: bytes, mechanism: Any) -> bytes:
        def decrypt(flipped_bit: int) -> bytes:
            return rsa_padding.decode_message(self._raise_to_d(ciphertext, flipped_bit), mechanism)

        return self._device.run_checked(Work(self.spec, "decrypt"), decrypt)

    def _sign(self, digest: bytes, mechanism: Any, flipped_bit: int) -> bytes:
        block = rsa_padding.encode_signature(digest, mechanism, self._bits)
        return self._raise_to_d(block, flipped_bit)

    def _verify(self, signature: bytes, digest: bytes, mechanism: Any) -> None:
        rsa_padding.check_signature(self._raise_to_e(signature), digest, mechanism, self._bits)

    def _raise_to_e(self, block: bytes) -> bytes:
        return self._encode(powmod(int.from_bytes(block), self._e, self._n))

    def _raise_to_d(self, block: bytes, flipped_bit: int) -> bytes:
        """Always by CRT: a profile's `crt` changes the time, and the result is the same."""
        n, p, q = self._n, self._p, self._q
        value, blind = mpz(int.from_bytes(block)), random_invertible(n)
        blinded = value * powmod(blind, self._e, n) % n
        mod_p = powmod_sec(blinded % p, self._dp, p) ^ flipped_bit
        mod_q = powmod_sec(blinded % q, self._dq, q)
        result = (mod_q + (mod_p - mod_q) * self._q_inverse % p * q) * invert(blind, n) % n
        # One wrong CRT half in a released result would give away the factors of n.
        if powmod(result, self._e, n) != value:
            raise wrong_result()
        return self._encode(result)

    def _encode(self, number: mpz) -> bytes:
        return int(number).to_bytes(byte_length(self._bits))
