"""PKCS#12 files.

pyca reads a whole file in one step, however much work the file asks for, and gives the first of
several keys. So the file is opened here, and pyca gets only the parts whose cipher we lack.
"""

import hashlib
import hmac
from typing import Any, Self

from asn1crypto import algos, core, parser
from asn1crypto.pkcs12 import AuthenticatedSafe, Pfx, SafeContents
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.hazmat.primitives.serialization.pkcs12 import load_key_and_certificates

from .._errors import InvalidInput, raised_by_signal_handler
from . import der, encrypted_keys, limits, pkcs12_kdf
from .limits import require_simple, require_within
from .signed import Certificate, refused_field

_PBMAC1 = "1.2.840.113549.1.5.14"
_MAX_MAC_KEY_BYTES = 64
_PLACEHOLDER_KEY = {
    "version": 0,
    "private_key_algorithm": {"algorithm": "ed25519"},
    "private_key": core.OctetString(bytes(32)),
}


def begins(content: bytes) -> bool:
    """Return whether the data starts as only PKCS#12 does, with version 3. It may be cut short."""
    return content[:1] == b"\x30" and b"\x02\x01\x03\x30" in content[:9]


class Bundle:
    """A file under one password. The costs of all visible parts are added up before any is paid."""

    def __init__(self, pfx: Pfx, password: bytes) -> None:
        self.key: PrivateKeyTypes | None = None
        self._pfx, self._password = pfx, password
        self._encoded_password = pkcs12_kdf.encodings(password)[0]
        self._iterations = self._bag_count = 0
        self._key_bags: list[Any] = []
        self._certificates: list[bytes] = []
        self._foreign_parts: list[Any] = []

    def open(self) -> Self | None:
        """Return the bundle, or None if the password is wrong."""
        require_simple(self._pfx["auth_safe"]["content"].native)
        require_within(len(self._pfx.authenticated_safe), limits.MAX_ITEMS, "parts")
        encrypted: list[Any] = []
        for part in self._pfx.authenticated_safe:
            if part["content_type"].native == "data":
                self._read_bags(part["content"].native)
            elif part["content_type"].native == "encrypted_data":
                scheme, _ = _scheme_and_ciphertext(part)
                self._count(encrypted_keys.iterations(scheme))
                known = encrypted_keys.can_decrypt(scheme)
                (encrypted if known else self._foreign_parts).append(part)
        if self._pfx["mac_data"] and not self._mac_is_right(self._pfx["mac_data"]):
            return None
        for part in encrypted:
            if not (bags := encrypted_keys.decrypt(*_scheme_and_ciphertext(part), self._password)):
                return None
            self._read_bags(bags)
        if len(self._key_bags) > 1:
            raise InvalidInput(
                f"the file has {len(self._key_bags)} private keys",
                hint="export the one that you want, as `keytool -importkeystore -srcalias` does",
            )
        self.key = self._read_key(self._key_bags[0]) if self._key_bags else None
        return self if self.key or not self._key_bags else None

    def certificates(self) -> list[Certificate]:
        found = list(map(Certificate, self._certificates))
        if self._foreign_parts:
            # OpenSSL decrypts only a file's first key, so it skips any that these parts hide.
            placeholder = {"bag_id": "key_bag", "bag_value": _PLACEHOLDER_KEY}
            with limits.parsing(InvalidInput("the PKCS#12 file is damaged")):
                _, leaf, others = self._load_with_pyca(placeholder, self._foreign_parts)
            for each in filter(None, [leaf, *others]):
                found.append(Certificate(each.public_bytes(Encoding.DER)))
        return found

    def _read_bags(self, encoded: bytes, depth: int = 1) -> None:
        require_within(depth, limits.MAX_PKCS12_DEPTH, "levels of nesting")
        bags = SafeContents.load(require_simple(encoded))
        self._bag_count += len(bags)
        require_within(self._bag_count, limits.MAX_ITEMS, "keys and certificates")
        for bag in bags:
            kind = bag["bag_id"].native
            if kind == "safe_contents":
                self._read_bags(_value_of(bag), depth + 1)
            elif kind == "cert_bag" and bag["bag_value"]["cert_id"].native == "x509":
                self._certificates.append(bytes(bag["bag_value"]["cert_value"]))
            elif kind in ("key_bag", "pkcs8_shrouded_key_bag"):
                self._key_bags.append(bag)
                if kind != "key_bag":
                    self._count(encrypted_keys.iterations(bag["bag_value"]["encryption_algorithm"]))

    def _read_key(self, bag: Any) -> PrivateKeyTypes | None:
        if bag["bag_id"].native == "key_bag":
            return der.private_key(_value_of(bag))
        scheme, ciphertext = bag["bag_value"][0], bag["bag_value"][1].native
        if encrypted_keys.can_decrypt(scheme):
            plaintext = encrypted_keys.decrypt(scheme, ciphertext, self._password)
            return der.private_key(plaintext) if plaintext else None
        require_within(len(ciphertext), limits.MAX_UNSEEN_KEY_BYTES, "bytes in a legacy key")
        key: PrivateKeyTypes | None = self._load_with_pyca(bag, [])[0]
        return key

    def _mac_is_right(self, mac: Any) -> bool:
        algorithm, expected = mac["mac"]["digest_algorithm"], mac["mac"]["digest"].native
        content = self._pfx["auth_safe"]["content"].native
        if algorithm["algorithm"].dotted == _PBMAC1:  # RFC 9579
            kdf, hash = algorithm["parameters"].parse(algos.Pbmac1Params).native.values()
            salt, count, size, prf = kdf["parameters"].values()
            require_within(size, _MAX_MAC_KEY_BYTES, "bytes in its MAC's key")
            self._count(count)
            key = hashlib.pbkdf2_hmac(prf["algorithm"], self._password, salt, count, size)
            return hmac.compare_digest(hmac.digest(key, content, hash["algorithm"]), expected)
        hash, salt, count = algorithm[0].native, mac["mac_salt"].native, mac["iterations"].native
        self._count(count)
        for encoded in pkcs12_kdf.encodings(self._password):
            self._encoded_password = encoded
            if hmac.compare_digest(self._mac(content, hash, salt, count), expected):
                return True
        return False

    def _mac(self, content: bytes, hash: str, salt: bytes, count: int) -> bytes:
        size = hashlib.new(hash).digest_size
        key = pkcs12_kdf.derive(hash, self._encoded_password, salt, count, pkcs12_kdf.MAC, size)
        return hmac.digest(key, content, hash)

    def _load_with_pyca(self, key_bag: Any, parts: list[Any]) -> Any:
        """Give pyca a file of this key and these parts. Its MAC shows the password's encoding."""
        first = {"content_type": "data", "content": SafeContents([key_bag]).dump()}
        content, salt = AuthenticatedSafe([first, *parts]).dump(), bytes(8)
        digest = self._mac(content, "sha256", salt, 1)
        mac = {"digest_algorithm": {"algorithm": "sha256"}, "digest": digest}
        file = {
            "version": "v3",
            "auth_safe": {"content_type": "data", "content": content},
            "mac_data": {"mac": mac, "mac_salt": salt},
        }
        limits.ignore_warnings()
        try:
            return load_key_and_certificates(Pfx(file).dump(), self._password or None)
        except ValueError as error:
            if raised_by_signal_handler(error):
                raise
            if "Invalid password" in str(error):
                raise encrypted_keys.password_error(self._password) from None
            raise InvalidInput(
                f"pyca/cryptography refuses the {refused_field(error)} of a part of the file",
                hint="export the file again under AES, which is read without pyca",
            ) from None

    def _count(self, iterations: int) -> None:
        self._iterations += abs(iterations)
        require_within(self._iterations, limits.MAX_ITERATIONS, "iterations of its password")


def load(content: bytes, password: bytes | None) -> Bundle:
    """Check the file's MAC, and read its key if it has one."""
    with limits.parsing(InvalidInput("the PKCS#12 file is damaged or cut short")):
        pfx = Pfx.load(require_simple(content))
        return encrypted_keys.with_password(lambda each: Bundle(pfx, each).open(), password)


def _scheme_and_ciphertext(part: Any) -> tuple[algos.EncryptionAlgorithm, bytes]:
    encrypted = part["content"]["encrypted_content_info"]
    return encrypted["content_encryption_algorithm"], encrypted["encrypted_content"].native


def _value_of(bag: Any) -> bytes:
    """Return a bag's value as it was written. asn1crypto's `dump` may encode it anew."""
    return der.contents(bag.contents[parser.peek(bag.contents) :])
