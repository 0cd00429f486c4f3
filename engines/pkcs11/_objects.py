"""Searching among the objects that are stored on a token. Call at the desk."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cryptoframe as cf
import pkcs11
from pkcs11 import Attribute, ObjectClass

from ._attributes import Attributes, describe, public_key_from, read, spec_from
from ._connection import Handle, Session

KEY_CLASSES = (ObjectClass.PRIVATE_KEY, ObjectClass.PUBLIC_KEY, ObjectClass.SECRET_KEY)


@dataclass(frozen=True)
class Found:
    """A key object, and all that can be read of it but its secret."""

    handle: Handle
    attributes: Attributes

    @property
    def label(self) -> str:
        return str(self.attributes[Attribute.LABEL])

    @property
    def id(self) -> bytes:
        return bytes(self.attributes[Attribute.ID])

    @property
    def object_class(self) -> ObjectClass:
        return ObjectClass(self.attributes[Attribute.CLASS])

    @cached_property
    def spec(self) -> cf.KeySpec | None:
        return spec_from(self.attributes)

    @cached_property
    def public(self) -> Any:
        """The public key that the object itself shows, if any."""
        return public_key_from(self.attributes)


def stored(desk: Session, wanted: Attributes) -> list[Any]:
    return desk.functions.search(desk.raw, {Attribute.TOKEN: True} | wanted)


def stored_certificates(desk: Session) -> list[bytes]:
    found = stored(desk, {Attribute.CLASS: ObjectClass.CERTIFICATE})
    return [der for each in found if (der := read(each, [Attribute.VALUE]).get(Attribute.VALUE))]


def stored_keys(desk: Session, wanted: Attributes) -> list[Found]:
    keys = []
    for each in stored(desk, wanted):
        if each.object_class in KEY_CLASSES:
            try:
                attributes = describe(each, each.object_class)
            except pkcs11.ObjectHandleInvalid:  # another program has just deleted it
                continue
            keys.append(Found(desk.connection.hold(each, attributes[Attribute.ID]), attributes))
    return keys


def named(label: str | None, id: bytes | None) -> Attributes:
    wanted: Attributes = {Attribute.LABEL: label, Attribute.ID: id}
    return {name: value for name, value in wanted.items() if value is not None}
