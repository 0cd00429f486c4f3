"""Reading and changing the token's objects, on the management session."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Set
from contextlib import contextmanager
from functools import cache, partial
from typing import TypeVar

import cryptoframe as cf
from cryptoframe._concurrency import uninterrupted
from pkcs11 import Attribute, ObjectClass

from ..algorithms import families_for, family_of, spec_from
from ..algorithms.key_object import CkObject, KeyObject, Meter
from ..cryptoki import PUBLIC_KEY_INFO, Attributes, CryptokiError, SessionHandle
from ..sessions.client import MANAGEMENT, CallOptions, Client, Reference
from ..sessions.connection import Disconnected, Handle
from . import sizes
from .attributes import KEY_CLASSES, named, usage_flags
from .claims import CLAIM_LABEL, BatchClaim, Claims, names_of

T = TypeVar("T")

_SEARCHES = 5
_STORING = CallOptions(management=True, repeatable=False)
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


class Store:
    def __init__(self, client: Client, meter: Meter) -> None:
        self.client, self.meter, self._claims = client, meter, Claims(client)
        self._batch: BatchClaim | None = None

    def search(self, wanted: Attributes, only: Collection[int] = ()) -> list[CkObject]:
        """Return the stored objects that match, with what `describe` reads of each."""
        client = self.client

        def work(session: SessionHandle, _: int) -> list[CkObject]:
            found, connection = [], client.connection
            recorded_sizes = cache(partial(sizes.recorded, client.cryptoki, session))
            for number, attributes in self._describe_all(session, wanted, only):
                id = attributes[Attribute.ID]
                if sizes.is_missing(attributes):
                    recorded = recorded_sizes(id.hex() if wanted else None)
                    attributes[Attribute.VALUE_LEN] = recorded.get(id.hex(), 0)
                handle = connection.stored_handle(number, id)
                found.append(CkObject(Reference(handle, _vanished), attributes))
            # Without its login, a token hides the private objects and reports no error.
            if not connection.is_sound(connection.management_session):
                raise Disconnected("the login was lost")
            return found

        return uninterrupted(lambda: client.run(work, None, MANAGEMENT))

    def handles(self, wanted: Attributes) -> list[int]:
        """Return the handles of the stored objects that match, without reading the objects."""
        return self.client.run(lambda session, _: self._find(session, wanted), None, MANAGEMENT)

    def require_free(
        self, session: SessionHandle, label: str | None, id: bytes | None, own: Collection[int]
    ) -> None:
        """Raise `KeyExists` if a stored key has the label or the id, apart from `own` objects."""
        names = {f"the label {label!r}": named(label, None)} if label else {}
        names |= {f"the id {id.hex()}": named(None, id)} if id else {}
        for name, wanted in names.items():
            for _, shown in self._describe_all(session, wanted, [Attribute.TOKEN], own):
                if shown.get(Attribute.CLASS) in KEY_CLASSES:
                    hint = "use find_key, or another name"
                    raise cf.KeyExists(f"a key has {name} already", hint=hint)

    def search_settled(self, wanted: Attributes) -> list[CkObject]:
        """Search for keys, leaving out those that another process has not finished making.

        A first search shows which names to wait for. Any change that had begun on those has ended
        before the second search, and objects that appear under other names are too new to count.
        """

        def search(only: Collection[int] = ()) -> list[CkObject]:
            with self.client.token.objects_lock(shared=True):
                return self.search(wanted, only)

        for _ in range(_SEARCHES):
            if not (earlier := _names(uninterrupted(partial(search, [Attribute.TOKEN])))):
                return []
            names = set(earlier.values())
            claimed = {name for each in names for name in names_of(*each)}
            uninterrupted(partial(self._claims.wait_for, claimed))
            found = uninterrupted(search)
            if earlier.items() <= _names(found).items():  # none was renamed or deleted
                break
            names |= set(_names(found).values())
        return [each for each in found if each.name in names]

    def change(
        self,
        work: Callable[[], T],
        names: Set[str] = frozenset(),
        after_rival: Callable[[T], object] | None = None,
    ) -> T:
        """Run the steps of one change to their end, holding a claim on the names if there are any.

        An object that is not stored needs no claim, since no other process sees it.

        Behind a server, SoftHSM can hide a claim from a rival, so that both go ahead. The process
        that does see the other's claim then waits for it to go, and calls `after_rival`.
        """
        token = self.client.token

        def change() -> T:
            with token.objects_lock(shared=False):
                if batch := self._batch:
                    batch.renew(partial(self.search, {}, [Attribute.APPLICATION]))
                claim = None if batch else self._claims.acquire(names)
                try:
                    result = work()
                    if claim and after_rival and self._claims.wait_for(names, claim):
                        after_rival(result)
                    return result
                finally:
                    self._claims.withdraw(claim)
                    token.revision += 1

        return uninterrupted(change if names else work)

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Make the changes in the block under one claim. They must come one after another."""
        self._batch = batch = BatchClaim(self._claims)
        try:
            yield
        finally:
            self._batch = None
            uninterrupted(batch.end)

    def describe(
        self, session: SessionHandle, number: int, only: Collection[int] = ()
    ) -> Attributes:
        """Read an object's names. Also read the attributes in `only`, or else a key's others."""
        read = self.client.cryptoki.read
        attributes: Attributes = {Attribute.LABEL: "", Attribute.ID: b""}
        attributes |= read(session, number, (*_NAMES, *(only or [Attribute.KEY_TYPE])))
        self._note(attributes)
        object_class = attributes.get(Attribute.CLASS)
        if object_class in KEY_CLASSES and (families := families_for(attributes)):
            names = dict.fromkeys(_BY_CLASS[object_class])
            for family in families:
                value = family.public_value if object_class == ObjectClass.PUBLIC_KEY else ()
                names |= dict.fromkeys([*usage_flags(object_class, family), *value, *family.shown])
            attributes |= read(session, number, names)
        return attributes

    def key_object(self, found: CkObject, spec: cf.KeySpec | None = None) -> KeyObject | None:
        """Return None for an object that is no key of a kind and size that has a spec."""
        if spec := spec or spec_from(found.attributes):
            return KeyObject(found.reference, found.attributes, self.client, family_of(spec), spec)
        return None

    def read(self, reference: Reference, names: list[int]) -> Attributes:
        read = self.client.cryptoki.read
        return self.client.run(lambda session, key: read(session, key, names), reference)

    def create(self, attributes: Attributes) -> Reference:
        """Store an object that is not a key."""

        def work(session: SessionHandle, _: int) -> Handle:
            self._note(attributes)
            number = self.client.cryptoki.create(session, attributes)
            id = attributes.get(Attribute.ID, b"")
            return self.client.connection.stored_handle(number, id, new=True)

        return Reference(self.client.run(work, None, _STORING), _vanished)

    def destroy(self, reference: Reference) -> None:
        def work(session: SessionHandle, number: int) -> None:
            connection = self.client.connection
            connection.destroy(connection.management_session.handles[0])

        self.client.run(work, reference, MANAGEMENT)

    def record_size(self, session: SessionHandle, id: bytes, spec: cf.KeySpec | None) -> None:
        """Record the size of the secret key with this id, or with no spec remove the record."""
        cryptoki, record = self.client.cryptoki, sizes.record_of(id)
        for number in self._find(session, record):
            cryptoki.destroy(session, number)
        if isinstance(spec, cf.AES | cf.HMACKey):
            self._note(record)
            record |= {Attribute.PRIVATE: True, Attribute.VALUE: b"%d" % (spec.bits // 8)}
            cryptoki.create(session, record)

    def _describe_all(
        self,
        session: SessionHandle,
        wanted: Attributes,
        only: Collection[int],
        skip: Collection[int] = (),
    ) -> Iterator[tuple[int, Attributes]]:
        """Yield each object that matches, unless another program deletes it before it is read."""
        for number in self._find(session, wanted):
            try:
                if number not in skip:
                    yield number, self.describe(session, number, only)
            except CryptokiError as error:
                if not error.is_about_a_handle:
                    raise

    def _note(self, attributes: Attributes) -> None:
        if batch := self._batch:
            batch.note(attributes)

    def _find(self, session: SessionHandle, wanted: Attributes) -> list[int]:
        if (batch := self._batch) and batch.rules_out(wanted):
            return []
        return self.client.cryptoki.find(session, {Attribute.TOKEN: True, **wanted})


def group(items: Iterable[T], name: Callable[[T], Hashable]) -> dict[Hashable, list[T]]:
    index = defaultdict(list)
    for item in items:
        index[name(item)].append(item)
    return dict(index)


def _names(found: list[CkObject]) -> dict[Handle | None, tuple[str, bytes]]:
    """Return the label and id of each object that is part of a key."""
    return {
        each.reference.handle: each.name
        for each in found
        if each.object_class in KEY_CLASSES and each.label != CLAIM_LABEL
    }
