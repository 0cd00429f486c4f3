"""AES encryption, key wrapping and CMAC."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import keywrap
from cryptography.hazmat.primitives.ciphers import AEADEncryptionContext, Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.cmac import CMAC

import cryptoframe as cf
from cryptoframe.provider import (
    KeyOptions,
    ProviderKey,
    ProviderStream,
    load_key,
    raised_by_signal_handler,
    spec_of,
)

from ..._common import host_keys
from .._keys import SecretKey

Mode = cf.GCM | cf.CBC | cf.CTR


class AesKey(SecretKey):
    specs = (cf.AES,)
    operations = "encrypt", "decrypt", "wrap", "unwrap", "sign", "verify"
    mechanisms = cf.GCM, cf.CBC, cf.CTR, cf.CMAC, cf.KWP

    def _load(self, material: bytes) -> None:
        super()._load(material)
        self._aes, self._gcm = algorithms.AES(material), AESGCM(material)
        self._cmac = CMAC(self._aes)
        self._idle_ciphers: list[Cipher[Any]] = []

    def encrypt(self, plaintext: bytes, mechanism: Mode) -> bytes:
        if self.stored:
            self.stored.require_present()
        if isinstance(mechanism, cf.GCM):
            return self._gcm.encrypt(mechanism.nonce or b"", plaintext, mechanism.aad)
        # Whole CBC blocks, like any CTR input, leave nothing for finalize.
        return self._context(mechanism, Cipher.encryptor).update(plaintext)

    def decrypt(self, ciphertext: bytes, mechanism: Mode) -> bytes:
        if self.stored:
            self.stored.require_present()
        if not isinstance(mechanism, cf.GCM):
            return self._context(mechanism, Cipher.decryptor).update(ciphertext)
        try:
            return self._gcm.decrypt(mechanism.nonce or b"", ciphertext, mechanism.aad)
        except InvalidTag:
            raise cf.DecryptionFailed from None

    def encryptor(self, mechanism: Mode) -> ProviderStream:
        if self.stored:
            self.stored.require_present()
        if not isinstance(mechanism, cf.GCM):
            return self._context(mechanism, Cipher.encryptor)
        context = Cipher(self._aes, modes.GCM(mechanism.nonce or b"")).encryptor()
        context.authenticate_additional_data(mechanism.aad)
        return _GcmEncryptor(context)

    def decryptor(self, mechanism: cf.CBC | cf.CTR) -> ProviderStream:
        if self.stored:
            self.stored.require_present()
        return self._context(mechanism, Cipher.decryptor)

    def sign(self, message: bytes, mechanism: cf.CMAC) -> bytes:
        if self.stored:
            self.stored.require_present()
        mac = self._cmac.copy()  # faster than setting the key again
        mac.update(message)
        return mac.finalize()

    def wrap(self, key: ProviderKey) -> bytes:
        assert isinstance(key, SecretKey)
        return keywrap.aes_key_wrap(self.export(), key.export())

    def unwrap(self, blob: bytes, spec: cf.KeySpec, options: KeyOptions) -> ProviderKey:
        try:
            return self._create(spec, keywrap.aes_key_unwrap(self.export(), blob), options)
        except keywrap.InvalidUnwrap:
            raise cf.DecryptionFailed from None

    def wrap_padded(self, key: ProviderKey) -> bytes:
        assert isinstance(key, SecretKey)
        return keywrap.aes_key_wrap_with_padding(self.export(), key.export())

    def unwrap_padded(self, blob: bytes, spec: Any, options: KeyOptions) -> ProviderKey:
        with suppress(keywrap.InvalidUnwrap):
            value = keywrap.aes_key_unwrap_with_padding(self.export(), blob)
            if 8 * len(value) == spec.bits:
                return self._create(spec, value, options)
        raise cf.DecryptionFailed

    def wrap_private(self, key: ProviderKey) -> bytes:
        return keywrap.aes_key_wrap_with_padding(self.export(), host_keys.to_pkcs8(key.export()))

    def unwrap_private(
        self, blob: bytes, spec: cf.KeySpec, options: KeyOptions, public: object
    ) -> ProviderKey:
        value = self.export()
        try:
            private = load_key(keywrap.aes_key_unwrap_with_padding(value, blob))
            if spec_of(private) != spec or not hasattr(private, "public_key"):
                raise cf.DecryptionFailed
        except (keywrap.InvalidUnwrap, ValueError, cf.Error) as error:
            if raised_by_signal_handler(error):
                raise
            raise cf.DecryptionFailed from None
        # The framework would find this too, but only after the key had been stored.
        if public is not None and public != private.public_key():
            raise cf.InvalidInput("the public key is not the other half of the wrapped key")
        return self._create(spec, private, options)

    def _context(
        self, mechanism: cf.CBC | cf.CTR, begin: Callable[[Cipher[Any]], ProviderStream]
    ) -> ProviderStream:
        """Start a cipher. `Cipher` objects are reused, since making one is slow."""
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


class _GcmEncryptor:
    """A stream that ends with the tag."""

    def __init__(self, context: AEADEncryptionContext) -> None:
        self._context = context

    def update(self, data: bytes) -> bytes:
        return self._context.update(data)

    def finalize(self) -> bytes:
        return self._context.finalize() + self._context.tag
