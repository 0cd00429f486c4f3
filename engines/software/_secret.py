"""AES and HMAC keys."""

from collections.abc import Callable
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import keywrap
from cryptography.hazmat.primitives.ciphers import AEADEncryptionContext, Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hmac import HMAC

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, ProviderKey, ProviderStream

from .._common.host_mechanisms import HASHES
from ._key import HostKey

Make = Callable[[cf.KeySpec, bytes, KeyOptions], HostKey]


def secret_key(spec: cf.KeySpec, value: bytes, options: KeyOptions, make: Make) -> HostKey:
    """`make` is how the engine makes a key that this one has unwrapped."""
    if isinstance(spec, cf.AES):
        return _AesKey(spec, value, options, make)
    return _HmacKey(spec, value, options)


class _SecretKey(HostKey):
    def __init__(self, spec: cf.KeySpec, value: bytes, options: KeyOptions) -> None:
        super().__init__(spec, options)
        self._value = value

    def export(self) -> bytes:
        return self._value


class _HmacKey(_SecretKey):
    def sign(self, message: bytes, mechanism: cf.HMAC) -> bytes:
        mac = HMAC(self._value, HASHES[mechanism.hash])
        mac.update(message)
        return mac.finalize()


class _AesKey(_SecretKey):
    def __init__(self, spec: cf.KeySpec, value: bytes, options: KeyOptions, make: Make) -> None:
        super().__init__(spec, value, options)
        self._make = make
        self._aes = algorithms.AES(value)
        self._gcm = AESGCM(value)
        self._spare: list[Cipher[Any]] = []

    def encrypt(self, plaintext: bytes, mechanism: Any) -> bytes:
        if type(mechanism) is cf.GCM:
            return self._gcm.encrypt(mechanism.nonce or b"", plaintext, mechanism.aad)
        # Whole CBC blocks, like any CTR input, leave nothing for finalize.
        return self._context(mechanism, Cipher.encryptor).update(plaintext)

    def decrypt(self, ciphertext: bytes, mechanism: Any) -> bytes:
        if type(mechanism) is not cf.GCM:
            return self._context(mechanism, Cipher.decryptor).update(ciphertext)
        try:
            return self._gcm.decrypt(mechanism.nonce or b"", ciphertext, mechanism.aad)
        except InvalidTag:
            raise cf.DecryptionFailed from None

    def encryptor(self, mechanism: Any) -> ProviderStream:
        if type(mechanism) is not cf.GCM:
            return self._context(mechanism, Cipher.encryptor)
        context = Cipher(self._aes, modes.GCM(mechanism.nonce or b"")).encryptor()
        context.authenticate_additional_data(mechanism.aad)
        return _TagAtEnd(context)

    def decryptor(self, mechanism: Any) -> ProviderStream:
        return self._context(mechanism, Cipher.decryptor)

    def wrap(self, key: ProviderKey) -> bytes:
        assert isinstance(key, _SecretKey)
        return keywrap.aes_key_wrap(self._value, key._value)

    def unwrap(self, blob: bytes, spec: cf.KeySpec, options: KeyOptions) -> ProviderKey:
        try:
            return self._make(spec, keywrap.aes_key_unwrap(self._value, blob), options)
        except keywrap.InvalidUnwrap:
            raise cf.DecryptionFailed from None

    def _context(self, mechanism: Any, begin: Callable[[Any], ProviderStream]) -> ProviderStream:
        """A `Cipher` is reused: making one is slow, and only repeats the framework's checks."""
        try:
            cipher = self._spare.pop()
        except IndexError:
            cipher = Cipher(self._aes, None)
        is_cbc = type(mechanism) is cf.CBC
        cipher.mode = modes.CBC(mechanism.iv) if is_cbc else modes.CTR(mechanism.counter_block)
        context = begin(cipher)
        self._spare.append(cipher)
        return context


class _TagAtEnd:
    def __init__(self, context: AEADEncryptionContext) -> None:
        self._context = context

    def update(self, data: bytes) -> bytes:
        return self._context.update(data)

    def finalize(self) -> bytes:
        return self._context.finalize() + self._context.tag
