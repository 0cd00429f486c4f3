"""The messages of p11-kit's RPC protocol.

A message is a call's number, a signature that spells the types of its values, and the values, all
big-endian. In a signature, y is a byte, u a CK_ULONG, s a padded string, v a version, M a mechanism
and A an attribute; a makes an array of what follows, and f the size of the caller's buffer for one.
"""

import re
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import cryptoframe as cf
from cryptoframe_engines.pkcs11.cryptoki import CKR as CKR
from pkcs11 import Attribute

from . import _limits

NEWEST_VERSION = 2
FRAME = struct.Struct(">III")
"""A message's header: a tag for the reply to repeat, the size of some options, and its own size."""

Value = bool | int | bytes
Attributes = dict[int, Value]
Template = list[tuple[int, Value]]
BufferSize = int | None
"""The size of the caller's buffer, or None if it asks only how large one must be."""

_U32, _U64 = struct.Struct(">I"), struct.Struct(">Q")
_NULL = 0xFFFFFFFF
_ULONG_BYTES = struct.calcsize("L")
_TEMPLATES = (Attribute.WRAP_TEMPLATE, Attribute.UNWRAP_TEMPLATE, Attribute.DERIVE_TEMPLATE)

# The encoding of each attribute that an object here can have. CKA_DESTROYABLE is bytes to p11-kit.
_ATTRIBUTE_NAMES: dict[type, str] = {
    bool: "TOKEN PRIVATE MODIFIABLE COPYABLE TRUSTED LOCAL SENSITIVE ALWAYS_SENSITIVE EXTRACTABLE"
    " NEVER_EXTRACTABLE ALWAYS_AUTHENTICATE WRAP_WITH_TRUSTED SIGN SIGN_RECOVER VERIFY"
    " VERIFY_RECOVER ENCRYPT DECRYPT WRAP UNWRAP DERIVE",
    int: "CLASS KEY_TYPE MODULUS_BITS CERTIFICATE_TYPE CERTIFICATE_CATEGORY",
    bytes: "LABEL ID SUBJECT ISSUER SERIAL_NUMBER VALUE MODULUS PUBLIC_EXPONENT EC_PARAMS EC_POINT"
    " START_DATE END_DATE DESTROYABLE",
}
ATTRIBUTE_TYPES: dict[int, type] = {
    Attribute[name]: kind for kind, names in _ATTRIBUTE_NAMES.items() for name in names.split()
}
PUBLIC_KEY_INFO = 0x129  # python-pkcs11 has no name for it
ATTRIBUTE_TYPES[PUBLIC_KEY_INFO] = bytes


_CODES = {
    cf.InvalidSignature: CKR.SIGNATURE_INVALID,
    cf.DecryptionFailed: CKR.ENCRYPTED_DATA_INVALID,
    cf.Unsupported: CKR.MECHANISM_INVALID,
    cf.InvalidInput: CKR.DATA_INVALID,
    cf.PermissionDenied: CKR.KEY_FUNCTION_NOT_PERMITTED,
    cf.KeyNotFound: CKR.KEY_HANDLE_INVALID,
}


class CallError(Exception):
    """Ends a call with this code. A code says little, so `reason` goes to the server's log."""

    def __init__(self, code: CKR, reason: str = "") -> None:
        super().__init__(reason)
        self.code = code


def code_of(error: CallError | cf.Error) -> CKR:
    """Return the code for an error. One that the client did not cause is CKR_DEVICE_ERROR."""
    if isinstance(error, CallError):
        return error.code
    return next((_CODES[kind] for kind in _CODES if isinstance(error, kind)), CKR.DEVICE_ERROR)


class WireMechanism(NamedTuple):
    type: int
    parameters: bytes


