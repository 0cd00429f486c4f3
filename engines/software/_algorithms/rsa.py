"""RSA signatures and encryption."""

import cryptoframe as cf

from ..._common.host_mechanisms import encryption_padding
from .._keys import SigningKeyPair, openssl


class RsaKey(SigningKeyPair):
    specs = (cf.RSA,)
    operations = "sign", "verify", "encrypt", "decrypt"
    mechanisms = cf.PSS, cf.PKCS1v15, cf.OAEP

    def encrypt(self, plaintext: bytes, mechanism: cf.OAEP | cf.PKCS1v15) -> bytes:
        with openssl:
            return bytes(self.public.encrypt(plaintext, encryption_padding(mechanism)))

    def decrypt(self, ciphertext: bytes, mechanism: cf.OAEP | cf.PKCS1v15) -> bytes:
        try:
            with openssl:
                return bytes(self._private.decrypt(ciphertext, encryption_padding(mechanism)))
        except ValueError:
            raise cf.DecryptionFailed from None
