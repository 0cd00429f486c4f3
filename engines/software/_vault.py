"""A store's password: PBES2 (RFC 8018) as OpenSSL reads it, and a MAC for each file.

pyca writes encrypted PKCS#8 with 2,048 rounds, too few for a password that a person chose, so the
envelope is put together here. A store's keys share their salt: opening it costs one derivation.
"""

from __future__ import annotations

import hashlib
import hmac
import os
from typing import Any

from asn1crypto.algos import Pbkdf2Salt
from asn1crypto.keys import EncryptedPrivateKeyInfo
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.padding import PKCS7

import cryptoframe as cf

_KDF = "pbkdf2-hmac-sha256"
_ROUNDS = 600_000  # OWASP's Password Storage Cheat Sheet
_MOST_ROUNDS = 20_000_000
_PKCS7 = PKCS7(128)


class Vault:
    """With no password, nothing is encrypted, and the MAC only shows damage."""

    encrypts = False
    _mac_key = b""

    @property
    def settings(self) -> dict[str, Any] | None:
        return None

    def mac(self, data: bytes) -> str:
        return hmac.digest(self._mac_key, data, "sha256").hex()

    def lock(self, plaintext: bytes) -> bytes:
        return plaintext

    def unlock(self, stored: bytes) -> bytes:
        """Only for what has passed its MAC."""
        return stored


class PasswordVault(Vault):
    encrypts = True

    def __init__(self, password: bytes, salt: bytes | None = None, rounds: int = _ROUNDS) -> None:
        self._salt, self._rounds = salt or os.urandom(16), rounds
        key = hashlib.pbkdf2_hmac("sha256", password, self._salt, rounds)
        self._aes = algorithms.AES(key)
        self._mac_key = HKDF(hashes.SHA256(), 32, None, b"cryptoframe store").derive(key)

    @staticmethod
    def opened(password: bytes, settings: dict[str, Any]) -> PasswordVault:
        """Raises `ValueError`, `KeyError` or `TypeError` if the settings are damaged."""
        if settings["kdf"] != _KDF or not 1 <= settings["rounds"] <= _MOST_ROUNDS:
            raise ValueError
        vault = PasswordVault(password, bytes.fromhex(settings["salt"]), settings["rounds"])
        if not hmac.compare_digest(vault.mac(b""), settings["check"]):
            raise cf.AuthenticationFailed("wrong password for the key store")
        return vault

    @property
    def settings(self) -> dict[str, Any]:
        salt = self._salt.hex()
        return {"kdf": _KDF, "rounds": self._rounds, "salt": salt, "check": self.mac(b"")}

    def lock(self, plaintext: bytes) -> bytes:
        iv, padder = os.urandom(16), _PKCS7.padder()
        encryptor = Cipher(self._aes, modes.CBC(iv)).encryptor()
        pbkdf2 = {
            "salt": Pbkdf2Salt(name="specified", value=self._salt),
            "iteration_count": self._rounds,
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
        return bytes(EncryptedPrivateKeyInfo(envelope).dump())

    def unlock(self, stored: bytes) -> bytes:
        envelope, unpadder = EncryptedPrivateKeyInfo.load(stored), _PKCS7.unpadder()
        mode = modes.CBC(envelope["encryption_algorithm"].encryption_iv)
        padded = Cipher(self._aes, mode).decryptor().update(envelope["encrypted_data"].native)
        return unpadder.update(padded) + unpadder.finalize()
