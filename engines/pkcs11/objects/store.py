"""Reading and changing the token's objects, on the management session."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import TypeVar

import cryptoframe as cf
from pkcs11 import Attribute, ObjectClass

from ..._common.interrupts import uninterrupted
from ..algorithms import families_for, family_of
from ..algorithms.key_object import KeyObject
from ..cryptoki import PUBLIC_KEY_INFO, Attributes, CryptokiError, SessionHandle
from ..sessions.client import MANAGEMENT, Client, Reference
from ..sessions.connection import Disconnected, Handle
from . import sizes
from .templates import KEY_CLASSES, usage_flags

T = TypeVar("T")

_NAMES = Attribute.CLASS, Attribute.LABEL, Attribute.ID
_PROTECTION = Attribute.TOKEN, Attribute.PRIVATE, Attribute.SENSITIVE, Attribute.EXTRACTABLE
_BY_CLASS: dict[int, tuple[int, ...]] = {
    ObjectClass.PUBLIC_KEY: (Attribute.TOKEN, Attribute.LOCAL),
    ObjectClass.SECRET_KEY: _PROTECTION,
    ObjectClass.PRIVATE_KEY: (
        *_PROTECTION,
        Attribute.LOCAL,
        Attribute.DESTROYABLE,
        Attribute.ALWAYS_AUTHENTICATE,
        PUBLIC_KEY_INFO,
    ),
}


class Vanished(cf.KeyNotFound):
    """An object was deleted, or the connection was lost, since the search that found it."""


def _vanished() -> Handle:
    raise Vanished("the object is no longer on the token")


@dataclass
class Found:
    """An object of any class, and what was read of it."""

    reference: Reference
    attributes: Attributes

    @property
    def name(self) -> tuple[str, bytes]:
        return self.attributes[Attribute.LABEL], self.attributes[Attribute.ID]

    @property
    def object_class(self) -> int:
        return int(self.attributes.get(Attribute.CLASS, -1))


class Store:
    def __init__(self, client: Client) -> None:
        self.client = client

    def search(self, wanted: Attributes, also: Collection[int] = ()) -> list[Found]:
        """Return the stored objects that match, with their names, `also`, and all about keys."""
        client = self.client

        def work(session: SessionHandle, _: int) -> list[Found]:
            found, connection = [], client.connection
            recorded_sizes = cache(partial(sizes.recorded, client.cryptoki, session))
            for number in client.cryptoki.find(session, {Attribute.TOKEN: True, **wanted}):
                try:
                    attributes = self.describe(session, number, also)
                except CryptokiError as error:
                    if not error.is_about_a_handle:  # or another program has just deleted it
                        raise
                    continue
                id = attributes[Attribute.ID]
                if sizes.is_missing(attributes):
                    attributes[Attribute.VALUE_LEN] = recorded_sizes().get(id.hex(), 0)
                handle = connection.stored_handle(number, id)
                found.append(Found(Reference(handle, _vanished), attributes))
            # Without its login, a token hides the private objects and reports no error.
            if not connection.is_sound(connection.management_session):
                raise Disconnected("the login was lost")
            return found

        return uninterrupted(lambda: client.run(work, None, MANAGEMENT))

    def search_settled(self, wanted: Attributes) -> list[Found]:
        """Search while no key is half made, half renamed or half deleted."""

        def search() -> list[Found]:
            with self.client.token.objects_lock(shared=True):
                return self.search(wanted)

        return uninterrupted(search)

    def change(self, work: Callable[[], T], persistent: bool = True) -> T:
        """Run the steps of one change to their end, while no other process makes or sees one."""
        token = self.client.token

        def change() -> T:
            with token.objects_lock(shared=False):
                try:
                    return work()
                finally:
                    token.revision += 1

        return uninterrupted(change if persistent else work)

    def describe(
        self, session: SessionHandle, number: int, also: Collection[int] = ()
    ) -> Attributes:
        """Read an object's names, and all that can be known of a key apart from its secret."""
        read = self.client.cryptoki.read
        attributes: Attributes = {Attribute.LABEL: "", Attribute.ID: b""}
        attributes |= read(session, number, (*_NAMES, *(also or [Attribute.KEY_TYPE])))
        object_class = attributes.get(Attribute.CLASS)
        if object_class in KEY_CLASSES and (families := families_for(attributes)):
            names = dict.fromkeys(_BY_CLASS[object_class])
            for family in families:
                value = family.public_value if object_class == ObjectClass.PUBLIC_KEY else ()
                names |= dict.fromkeys([*usage_flags(object_class, family), *value, *family.shown])
            attributes |= read(session, number, names)
        return attributes

    def key_object(self, found: Found, spec: cf.KeySpec | None = None) -> KeyObject | None:
        """Return None for an object that is no key of a kind and size that has a spec."""
        if spec := spec or spec_from(found.attributes):
            return KeyObject(self.client, found.reference, family_of(spec), spec, found.attributes)
        return None

    def read(self, reference: Reference, names: list[int]) -> Attributes:
        read = self.client.cryptoki.read
        return self.client.run(lambda session, key: read(session, key, names), reference)

    def write(self, reference: Reference, attributes: Attributes) -> None:
        write = self.client.cryptoki.write
        self.client.run(lambda session, key: write(session, key, attributes), reference, MANAGEMENT)

    def destroy(self, reference: Reference) -> None:
        def work(session: SessionHandle, number: int) -> None:
            connection = self.client.connection
            assert connection.management_session.key is not None
            connection.destroy(connection.management_session.key)

        self.client.run(work, reference, MANAGEMENT)


def spec_from(attributes: Attributes) -> cf.KeySpec | None:
    for family in families_for(attributes):
        with suppress(KeyError, cf.InvalidInput):
            if spec := family.spec_from(attributes):
                return spec
    return None
