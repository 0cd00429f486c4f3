"""What RSA and DSA keys have in common."""

import secrets
from typing import Any

from gmpy2 import gcd, mpz

from cryptoframe.provider import KeyOptions, ProviderKey, spec_of

from ._device import Device


class DeviceKey(ProviderKey):
    def __init__(self, device: Device, key: Any, options: KeyOptions) -> None:
        public_only = not hasattr(key, "private_bytes")
        public = key if public_only else key.public_key()
        super().__init__(spec_of(key), options, public, public_only=public_only)
        self._device = device
        self._public_numbers = public.public_numbers()
        self._exportable = key if options.extractable else None

    def export(self) -> Any:
        return self._exportable


def random_invertible(modulus: mpz) -> mpz:
    while True:
        candidate = mpz(secrets.randbelow(int(modulus)))
        if gcd(candidate, modulus) == 1:
            return candidate
