"""Labels and ids. Transit knows a key only by its name, which is part of a request's path."""

import hashlib
import re
from typing import NamedTuple

import cryptoframe as cf

from .._common.key_service import Naming

_NAME = re.compile(r"(?!.*\.\.)\w([\w.-]*\w)?", re.ASCII)  # Vault's storage refuses ".."
_UNLABELLED = "cf-unlabelled-"
_FINGERPRINT_BYTES, _VERSION_BYTES = 8, 4
_NAME_START = _FINGERPRINT_BYTES + _VERSION_BYTES
_MAX_NAME_LENGTH = 240  # with the version and the fingerprint, it must fit in an id

NAMING = Naming(re.compile(f"(?!{_UNLABELLED}){_NAME.pattern}", re.ASCII))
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


def new_name(label: str | None, id: bytes) -> str:
    """A key without a label is named after its id, so that importing it twice makes one key."""
    name = NAMING.name_of(label) if label else _UNLABELLED + fingerprint_of(id.hex()).hex()
    if len(name) > _MAX_NAME_LENGTH:
        raise cf.InvalidInput("the label is too long for Vault; up to 115 bytes always fit")
    return name
