"""Making keys, and the operations that need none."""

import os
from typing import Any

from cryptography.hazmat.primitives.hashes import Hash

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, Provider, ProviderKey, Request

from .._common import host_keys
from .._common.host_mechanisms import HASHES
from ._asymmetric import AsymmetricKey, openssl
from ._secret import secret_key


class SoftwareProvider(Provider):
    def check(self, request: Request) -> None:
        """Whatever the framework lets through, pyca can do."""

    def generate_key(self, spec: cf.KeySpec, options: KeyOptions) -> ProviderKey:
        if isinstance(spec, cf.AES | cf.HMACKey):
            return secret_key(spec, os.urandom(spec.bits // 8), options)
        with openssl:
            return AsymmetricKey(host_keys.generate(spec), options)

    def import_key(self, key: Any, options: KeyOptions) -> ProviderKey:
        return AsymmetricKey(key, options)

    def import_secret(self, spec: cf.KeySpec, raw: bytes, options: KeyOptions) -> ProviderKey:
        return secret_key(spec, raw, options)

    def digest(self, data: bytes, hash: str) -> bytes:
        digest = Hash(HASHES[hash])
        digest.update(data)
        return digest.finalize()

    def random(self, size: int) -> bytes:
        return os.urandom(size)
