"""RSA. The library does the bare exponentiation; padding, blinding and checking are done here."""

import secrets
from typing import Any

import gmpy2

import cryptoframe as cf

from .._common import rsa_padding
from .._common.batch_engine import BatchKey
from . import _pss
from ._library import Column, Library, address, signing_failed, split, zero

_EXPONENT = 65537


class RSAKey(BatchKey[Library]):
    specs = cf.RSA(2048), cf.RSA(3072), cf.RSA(4096)
    mechanisms = cf.PKCS1v15, cf.PSS
    sign_split = 32  # Like OpenSSL, draw a new blinding factor after 32 uses.

    def _load(self, private: Any) -> None:
        public, self._bits = self.public.public_numbers(), self.public.key_size
        self._size = self._bits // 8
        if public.e != _EXPONENT or not public.n % 2:
            raise cf.Unsupported(f"crypto_mb needs an odd modulus and the exponent {_EXPONENT}")
        self._n, self._modulus = gmpy2.mpz(public.n), public.n.to_bytes(self._size, "little")
        if private:
            key = private.private_numbers()
            # With a longer prime, the library reports success for a signature that reveals the key.
            if max(key.p, key.q).bit_length() > self._bits // 2:
                raise cf.Unsupported("crypto_mb needs two primes of the same length")
            numbers = key.p, key.q, key.dmp1, key.dmq1, key.iqmp
            self.secret = bytearray().join(n.to_bytes(self._size // 2, "little") for n in numbers)

    def sign_digests(self, digests: list[bytes], mechanism: Any) -> list[bytes]:
        blocks = [rsa_padding.encode_signature(each, mechanism, self._bits) for each in digests]
        blinders, unblinders = self._blinding_factors(len(blocks))
        results = self._private_operation(self._multiply(blocks, blinders))
        signatures = self._multiply(results, unblinders)
        # A signature that is wrong modulo one prime reveals the other.
        if self._public_operation(signatures) != blocks:
            raise signing_failed()
        return signatures

    def verify_digests(self, pairs: list[tuple[bytes, bytes]], mechanism: Any) -> list[bool]:
        matcher = _pss.matcher if isinstance(mechanism, cf.PSS) else rsa_padding.matcher
        blocks = self._public_operation([signature for signature, _ in pairs])
        return list(map(matcher(mechanism, self._bits), blocks, [digest for _, digest in pairs]))

    def _blinding_factors(self, count: int) -> tuple[list[gmpy2.mpz], list[gmpy2.mpz]]:
        """Return r^e and 1/r for each signature. r is random for the first, and then squared."""
        n = self._n
        r = gmpy2.mpz(1 + secrets.randbelow(int(n) - 1))
        blinders, unblinders = [gmpy2.powmod(r, _EXPONENT, n)], [gmpy2.invert(r, n)]
        for factors in (blinders, unblinders):
            while len(factors) < count:
                factors.append(factors[-1] ** 2 % n)
        return blinders, unblinders

    def _multiply(self, blocks: list[bytes], factors: list[gmpy2.mpz]) -> list[bytes]:
        return [
            (gmpy2.mpz.from_bytes(block) * factor % self._n).to_bytes(self._size)
            for block, factor in zip(blocks, factors, strict=True)
        ]

    def _private_operation(self, blocks: list[bytes]) -> list[bytes]:
        offsets = range(0, len(self.secret), self._size // 2)
        key = [Column.repeated(self.secret, len(blocks), offset) for offset in offsets]
        # Scratch memory that the library allocates is freed unwiped, and reveals the primes.
        scratch = bytearray(self._device.rsa_scratch_size(self._bits))
        try:
            return self._exponentiate("mbx_rsa_private_crt_mb8", blocks, key, address(scratch))
        finally:
            zero(scratch)

    def _public_operation(self, blocks: list[bytes]) -> list[bytes]:
        """Raise blocks to the public exponent. The library does not check that each is below n."""
        modulus = Column.repeated(self._modulus, len(blocks))
        return self._exponentiate("mbx_rsa_public_mb8", blocks, [modulus], None)

    def _exponentiate(
        self, name: str, blocks: list[bytes], key: list[Column], scratch: int | None
    ) -> list[bytes]:
        count, size = len(blocks), self._size
        results = bytearray(count * size)
        data = Column.records(b"".join(blocks), size), Column.records(results, size)
        if self._device.call(name, count, *data, *key, self._bits, None, scratch):
            raise cf.EngineUnavailable(f"{name} failed")
        return split(results, size)
