"""What the public-key algorithms have in common: each operation is one call on the device."""

import secrets
from functools import partial
from typing import Any

from gmpy2 import gcd, mpz

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, ProviderKey, spec_of

from ._device import Device
from ._work import Work


class DeviceKey(ProviderKey):
    def __init__(self, device: Device, key: Any, options: KeyOptions) -> None:
        public_only = not hasattr(key, "private_bytes")
        public = key if public_only else key.public_key()
        super().__init__(spec_of(key), options, public, public_only=public_only)
        self._device = device
        self._public_numbers = public.public_numbers()
        self._private: Any = None if public_only else key

    def sign_digest(self, digest: bytes, mechanism: Any) -> bytes:
        sign = partial(self._sign, digest, mechanism)
        return self._device.run_checked(Work(self.spec, "sign"), sign)

    def verify_digest(self, signature: bytes, digest: bytes, mechanism: Any) -> None:
        verify = partial(self._verify, signature, digest, mechanism)
        self._device.run(Work(self.spec, "verify"), verify)

    def export(self) -> Any:
        return self._private

    host_copy = export

    def _sign(self, digest: bytes, mechanism: Any, flipped_bit: int) -> bytes:
        raise NotImplementedError

    def _verify(self, signature: bytes, digest: bytes, mechanism: Any) -> None:
        raise NotImplementedError

    def _checked(self, signature: bytes, digest: bytes, mechanism: Any) -> bytes:
        try:
            self._verify(signature, digest, mechanism)
        except cf.InvalidSignature:
            raise wrong_result() from None
        return signature


def wrong_result() -> cf.EngineUnavailable:
    return cf.EngineUnavailable("the device computed a wrong result, which was withheld")


def random_invertible(modulus: mpz) -> mpz:
    while True:
        candidate = mpz(secrets.randbelow(int(modulus)))
        if gcd(candidate, modulus) == 1:
            return candidate
