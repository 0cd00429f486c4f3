"""PKCS#11's C structures."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterable
from ctypes import c_char_p, c_ulong
from dataclasses import dataclass
from typing import Any, NamedTuple

from pkcs11.attributes import AttributeMapper, handle_bytes, handle_ulong

from pkcs11 import Attribute, TokenFlag

Attributes = dict[int, Any]
"""Values have the types that python-pkcs11 gives them."""

PUBLIC_KEY_INFO = 0x129
NSS_DB = 0xD5A0DB00
UNAVAILABLE = c_ulong(-1).value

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


class _Mechanism(ctypes.Structure):
    _fields_ = (("type", c_ulong), ("parameters", c_char_p), ("size", c_ulong))


class SessionHandle:
    """A session's number, which is 0 while it is closed, and the arguments that its calls reuse."""

    def __init__(self) -> None:
        self.number = self._as_parameter_ = c_ulong()
        self.operation: str | None = None
        """The function, such as C_Sign, whose operation may have been left unfinished."""
        self.mechanism, self.key = _Mechanism(), c_ulong()
        self.input_length, self.output_length = c_ulong(), c_ulong()
        self.mechanism_pointer = ctypes.byref(self.mechanism)
        self.output_length_pointer = ctypes.byref(self.output_length)


class CkMechanism:
    """A mechanism with its parameters. It keeps alive all that they point to."""

    __slots__ = ("_buffers", "parameters", "type")
    _buffers: list[ctypes.Array[ctypes.c_char]]

    def __init__(self, type: int, parameters: bytes = b"") -> None:
        self.type, self.parameters = type, parameters

    def pointer(self) -> object:
        """As `_as_parameter_`, this would have ctypes turn a Ctrl-C into an error of its own."""
        return ctypes.byref(_Mechanism(self.type, self.parameters or None, len(self.parameters)))

    @classmethod
    def packed(cls, mechanism: int, layout: str, *fields: int | bytes) -> CkMechanism:
        """Pack parameters as `struct` does. Bytes become a pointer to a copy, or NULL if empty."""
        buffers, values = [], []
        for field in fields:
            if isinstance(field, bytes):
                buffers.append(ctypes.create_string_buffer(field, len(field)))
                field = ctypes.addressof(buffers[-1]) if field else 0
            values.append(field)
        packed = cls(mechanism, struct.pack(layout, *values))
        packed._buffers = buffers
        return packed

    def pointee(self, index: int) -> bytes:
        """Return one of the copies, which the token may have overwritten."""
        return self._buffers[index].raw


class _Attribute(ctypes.Structure):
    _fields_ = (("type", c_ulong), ("value", c_char_p), ("size", c_ulong))


class Template:
    """An array of CK_ATTRIBUTE. python-pkcs11's own crashes if Ctrl-C comes while it is built."""

    def __init__(self, values: Iterable[tuple[int, bytes | None]]) -> None:
        self.values = list(values)
        entries: list[Any] = [(name, value, len(value or b"")) for name, value in self.values]
        self.array = (_Attribute * len(entries))(*entries)

    @classmethod
    def of(cls, attributes: Attributes) -> Template:
        return cls((name, _MAPPER.pack_attribute(name, attributes[name])) for name in attributes)

    @property
    def arguments(self) -> tuple[object, int]:
        return self.array, len(self.array)

    def sizes(self) -> dict[int, int]:
        return {each.type: each.size for each in self.array if each.size != UNAVAILABLE}

    def unpacked(self) -> Attributes:
        attributes = {}
        for (name, value), entry in zip(self.values, self.array, strict=True):
            if entry.size != UNAVAILABLE:
                try:
                    attributes[name] = _MAPPER.unpack_attributes(name, (value or b"")[: entry.size])
                except struct.error:  # a number or a flag of the wrong size says nothing
                    continue
        return attributes


class MechanismInfo(NamedTuple):
    min_key_size: int
    max_key_size: int
    flags: int


@dataclass(frozen=True)
class TokenInfo:
    """What a slot says of itself and of its token."""

    slot: int
    slot_description: str
    slot_manufacturer: str
    label: str
    manufacturer: str
    model: str
    serial: str
    flags: TokenFlag
    max_sessions: int | None
    pin_lengths: tuple[int, int]
    hardware_version: str
    firmware_version: str

    @staticmethod
    def unpack(slot: int, slot_info: bytes, token_info: bytes) -> TokenInfo:
        layout = f"32s32s16s16s2L{3 * ctypes.sizeof(c_ulong)}x2L"
        *token, flags, limit, longest, shortest = struct.unpack_from(layout, token_info)
        versions = struct.unpack_from("4B", token_info, struct.calcsize("96s11L"))
        # The standard pads text with spaces. Some tokens use NULs, or both.
        description, maker, label, manufacturer, model, serial = (
            text.decode(errors="replace").rstrip(" \0")
            for text in (*struct.unpack_from("64s32s", slot_info), *token)
        )
        return TokenInfo(
            slot,
            description,
            maker,
            label,
            manufacturer,
            model,
            serial,
            TokenFlag(flags),
            None if limit in (0, UNAVAILABLE) else limit,
            (1 if shortest in (0, UNAVAILABLE) else shortest, longest or UNAVAILABLE),
            "{}.{}".format(*versions[:2]),
            "{}.{}".format(*versions[2:]),
        )
