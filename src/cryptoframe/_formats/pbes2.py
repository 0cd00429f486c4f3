"""Password-based encryption of a key (RFC 8018, RFC 5958), as OpenSSL reads it.

pyca writes this with 2,048 rounds, too few for a password that a person chose, so the envelope is
put together here.
"""

import hashlib
import os
from typing import Any, Self

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.padding import PKCS7

_ROUNDS = 600_000  # OWASP's Password Storage Cheat Sheet
_MAX_ROUNDS = 20_000_000
_PKCS7 = PKCS7(128)


class PasswordKey:
    """An AES-256-CBC key from a password, by PBKDF2-HMAC-SHA-256. It detects no tampering."""

    def __init__(self, password: bytes, salt: bytes | None = None, rounds: int = _ROUNDS) -> None:
        if not 1 <= rounds <= _MAX_ROUNDS:
            raise ValueError("too many rounds")
        self.salt, self.rounds = salt or os.urandom(16), rounds
        self.value = hashlib.pbkdf2_hmac("sha256", password, self.salt, rounds)

    @classmethod
    def for_envelope(cls, password: bytes, der: bytes) -> Self:
        """Derive the key with the salt and the rounds of an EncryptedPrivateKeyInfo."""
        algorithm = _envelope_type().load(der)["encryption_algorithm"]
        return cls(password, algorithm.kdf_salt, algorithm.kdf_iterations)

    def encrypt(self, plaintext: bytes) -> bytes:
        """Return the plaintext as an EncryptedPrivateKeyInfo, in DER."""
        iv, padder = os.urandom(16), _PKCS7.padder()
        encryptor = Cipher(algorithms.AES(self.value), modes.CBC(iv)).encryptor()
        pbkdf2 = {
            "salt": {"specified": self.salt},
            "iteration_count": self.rounds,
            "prf": {"algorithm": "sha256"},
        }
        pbes2 = {
            "key_derivation_func": {"algorithm": "pbkdf2", "parameters": pbkdf2},
            "encryption_scheme": {"algorithm": "aes256_cbc", "parameters": iv},
        }
        envelope = {
            "encryption_algorithm": {"algorithm": "pbes2", "parameters": pbes2},
            "encrypted_data": encryptor.update(padder.update(plaintext) + padder.finalize()),
        }
        return bytes(_envelope_type()(envelope).dump())

    def decrypt(self, der: bytes) -> bytes:
        """Return the content of an EncryptedPrivateKeyInfo, or raise `ValueError`."""
        envelope, unpadder = _envelope_type().load(der), _PKCS7.unpadder()
        mode = modes.CBC(envelope["encryption_algorithm"].encryption_iv)
        decryptor = Cipher(algorithms.AES(self.value), mode).decryptor()
        padded = decryptor.update(envelope["encrypted_data"].native)
        return unpadder.update(padded) + unpadder.finalize()


def _envelope_type() -> Any:
    from asn1crypto.keys import EncryptedPrivateKeyInfo  # slow to import

    return EncryptedPrivateKeyInfo
