"""PKCS#12 files. Their costs are checked here, and then pyca reads them and checks the MAC."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from asn1crypto import algos, core, keys
from asn1crypto.pkcs12 import Pfx, SafeContents
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.hazmat.primitives.serialization.pkcs12 import load_key_and_certificates

from .._errors import InvalidInput
from . import der, encrypted_keys, limits
from .limits import require_simple, require_within
from .signed import Certificate

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

    Contents = tuple[PrivateKeyTypes | None, list[Certificate]]


_PBMAC1 = "1.2.840.113549.1.5.14"


def begins(content: bytes) -> bool:
    """Return whether the data starts as only PKCS#12 does, with version 3. It may be cut short."""
    return content[:1] == b"\x30" and b"\x02\x01\x03\x30" in content[:9]


def load(content: bytes, password: bytes | None) -> Contents:
    """Return the file's key, if it has one, and its certificates."""
    with limits.parsing(damaged()):
        return encrypted_keys.with_password(partial(_load, require_simple(content)), password)


def damaged() -> InvalidInput:
    return InvalidInput("the PKCS#12 file is damaged or cut short")


def _load(content: bytes, password: bytes) -> Contents | None:
    reader = _Reader(Pfx.load(content), password)
    try:
        key, leaf, others = load_key_and_certificates(content, password or None)
    except ValueError as error:
        if "Invalid password" in str(error):
            return None
        if not (reader.keys and reader.complete):
            raise
        # The MAC is right, but the key is in a form that pyca lacks, as OpenSSL's ML-DSA keys are.
        return reader.keys[0], list(map(Certificate, reader.certificates))
    return key, [Certificate(each.public_bytes(Encoding.DER)) for each in (leaf, *others) if each]


class _Reader:
    """Adds up the cost of every part that it can see before it decrypts any."""

    def __init__(self, pfx: Pfx, password: bytes) -> None:
        self.keys: list[PrivateKeyTypes] = []
        self.certificates: list[bytes] = []
        self.complete = True
        """False if a part has an obsolete cipher or another password, and so cannot be seen."""
        self._iterations = self._bags = 0
        self._encrypted: deque[tuple[Any, bytes, Callable[[bytes], None]]] = deque()
        self._read_outside(pfx)
        while self._encrypted:
            scheme, ciphertext, read = self._encrypted.popleft()
            known = encrypted_keys.can_decrypt(scheme)
            if known and (plaintext := encrypted_keys.decrypt(scheme, ciphertext, password)):
                read(plaintext)
            else:
                self.complete = False

    def _read_outside(self, pfx: Pfx) -> None:
        if mac := pfx["mac_data"]:
            algorithm, count = mac["mac"]["digest_algorithm"], mac["iterations"]
            if algorithm["algorithm"].dotted == _PBMAC1:
                count = algorithm["parameters"].parse(algos.Pbmac1Params)[0][1]["iteration_count"]
            self._count(count.native)
        require_simple(pfx["auth_safe"]["content"].native)
        require_within(len(pfx.authenticated_safe), limits.MAX_ITEMS, "parts")
        for safe in pfx.authenticated_safe:
            if safe["content_type"].native == "data":
                self._read_bags(safe["content"].native)
            elif safe["content_type"].native == "encrypted_data":
                part = safe["content"]["encrypted_content_info"]
                scheme = part["content_encryption_algorithm"]
                self._queue(scheme, part["encrypted_content"].native, self._read_bags)

    def _read_bags(self, encoded: bytes, depth: int = 1) -> None:
        require_within(depth, limits.MAX_PKCS12_DEPTH, "levels of nesting")
        bags = SafeContents.load(require_simple(encoded))
        self._bags += len(bags)
        require_within(self._bags, limits.MAX_ITEMS, "keys and certificates")
        for bag in bags:
            kind, value = bag["bag_id"].native, der.contents(der.fields(bag.dump())[1])
            if kind == "safe_contents":
                self._read_bags(value, depth + 1)
            elif kind == "cert_bag":
                self.certificates.append(core.load(der.contents(der.fields(value)[1])).native)
            elif kind == "key_bag":
                self._read_key(value)
            elif kind == "pkcs8_shrouded_key_bag":
                require_within(len(value), limits.MAX_KEY_BYTES, "bytes in one key")
                envelope = keys.EncryptedPrivateKeyInfo.load(value)
                self._queue(envelope[0], envelope[1].native, self._read_key)

    def _read_key(self, encoded: bytes) -> None:
        require_within(len(self.keys) + 1, limits.MAX_PKCS12_KEYS, "or more private keys")
        self.keys.append(der.private_key(encoded))

    def _queue(self, scheme: Any, ciphertext: bytes, read: Callable[[bytes], None]) -> None:
        self._count(encrypted_keys.iterations(scheme))
        self._encrypted.append((scheme, ciphertext, read))

    def _count(self, iterations: int) -> None:
        self._iterations += abs(iterations)
        require_within(self._iterations, limits.MAX_ITERATIONS, "iterations of its password")
