"""Labels and ids. Transit knows a key only by its name, which is part of a request's path."""

import hashlib
import re
from contextlib import suppress
from typing import NamedTuple

import cryptoframe as cf

_NAME = re.compile(r"(?!.*\.\.)\w([\w.-]*\w)?", re.ASCII)  # Vault's storage refuses ".."
_ENCODED, _UNLABELLED = "cf-label-", "cf-unlabelled-"
_FINGERPRINT_BYTES, _VERSION_BYTES = 8, 4
_NAME_START = _FINGERPRINT_BYTES + _VERSION_BYTES
_MAX_NAME_LENGTH = 240  # with the version and the fingerprint, it must fit in an id

UNKNOWN_FINGERPRINT = bytes(_FINGERPRINT_BYTES)


class KeyId(NamedTuple):
    """The parts of an id. It includes the name, so that a key is found without listing all."""

    name: str
    version: int
    fingerprint: bytes

    def encode(self) -> bytes:
        return self.fingerprint + self.version.to_bytes(_VERSION_BYTES) + self.name.encode()

    @staticmethod
    def decode(id: bytes) -> "KeyId | None":
        name = id[_NAME_START:].decode("latin-1")
        version = int.from_bytes(id[_FINGERPRINT_BYTES:_NAME_START])
        if version and _NAME.fullmatch(name):
            return KeyId(name, version, id[:_FINGERPRINT_BYTES])
        return None


def fingerprint_of(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()[:_FINGERPRINT_BYTES]


def name_of(label: str) -> str:
    if _NAME.fullmatch(label) and not label.startswith((_ENCODED, _UNLABELLED)):
        return label
    return _ENCODED + label.encode().hex()


def label_of(name: str) -> str | None:
    label = name
    with suppress(ValueError):
        if name.startswith(_ENCODED):
            label = bytes.fromhex(name.removeprefix(_ENCODED)).decode()
    return label if name_of(label) == name else None


def new_name(label: str | None, id: bytes) -> str:
    """A key without a label is named after its id, so that importing it twice makes one key."""
    name = _UNLABELLED + fingerprint_of(id.hex()).hex() if label is None else name_of(label)
    if len(name) > _MAX_NAME_LENGTH:
        raise cf.InvalidInput("the label is too long for Vault; up to 115 bytes always fit")
    return name
