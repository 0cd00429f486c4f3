"""Finding stored keys, and pairing their halves, whichever tool made them."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm

import cryptoframe as cf
from cryptoframe.provider import KeyOptions
from pkcs11 import Attribute, ObjectClass

from .._common.host_keys import ignore_deprecation
from ._attributes import Attributes, read
from ._connection import Session
from ._creation import Maker
from ._keys import AsymmetricKey, SecretKey, TokenKey
from ._objects import Found, named, stored, stored_certificates, stored_keys
from ._stored import Examine

# How long another program can go unnoticed after adding a second key under a name already found.
_REMEMBER_SECONDS = 5.0


@dataclass(frozen=True)
class _Memory:
    key: TokenKey
    revision: int
    until: float


class Finder:
    """A search can take seconds on a full token, so a name that gave one key is remembered."""

    def __init__(self, maker: Maker) -> None:
        self._maker = maker
        self._token = maker.access.token
        self._memories: dict[tuple[str | None, bytes | None], _Memory] = {}

    def find(self, label: str | None, id: bytes | None) -> list[TokenKey]:
        memory = self._memories.get((label, id))
        if memory and self._still_true(memory):
            return [memory.key]
        revision = self._token.revision
        keys = self._maker.store.search(
            lambda desk, examine: _Search(self._maker, desk, examine, named(label, id)).keys()
        )
        now = time.monotonic()
        memories = {name: each for name, each in self._memories.copy().items() if each.until > now}
        memories.pop((label, id), None)
        if len(keys) == 1 and (label or id):
            memories[label, id] = _Memory(keys[0], revision, now + _REMEMBER_SECONDS)
        self._memories = memories
        return keys

    def _still_true(self, memory: _Memory) -> bool:
        if memory.revision != self._token.revision or memory.until < time.monotonic():
            return False
        main, names = memory.key.main, [Attribute.LABEL, Attribute.ID]
        try:
            now = main.reference.inspect(lambda found: read(found, names))
        except cf.KeyNotFound:
            return False
        return now.items() <= main.attributes.items()


class _Search:
    """One search, at the desk."""

    def __init__(self, maker: Maker, desk: Session, examine: Examine, wanted: Attributes) -> None:
        self._maker, self._desk, self._examine, self._wanted = maker, desk, examine, wanted
        self._matches = stored_keys(desk, wanted) or self._named_by_certificate()
        self._paired: set[int] = set()

    def keys(self) -> list[TokenKey]:
        usable = [each for each in self._matches if each.spec]
        if self._wanted and self._matches and not usable:
            raise cf.Unsupported("the key is of a type, size or curve that has no spec here")
        privates = _of_class(usable, ObjectClass.PRIVATE_KEY)
        keys: list[TokenKey] = [self._pair(each) for each in privates]
        keys += [self._secret(each) for each in _of_class(usable, ObjectClass.SECRET_KEY)]
        # A stray public object must not put a private key of the very same name out of reach.
        shadowed = {(each.label, each.id) for each in privates} if self._wanted else set()
        return keys + [
            self._lone(each)
            for each in _of_class(usable, ObjectClass.PUBLIC_KEY)
            if each.public
            and each.handle.number not in self._paired
            and (each.label, each.id) not in shadowed
        ]

    def _pair(self, private: Found) -> AsymmetricKey:
        witness, store = self._examine(private), self._maker.store
        half = next(
            (each for each in self._halves(private) if witness.pairs_with(each.public)), None
        )
        if half:
            public = half.public
            if self._belongs(half, private):
                self._paired.add(half.handle.number)
            else:
                half = None
        elif witness.pairs_with(private.public):
            public = private.public
        else:
            public = next(filter(witness.pairs_with, self._certified_keys), None)
        main = store.part(private, public, witness)
        other = store.part(half, public, witness) if half else None
        return AsymmetricKey(
            self._maker, *_naming(private, self._borrowed_label(private)), main, other, public
        )

    def _lone(self, found: Found) -> AsymmetricKey:
        half = self._maker.store.part(found, found.public, self._examine(found))
        return AsymmetricKey(self._maker, *_naming(found), None, half, found.public)

    def _secret(self, found: Found) -> SecretKey:
        part = self._maker.store.part(found, None, self._examine(found))
        return SecretKey(self._maker, *_naming(found), part)

    def _named_by_certificate(self) -> list[Found]:
        """certutil leaves a key without a label, and gives its nickname to the certificate."""
        if Attribute.LABEL not in self._wanted:
            return []
        ids = {each.get(Attribute.ID) for each in self._certificate_names(self._wanted)}
        keys = (key for id in ids if id for key in stored_keys(self._desk, named(None, id)))
        return [key for key in keys if not key.label]

    def _borrowed_label(self, private: Found) -> str | None:
        if private.label or not private.id:
            return None
        names = self._certificate_names(self._wanted | named(None, private.id))
        return names[0].get(Attribute.LABEL) if names else None

    def _certificate_names(self, wanted: Attributes) -> list[Attributes]:
        certificates = stored(self._desk, wanted | {Attribute.CLASS: ObjectClass.CERTIFICATE})
        return [read(each, [Attribute.LABEL, Attribute.ID]) for each in certificates]

    def _belongs(self, public: Found, private: Found) -> bool:
        """Whether the object is the key's to destroy. The same key may be stored more than once."""
        if (public.label, public.id) == (private.label, private.id):
            return True
        if public.label != private.label and public.id and private.id and public.id != private.id:
            return False
        namesakes = named(public.label, public.id) | {Attribute.CLASS: ObjectClass.PRIVATE_KEY}
        return not stored(self._desk, namesakes)

    def _halves(self, private: Found) -> Iterator[Found]:
        """The public objects that might be the key's other half, the likeliest first."""

        def kinship(other: Found) -> int:
            return 2 * (other.id == private.id) + (other.label == private.label)

        matched = _of_class(self._matches, ObjectClass.PUBLIC_KEY)
        yield from (each for each in matched if kinship(each) == 3)
        if self._wanted and private.id:
            yield from self._public_objects(named(None, private.id))
        yield from sorted(self._all_public_objects, key=kinship, reverse=True)

    def _public_objects(self, wanted: Attributes) -> list[Found]:
        return stored_keys(self._desk, wanted | {Attribute.CLASS: ObjectClass.PUBLIC_KEY})

    @cached_property
    def _all_public_objects(self) -> list[Found]:
        if self._wanted:
            return self._public_objects({})
        return _of_class(self._matches, ObjectClass.PUBLIC_KEY)

    @cached_property
    def _certified_keys(self) -> list[Any]:
        ignore_deprecation()
        keys = []
        for der in stored_certificates(self._desk):
            with suppress(ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
                keys.append(x509.load_der_x509_certificate(der).public_key())
        return keys


def _of_class(objects: list[Found], object_class: ObjectClass) -> list[Found]:
    return [each for each in objects if each.object_class == object_class]


def _naming(found: Found, other_label: str | None = None) -> tuple[cf.KeySpec, KeyOptions]:
    assert found.spec is not None
    extractable = bool(found.attributes.get(Attribute.EXTRACTABLE))
    label = found.label or other_label or None
    return found.spec, KeyOptions(
        label=label, id=found.id, persistent=True, extractable=extractable
    )
