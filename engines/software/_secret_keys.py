"""AES keys, with their modes, key wrapping and CMAC, and HMAC keys."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import keywrap
from cryptography.hazmat.primitives.ciphers import AEADEncryptionContext, Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.cmac import CMAC
from cryptography.hazmat.primitives.hmac import HMAC

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, ProviderKey, ProviderStream, load_key, spec_of

from .._common import host_keys
from .._common.host_mechanisms import HASHES
from ._key import SoftwareKey

Mode = cf.GCM | cf.CBC | cf.CTR

_NONCE_BYTES = 12


class SoftwareHmacKey(SoftwareKey):
    def _prepare(self, material: bytes) -> None:
        self._keyed_with = cache(lambda hash: HMAC(material, HASHES[hash]))

    def sign(self, message: bytes, mechanism: cf.HMAC) -> bytes:
        if self.stored:
            self.stored.require_present()
        mac = self._keyed_with(mechanism.hash).copy()  # This is faster than setting the key again.
        mac.update(message)
        return mac.finalize()


class SoftwareAesKey(SoftwareKey):
    takes_bare_gcm = True

    def _prepare(self, material: bytes) -> None:
        self._aes, self._gcm = algorithms.AES(material), AESGCM(material)
        self._cmac = CMAC(self._aes)
        self._idle_ciphers: list[Cipher[Any]] = []

    def encrypt(self, plaintext: bytes, mechanism: Mode) -> bytes:
        if not isinstance(mechanism, cf.GCM):
            # Whole CBC blocks, like any CTR input, leave nothing for finalize.
            return self._context(mechanism, Cipher.encryptor).update(plaintext)
        if self.stored:
            self.stored.require_present()
        if mechanism._nonce:  # GCM's properties would slow a small call by a twentieth.
            return self._gcm.encrypt(mechanism._nonce, plaintext, mechanism._aad)
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._gcm.encrypt(nonce, plaintext, mechanism._aad)

    def decrypt(self, ciphertext: bytes, mechanism: Mode) -> bytes:
        if not isinstance(mechanism, cf.GCM):
            return self._context(mechanism, Cipher.decryptor).update(ciphertext)
        if self.stored:
            self.stored.require_present()
        if (nonce := mechanism._nonce) is None:
            nonce, ciphertext = ciphertext[:_NONCE_BYTES], ciphertext[_NONCE_BYTES:]
        if not ciphertext:  # The nonce may be cut short, which pyca reports differently.
            raise cf.DecryptionFailed
        try:
            return self._gcm.decrypt(nonce, ciphertext, mechanism._aad)
        except InvalidTag:
            raise cf.DecryptionFailed from None

    def encryptor(self, mechanism: Mode) -> ProviderStream:
        if not isinstance(mechanism, cf.GCM):
            return self._context(mechanism, Cipher.encryptor)
        cipher = Cipher(algorithms.AES(self.export()), modes.GCM(mechanism.nonce or b""))
        return _TaggedEncryptor(cipher.encryptor(), mechanism.aad)

    def decryptor(self, mechanism: cf.CBC | cf.CTR) -> ProviderStream:
        return self._context(mechanism, Cipher.decryptor)

    def sign(self, message: bytes, mechanism: cf.CMAC) -> bytes:
        if self.stored:
            self.stored.require_present()
        mac = self._cmac.copy()  # This is faster than setting the key again.
        mac.update(message)
        return mac.finalize()

    def wrap(self, key: Any) -> bytes:
        return keywrap.aes_key_wrap(self.export(), key.export())

    def wrap_padded(self, key: Any) -> bytes:
        return keywrap.aes_key_wrap_with_padding(self.export(), key.export())

    def wrap_private(self, key: ProviderKey) -> bytes:
        return keywrap.aes_key_wrap_with_padding(self.export(), host_keys.to_pkcs8(key.export()))

    def unwrap(self, blob: bytes, spec: cf.KeySpec, options: KeyOptions) -> ProviderKey:
        return self._create_secret(spec, self._unwrap(keywrap.aes_key_unwrap, blob), options)

    def unwrap_padded(self, blob: bytes, spec: cf.KeySpec, options: KeyOptions) -> ProviderKey:
        value = self._unwrap(keywrap.aes_key_unwrap_with_padding, blob)
        return self._create_secret(spec, value, options)

    def unwrap_private(
        self, blob: bytes, spec: cf.KeySpec, options: KeyOptions, public: object
    ) -> ProviderKey:
        pkcs8 = self._unwrap(keywrap.aes_key_unwrap_with_padding, blob)
        try:
            private = load_key(pkcs8)
            if spec_of(private) != spec or not hasattr(private, "public_key"):
                raise cf.DecryptionFailed
        except cf.Error:
            raise cf.DecryptionFailed from None
        # The framework would find this too, but only after the key had been stored.
        if public is not None and public != private.public_key():
            raise cf.InvalidInput("the public key is not the other half of the wrapped key")
        return self._create(spec, private, options)

    def _unwrap(self, unwrap: Callable[[bytes, bytes], bytes], blob: bytes) -> bytes:
        try:
            return unwrap(self.export(), blob)
        except keywrap.InvalidUnwrap:
            raise cf.DecryptionFailed from None

    def _context(
        self, mechanism: cf.CBC | cf.CTR, begin: Callable[[Cipher[Any]], ProviderStream]
    ) -> ProviderStream:
        """Start a cipher. `Cipher` objects are reused, since making one is slow."""
        if self.stored:
            self.stored.require_present()
        try:
            cipher = self._idle_ciphers.pop()
        except IndexError:
            cipher = Cipher(self._aes, None)
        if isinstance(mechanism, cf.CBC):
            cipher.mode = modes.CBC(mechanism.iv)
        else:
            cipher.mode = modes.CTR(mechanism.counter_block)
        context = begin(cipher)
        self._idle_ciphers.append(cipher)
        return context


class _TaggedEncryptor:
    """A GCM stream whose last output ends with the tag."""

    def __init__(self, context: AEADEncryptionContext, aad: bytes) -> None:
        context.authenticate_additional_data(aad)
        self._context, self.update = context, context.update

    def finalize(self) -> bytes:
        return self._context.finalize() + self._context.tag
