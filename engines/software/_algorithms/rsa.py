"""RSA signatures, encryption and key transport."""

import cryptoframe as cf
from cryptoframe._concurrency import openssl_lock
from cryptoframe.provider import KeyOptions, ProviderKey, raised_by_signal_handler

from ..._common.host_mechanisms import encryption_padding
from .._keys import SecretKey, SigningKeyPair


class RsaKey(SigningKeyPair):
    specs = (cf.RSA,)
    operations = "sign", "verify", "encrypt", "decrypt", "wrap", "unwrap"
    mechanisms = cf.PSS, cf.PKCS1v15, cf.OAEP

    def encrypt(self, plaintext: bytes, mechanism: cf.OAEP | cf.PKCS1v15) -> bytes:
        with openssl_lock.shared():
            return bytes(self.public.encrypt(plaintext, encryption_padding(mechanism)))

    def decrypt(self, ciphertext: bytes, mechanism: cf.OAEP | cf.PKCS1v15) -> bytes:
        try:
            with openssl_lock.shared():
                return bytes(self._private.decrypt(ciphertext, encryption_padding(mechanism)))
        except ValueError as error:
            if raised_by_signal_handler(error):
                raise
            raise cf.DecryptionFailed from None

    def wrap_oaep(self, key: ProviderKey, mechanism: cf.OAEP) -> bytes:
        assert isinstance(key, SecretKey)
        return self.encrypt(key.export(), mechanism)

    def unwrap_oaep(
        self, blob: bytes, spec: cf.KeySpec, options: KeyOptions, mechanism: cf.OAEP
    ) -> ProviderKey:
        assert isinstance(spec, cf.AES | cf.HMACKey)
        value = self.decrypt(blob, mechanism)
        if 8 * len(value) != spec.bits:
            raise cf.DecryptionFailed
        return self._create(spec, value, options)
