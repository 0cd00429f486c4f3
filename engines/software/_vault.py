"""What a store's password does: it encrypts the keys, and gives each file a MAC.

A store's keys share their salt, so that opening it costs one derivation.
"""

from __future__ import annotations

import hmac
from typing import Any

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

import cryptoframe as cf
from cryptoframe._files.pbes2 import PasswordKey

_KDF = "pbkdf2-hmac-sha256"


class Vault:
    """With no key, nothing is encrypted, and the MAC only shows damage."""

    def __init__(self, key: PasswordKey | None = None) -> None:
        self.key = key
        kdf = HKDF(hashes.SHA256(), 32, None, b"cryptoframe store")
        self._mac_key = kdf.derive(key.value) if key else b""

    @staticmethod
    def opened(password: bytes, settings: dict[str, Any]) -> Vault:
        """Raises `ValueError`, `KeyError` or `TypeError` if the settings are damaged."""
        if settings["kdf"] != _KDF:
            raise cf.Unsupported("the store's password needs a later release of cryptoframe")
        vault = Vault(PasswordKey(password, bytes.fromhex(settings["salt"]), settings["rounds"]))
        if not hmac.compare_digest(vault.mac(b""), settings["check"]):
            raise cf.AuthenticationFailed("wrong password for the key store")
        return vault

    @property
    def settings(self) -> dict[str, Any] | None:
        if not (key := self.key):
            return None
        return {"kdf": _KDF, "rounds": key.rounds, "salt": key.salt.hex(), "check": self.mac(b"")}

    def mac(self, data: bytes) -> str:
        return hmac.digest(self._mac_key, data, "sha256").hex()

    def lock(self, plaintext: bytes) -> bytes:
        return self.key.encrypt(plaintext) if self.key else plaintext

    def unlock(self, stored: bytes) -> bytes:
        """Only for what has passed its MAC."""
        return self.key.decrypt(stored) if self.key else stored
