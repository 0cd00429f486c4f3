"""RSA signatures and encryption."""

import cryptoframe as cf
from cryptoframe.provider import raised_by_signal_handler

from ..._common.host_mechanisms import encryption_padding
from .._model.cost import exponentiation_cycles, montgomery_cycles
from .._model.profile import Profile
from .base import AsymmetricKey


class RsaKey(AsymmetricKey):
    operations = ("sign", "verify", "encrypt", "decrypt")
    mechanisms = (cf.PSS, cf.PKCS1v15, cf.OAEP)
    size_limit = "max_rsa_bits"

    def encrypt(self, plaintext: bytes, mechanism: cf.OAEP | cf.PKCS1v15) -> bytes:
        padding = encryption_padding(mechanism)
        return self._run("encrypt", lambda: bytes(self.public.encrypt(plaintext, padding)))

    def decrypt(self, ciphertext: bytes, mechanism: cf.OAEP | cf.PKCS1v15) -> bytes:
        padding = encryption_padding(mechanism)
        try:
            return self._run("decrypt", lambda: bytes(self._key.decrypt(ciphertext, padding)))
        except ValueError as error:
            if raised_by_signal_handler(error):
                raise
            raise cf.DecryptionFailed from None

    @staticmethod
    def _cycles(profile: Profile, bits: int, operation: str) -> float:
        if operation in ("verify", "encrypt"):  # The public exponent is taken to be 2**16 + 1.
            return montgomery_cycles(profile, bits, squares=16, multiplies=1)
        parts = 2 if profile.crt else 1
        return parts * exponentiation_cycles(profile, bits / parts, bits / parts)
