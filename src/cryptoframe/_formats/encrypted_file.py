"""The header of an encrypted file, as docs/guide/files.md specifies it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from .._algorithms import FAMILIES
from .._errors import InvalidInput, Unsupported, decryption_failed

MAGIC = b"cryptoframe-file"
FORMAT = 1

AES_GCM_METHOD, OPAQUE_METHOD = 1, 10
OAEP_METHODS = {3: "sha1", 4: "sha224", 5: "sha256", 6: "sha384", 7: "sha512"}
# The other methods are each a family's `file_method`.

_LENGTH_BYTES = (1, 1, 1, 2)


@dataclass(frozen=True)
class Header:
    method: int
    key_id: bytes
    key_label: bytes
    fingerprint: bytes
    """The SHA-256 of the public key, if there is one."""
    wrapped: bytes

    def __bytes__(self) -> bytes:
        fields = self.key_id, self.key_label, self.fingerprint, self.wrapped
        sized = zip(fields, _LENGTH_BYTES, strict=True)
        encoded = (len(field).to_bytes(width) + field for field, width in sized)
        return b"".join([MAGIC, bytes([FORMAT, self.method]), *encoded])

    @staticmethod
    def read(read: Callable[[int], bytes], name: object) -> Header:
        def exactly(size: int) -> bytes:
            if len(data := read(size)) < size:
                raise decryption_failed()
            return data

        if read(len(MAGIC)) != MAGIC:
            raise InvalidInput(f"{name} is not a file that cryptoframe encrypted")
        version, method = exactly(2)
        if version != FORMAT:
            raise Unsupported(f"{name} is in format {version}; this release reads format {FORMAT}")
        families = (each.file_method for each in FAMILIES.values())
        if method not in {AES_GCM_METHOD, OPAQUE_METHOD, *OAEP_METHODS, *families}:
            raise Unsupported(
                f"{name} is damaged, or needs a later release: its method is {method}"
            )
        return Header(method, *(exactly(int.from_bytes(exactly(width))) for width in _LENGTH_BYTES))
