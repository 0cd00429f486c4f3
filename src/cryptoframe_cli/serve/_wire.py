"""The messages of p11-kit's RPC protocol.

A message is a call's number, a signature that spells the types of its values, and the values, all
big-endian. In a signature, y is a byte, u a CK_ULONG, s a padded string, v a version, M a mechanism
and A an attribute; a makes an array of what follows, and f the size of the caller's buffer for one.
"""

import re
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pkcs11 import Attribute

from . import _limits
from ._codes import CKR, Refusal

NEWEST_VERSION = 2
FRAME = struct.Struct(">III")
"""Leads each message: a tag for the reply to repeat, the size of some options, and its own size."""

Value = bool | int | bytes
Room = int | None
"""The size of the caller's buffer, or None if it asks only how large one must be."""

_U32, _U64 = struct.Struct(">I"), struct.Struct(">Q")
_NULL = 0xFFFFFFFF
_ULONG_BYTES = struct.calcsize("L")
_TEMPLATES = (Attribute.WRAP_TEMPLATE, Attribute.UNWRAP_TEMPLATE, Attribute.DERIVE_TEMPLATE)

# How each attribute that an object here can have travels. CKA_DESTROYABLE is bytes to p11-kit.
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


class Malformed(Refusal):
    def __init__(self, what: str) -> None:
        super().__init__(CKR.ARGUMENTS_BAD, f"a request {what}")


class WireMechanism(NamedTuple):
    type: int
    parameters: bytes


class Reader:
    def __init__(self, data: bytes, offset: int = 0) -> None:
        self._data, self._offset = data, offset

    @property
    def left(self) -> int:
        return len(self._data) - self._offset

    def take(self, size: int) -> bytes:
        start, self._offset = self._offset, self._offset + size
        if size < 0 or self._offset > len(self._data):
            raise Malformed("is cut short")
        return self._data[start : self._offset]

    def finish(self) -> None:
        if self._offset != len(self._data):
            raise Malformed("has bytes left over")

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
            raise Malformed("gives a length without data")
        return b""

    def room(self) -> Room:
        size = self.u32()
        return 0 if size == _NULL else size or None

    def mechanism(self) -> WireMechanism | None:
        """None cancels an operation. In every call served, only a key's handle follows.

        From 0.25.6 on, p11-kit puts a byte before parameters and sends nothing where there are
        none, whichever version was agreed. The two layouts cannot be mistaken for each other.
        """
        kind, parameters = self.u32(), self.take(self.left - _U64.size)
        if kind == _NULL:
            return None
        absent = parameters in (b"\0", b"\xff\xff\xff\xff")
        return WireMechanism(kind, b"" if absent else parameters.removeprefix(b"\1"))

    def template(self) -> list[tuple[int, Value]] | None:
        """None if no object can match. Only its type tells how an attribute is laid out."""
        template: list[tuple[int, Value]] = []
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

    def wanted_attributes(self) -> list[tuple[int, Room]]:
        count = self._attribute_count()
        nested = self.left != 8 * count  # from 0.25.4 on, with no change of version
        wanted = []
        for _ in range(count):
            wanted.append((attribute := self.u32(), room := self.u32() or None))
            inner = self.u32() if nested and room and attribute in _TEMPLATES else 0
            self.take(8 * inner)
        return wanted

    def _attribute_count(self) -> int:
        if (count := self.u32()) > _limits.TEMPLATE_ATTRIBUTES:
            raise Malformed(f"has over {_limits.TEMPLATE_ATTRIBUTES} attributes")
        return count


_READERS: dict[str, Callable[[Reader], Any]] = {
    "y": Reader.byte,
    "u": Reader.ulong,
    "ay": Reader.byte_array,
    "fy": Reader.room,
    "fu": Reader.room,
    "M": Reader.mechanism,
    "aA": Reader.template,
    "fA": Reader.wanted_attributes,
}


class Call:
    def __init__(self, number: int, request: str, reply: str) -> None:
        self.request_head = _U32.pack(number) + string(request.encode())
        self.reply_head = _U32.pack(number) + string(reply.encode())
        self._readers = [_READERS[part] for part in re.findall("[af]?.", request)]

    def arguments(self, message: bytes) -> list[Any]:
        if not message.startswith(self.request_head):
            raise Malformed("has the wrong signature")
        reader = Reader(message, len(self.request_head))
        values = [read(reader) for read in self._readers]
        reader.finish()
        return values


class _Beginning(Call):
    """An Init call. A program sends the same one before each signature, so it is read once."""

    _last: tuple[bytes | None, list[Any]] = None, []

    def arguments(self, message: bytes) -> list[Any]:
        known, values = self._last
        if message != known:
            values = super().arguments(message)
            self._last = message, values
        return values


class _SinglePart(Call):
    """C_Sign or C_Decrypt. The usual one, with data and a buffer, is read in one step."""

    _HEAD = struct.Struct(">13sQBI")

    def arguments(self, message: bytes) -> list[Any]:
        start, end = self._HEAD.size, len(message) - _U32.size
        if start <= end:
            head, session, has_data, size = self._HEAD.unpack_from(message)
            room = int.from_bytes(message[end:])
            if head == self.request_head and has_data and size == end - start and 0 < room < _NULL:
                return [session, message[start:end], room]
        return super().arguments(message)


def call(number: int, request: str, reply: str) -> Call:
    """Between two handshakes the server's code leaves the processor's caches, so that each step of
    a `Reader` is dear. The two calls of a signature have short cuts."""
    return {"uMu": _Beginning, "uayfy": _SinglePart}.get(request, Call)(number, request, reply)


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
    """In place of an array. A client that gave a buffer reports CKR_BUFFER_TOO_SMALL."""
    return b"\0" + _U32.pack(size)


def byte_array(data: bytes) -> bytes:
    return b"\1" + _U32.pack(len(data)) + data


def ulong_array(values: Sequence[int], room: Room) -> bytes:
    if room is None or room < len(values):
        return size_only(len(values))
    return b"\1" + _U32.pack(len(values)) + ulongs(*values)


def size_of(value: Value) -> int:
    if isinstance(value, bytes):
        return len(value)
    return 1 if isinstance(value, bool) else _ULONG_BYTES


def attributes(values: Sequence[tuple[int, Value | None]]) -> bytes:
    """None is an attribute whose length is CK_UNAVAILABLE_INFORMATION."""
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