class Reader:
    def __init__(self, data: bytes, offset: int = 0, code: CKR = CKR.ARGUMENTS_BAD) -> None:
        """Malformed data ends the call with `code`."""
        self._data, self._offset, self._code = data, offset, code

    @property
    def left(self) -> int:
        return len(self._data) - self._offset

    def take(self, size: int) -> bytes:
        start, self._offset = self._offset, self._offset + size
        if size < 0 or self._offset > len(self._data):
            raise CallError(self._code, "a request is cut short")
        return self._data[start : self._offset]

    def finish(self) -> None:
        if self._offset != len(self._data):
            raise CallError(self._code, "a request has bytes left over")

    def byte(self) -> int:
        return self.take(1)[0]

    def u32(self) -> int:
        return int.from_bytes(self.take(4))

    def ulong(self) -> int:
        return int.from_bytes(self.take(8))

    def string(self) -> bytes:
        size = self.u32()
        return b"" if size == _NULL else self.take(size)

    def byte_array(self) -> bytes:
        if self.byte():
            return self.string()
        if self.u32():
            raise CallError(self._code, "a request gives a length without data")
        return b""

    def buffer_size(self) -> BufferSize:
        size = self.u32()
        return 0 if size == _NULL else size or None

    def mechanism(self, bytes_after: int = 0) -> WireMechanism | None:
        """Read a mechanism, or None for a cancellation. Its length is not sent.

        From 0.25.6 on, p11-kit puts a byte before parameters and sends nothing where there are
        none, whichever version was agreed. The two layouts cannot be mistaken for each other.
        """
        kind, parameters = self.u32(), self.take(self.left - bytes_after)
        if kind == _NULL:
            return None
        absent = parameters in (b"\0", b"\xff\xff\xff\xff")
        return WireMechanism(kind, b"" if absent else parameters.removeprefix(b"\1"))

    def template(self) -> Template | None:
        """Read a template, or None if it has an unknown attribute, whose layout is unknown too."""
        template: Template = []
        for _ in range(self._attribute_count()):
            attribute = self.u32()
            if (kind := ATTRIBUTE_TYPES.get(attribute)) is None or not self.byte():
                self.take(self.left)
                return None
            self.u32()  # its size in the client's memory
            if kind is bool:
                template.append((attribute, bool(self.byte())))
            else:
                template.append((attribute, self.ulong() if kind is int else self.string()))
        return template

    def wanted_attributes(self) -> list[tuple[int, BufferSize]]:
        count = self._attribute_count()
        nested = self.left != 8 * count  # from 0.25.4 on, with no change of version
        wanted = []
        for _ in range(count):
            wanted.append((attribute := self.u32(), buffer := self.u32() or None))
            inner = self.u32() if nested and buffer and attribute in _TEMPLATES else 0
            self.take(8 * inner)
        return wanted

    def _attribute_count(self) -> int:
        if (count := self.u32()) > _limits.TEMPLATE_ATTRIBUTES:
            raise CallError(self._code, "a request has too many attributes")
        return count


_READERS: dict[str, Callable[[Reader], Any]] = {
    "y": Reader.byte,
    "u": Reader.ulong,
    "ay": Reader.byte_array,
    "fy": Reader.buffer_size,
    "fu": Reader.buffer_size,
    "M": Reader.mechanism,
    "aA": Reader.template,
    "fA": Reader.wanted_attributes,
}


class Call:
    def __init__(self, number: int, request: str, reply: str) -> None:
        self.request_head = _U32.pack(number) + string(request.encode())
        self.reply_head = _U32.pack(number) + string(reply.encode())
        self._readers = [_READERS[part] for part in re.findall("[af]?.", request)]
        if request.endswith("Mu"):
            self._readers[-2] = partial(Reader.mechanism, bytes_after=_U64.size)
        # A program sends the same Init before each signature.
        self.arguments = lru_cache(16)(self._parse) if "M" in request else self._parse

    def _parse(self, message: bytes) -> list[Any]:
        if not message.startswith(self.request_head):
            raise CallError(CKR.ARGUMENTS_BAD, "a request has the wrong signature")
        reader = Reader(message, len(self.request_head))
        values = [read(reader) for read in self._readers]
        reader.finish()
        return values


def error(code: CKR) -> bytes:
    return _U32.pack(0) + string(b"u") + _U64.pack(code)


def ulongs(*values: int) -> bytes:
    return b"".join(map(_U64.pack, values))


def string(data: bytes) -> bytes:
    return _U32.pack(len(data)) + data


def padded(text: str, size: int) -> bytes:
    whole_characters = text.encode(errors="replace")[:size].decode(errors="ignore")
    return string(whole_characters.encode().ljust(size))


def size_only(size: int) -> bytes:
    """Give a size in place of an array. A client with a buffer reports CKR_BUFFER_TOO_SMALL."""
    return b"\0" + _U32.pack(size)


def byte_array(data: bytes) -> bytes:
    return b"\1" + _U32.pack(len(data)) + data


def ulong_array(values: Sequence[int], buffer: BufferSize) -> bytes:
    if buffer is None or buffer < len(values):
        return size_only(len(values))
    return b"\1" + _U32.pack(len(values)) + ulongs(*values)


def size_of(value: Value) -> int:
    if isinstance(value, bytes):
        return len(value)
    return 1 if isinstance(value, bool) else _ULONG_BYTES


def attributes(values: Sequence[tuple[int, Value | None]]) -> bytes:
    """Encode attributes. None is one whose length is CK_UNAVAILABLE_INFORMATION."""
    parts = [_U32.pack(len(values))]
    for attribute, value in values:
        parts.append(_U32.pack(attribute))
        if value is None:
            parts.append(b"\0")
            continue
        parts.append(b"\1" + _U32.pack(size_of(value)))
        if isinstance(value, bytes):
            parts.append(string(value))
        else:
            parts.append(bytes([value]) if isinstance(value, bool) else _U64.pack(value))
    return b"".join(parts)


STATS_NUMBER = int.from_bytes(b"stat")
STATS = Call(STATS_NUMBER, "", "ay")
"""Our own call, numbered far from p11-kit's. Its reply is JSON."""
