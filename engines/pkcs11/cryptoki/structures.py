"""PKCS#11's structures, as Python objects. declarations.h has their C declarations.

A module is given `bytes` only as input to a function. Anything that it might write to, which
includes a mechanism's parameters and a template's values, is memory that cffi allocated.
"""

import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from pkcs11.attributes import AttributeMapper, handle_bytes, handle_ulong

from pkcs11 import Attribute, TokenFlag

from .declarations import ffi

NULL = ffi.NULL
BYTES = ffi.typeof("CK_BYTE[]")

Attributes = dict[int, Any]
"""Values have the types that python-pkcs11 gives them."""

PUBLIC_KEY_INFO = 0x129
NSS_DB = 0xD5A0DB00
UNAVAILABLE = int(ffi.cast("CK_ULONG", -1))
LONGEST_OUTPUT_BYTES = 16384
"""More than any signature or wrapped key takes. Only a cipher's output can be longer."""
_LONGEST_PARAMETER_BYTES = 2048  # the longest is a Diffie-Hellman public value

# Other tools write labels that are not UTF-8, and vendors have types that python-pkcs11 lacks.
_MAPPER: Any = AttributeMapper()
_MAPPER.register_handler(
    Attribute.LABEL,
    lambda label: label.encode(errors="surrogateescape"),
    lambda label: label.decode(errors="surrogateescape"),
)
_MAPPER.register_handler(Attribute.KEY_TYPE, *handle_ulong)
_MAPPER.register_handler(Attribute.CLASS, *handle_ulong)
_MAPPER.register_handler(PUBLIC_KEY_INFO, *handle_bytes)
_MAPPER.register_handler(NSS_DB, *handle_bytes)


class CkMechanism:
    """A mechanism and the bytes of its parameter."""

    __slots__ = ("_buffers", "parameters", "type")
    _buffers: dict[str, Any]

    def __init__(self, type: int, parameters: bytes = b"") -> None:
        self.type, self.parameters = type, parameters

    @classmethod
    def of(cls, type: int, structure: str, **fields: int | bytes) -> "CkMechanism":
        """Make a mechanism whose parameter is a structure, such as CK_GCM_PARAMS.

        A pointer field takes bytes, which are copied. A field that is empty or left out is zero.
        """
        given = {name: value for name, value in fields.items() if value}
        pointers = (name for name in given if name[0] == "p" and isinstance(given[name], bytes))
        buffers = {name: ffi.new(BYTES, given[name]) for name in pointers}
        mechanism = cls(type, ffi.buffer(ffi.new(f"{structure} *", given | buffers))[:])
        mechanism._buffers = buffers
        return mechanism

    def pointee(self, field: str) -> bytes:
        """Return the bytes that a field points to, which the token may have overwritten."""
        return bytes(ffi.buffer(self._buffers[field]))[:-1]  # cffi added a NUL to the copy


class SessionHandle:
    """A session's number, and the C memory that its calls reuse, since allocating it is slow."""

    def __init__(self) -> None:
        self.slot = self.number = 0
        """The number is 0 while the session is closed."""
        self.operation: str | None = None
        """The function, such as C_Sign, whose operation may have been left unfinished."""
        self.output, self.length = ffi.new(BYTES, LONGEST_OUTPUT_BYTES), ffi.new("CK_ULONG *")
        self.output_bytes = ffi.buffer(self.output)
        self._mechanism = ffi.new("CK_MECHANISM *")
        self._parameter = ffi.new(BYTES, _LONGEST_PARAMETER_BYTES)
        self._parameter_bytes = ffi.buffer(self._parameter)

    def load(self, mechanism: CkMechanism) -> Any:
        """Copy a mechanism into the session's CK_MECHANISM, and return a pointer to that."""
        if size := len(mechanism.parameters):
            self._parameter_bytes[:size] = mechanism.parameters
        self._mechanism[0] = mechanism.type, self._parameter if size else NULL, size
        return self._mechanism


class Template:
    """An array of CK_ATTRIBUTE that owns the memory of its values."""

    def __init__(self, values: Mapping[int, bytes | None]) -> None:
        """A value of None asks the token for the attribute's size."""
        self.array = ffi.new("CK_ATTRIBUTE[]", len(values))
        self._buffers = [NULL if each is None else ffi.new(BYTES, each) for each in values.values()]
        for entry, name, buffer in zip(self.array, values, self._buffers, strict=True):
            entry.type, entry.pValue, entry.ulValueLen = name, buffer, len(values[name] or b"")

    @classmethod
    def of(cls, attributes: Attributes) -> "Template":
        return cls({name: _MAPPER.pack_attribute(name, attributes[name]) for name in attributes})

    def sizes(self) -> dict[int, int]:
        """Return the size of each attribute that the token has and will show."""
        return {each.type: each.ulValueLen for each in self.array if each.ulValueLen != UNAVAILABLE}

    def unpacked(self) -> Attributes:
        attributes = {}
        for entry, buffer in zip(self.array, self._buffers, strict=True):
            if entry.ulValueLen != UNAVAILABLE:
                value = ffi.buffer(buffer)[: entry.ulValueLen] if buffer else b""
                with suppress(struct.error, ValueError):  # a malformed value counts as missing
                    attributes[entry.type] = _MAPPER.unpack_attributes(entry.type, value)
        return attributes


class MechanismInfo(NamedTuple):
    min_key_size: int
    max_key_size: int
    flags: int


class TokenInfo:
    """What a slot reports in its CK_SLOT_INFO and CK_TOKEN_INFO."""

    def __init__(self, slot: int, slot_info: Any, token: Any) -> None:
        self.slot = slot
        self.slot_description = text(slot_info.slotDescription)
        self.slot_manufacturer = text(slot_info.manufacturerID)
        self.label, self.manufacturer = text(token.label), text(token.manufacturerID)
        self.model, self.serial = text(token.model), text(token.serialNumber)
        self.flags = TokenFlag(token.flags)
        limit, shortest = token.ulMaxSessionCount, token.ulMinPinLen
        self.max_sessions: int | None = None if limit in (0, UNAVAILABLE) else limit
        shortest = 1 if shortest in (0, UNAVAILABLE) else shortest
        self.pin_lengths: tuple[int, int] = shortest, token.ulMaxPinLen or UNAVAILABLE
        self.hardware_version = f"{token.hardwareVersion.major}.{token.hardwareVersion.minor}"
        self.firmware_version = f"{token.firmwareVersion.major}.{token.firmwareVersion.minor}"


def text(field: Any) -> str:
    """Decode a text field. The standard pads it with spaces, and some tokens use NULs."""
    return bytes(field).decode(errors="replace").rstrip(" \0")
