"""What a store's password does: it encrypts the keys, and gives each file a MAC.

A store's keys share their salt, so that opening it costs one derivation.
"""

import hmac
from typing import Any

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

import cryptoframe as cf
from cryptoframe.provider import PasswordKey

_KDF = "pbkdf2-hmac-sha256"


class Encryption:
    """The keys that a store's password gives. In a plain store, the MAC only detects damage."""

    def __init__(self, key: PasswordKey | None = None) -> None:
        self.key = key
        kdf = HKDF(hashes.SHA256(), 32, None, b"cryptoframe store")
        self._mac_key = kdf.derive(key.value) if key else b""

    @staticmethod
    def from_settings(settings: dict[str, Any], password: bytes) -> "Encryption":
        if settings["kdf"] != _KDF:
            raise cf.Unsupported("the store's password needs a later release of cryptoframe")
        key = PasswordKey(password, bytes.fromhex(settings["salt"]), settings["rounds"])
        encryption = Encryption(key)
        if not hmac.compare_digest(encryption.mac(b"").decode(), settings["check"]):
            raise cf.AuthenticationFailed("wrong password for the key store")
        return encryption

    @property
    def settings(self) -> dict[str, object] | None:
        if not (key := self.key):
            return None
        check = self.mac(b"").decode()
        return {"kdf": _KDF, "rounds": key.rounds, "salt": key.salt.hex(), "check": check}

    def mac(self, data: bytes) -> bytes:
        """Return the MAC in hexadecimal."""
        return hmac.digest(self._mac_key, data, "sha256").hex().encode()

    def encrypt(self, plaintext: bytes) -> bytes:
        return self.key.encrypt(plaintext) if self.key else plaintext

    def decrypt(self, stored: bytes) -> bytes:
        """Decrypt data whose MAC has been checked."""
        return self.key.decrypt(stored) if self.key else stored
