"""Finding stored keys, and pairing their halves, whichever tool made them."""

from __future__ import annotations

import time
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any, Generic, TypeVar

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, spec_of
from pkcs11 import Attribute, ObjectClass

from ..algorithms import families_for, family_of
from ..algorithms.key_object import KeyObject, Meter
from . import certificates
from .certificates import StoredCertificate
from .identity import Identity, KeyParts, generated_together, lasting
from .store import Found, Store, Vanished, group
from .templates import KEY_CLASSES, named, options_from

Holder = TypeVar("Holder", KeyObject, StoredCertificate)

_SEARCHES = 5
_FEW = 8
_PRIVATE, _PUBLIC = ObjectClass.PRIVATE_KEY, ObjectClass.PUBLIC_KEY


def find_keys(store: Store, meter: Meter, label: str | None, id: bytes | None) -> list[KeyParts]:
    for _ in range(_SEARCHES):
        with suppress(Vanished):
            keys = _Search(store, meter, label, id).keys()
            for key in keys if label is None and id is None else ():
                key.listed_at = time.monotonic()
            return [lasting(store, meter, each) for each in keys]
    raise cf.EngineUnavailable("the token's objects keep changing during the search")


def find_public_keys(
    store: Store, meter: Meter, label: str | None, id: bytes | None
) -> list[KeyParts]:
    """Return public objects as keys of their own, whether or not they are halves of pairs."""
    found = store.search_settled({Attribute.CLASS: _PUBLIC, **named(label, id)})
    keys = (key for each in found if (key := store.key_object(each)) and key.public)
    return [lasting(store, meter, KeyParts(_options(key), key, key.public)) for key in keys]


class _Search:
    """One search. Each kind of object is read at most once and indexed, so a listing is linear."""

    def __init__(self, store: Store, meter: Meter, label: str | None, id: bytes | None) -> None:
        self._store, self._meter, self._wanted = store, meter, named(label, id)
        self._matches = _of_class(store.search_settled(self._wanted), *KEY_CLASSES)
        if not self._matches and label:
            self._matches = self._named_by_certificate()
        self._publics = _Index(self._key_objects(_of_class(self._matches, _PUBLIC)))
        self._privates_by_name = group(_of_class(self._matches, _PRIVATE), lambda each: each.name)
        self._paired: set[object] = set()

    def keys(self) -> list[KeyParts]:
        keys = [self._pair(each) for each in self._privates()]
        # A stray public object must not put a private key of the very same name out of reach.
        shadowed = {(each.main.label, each.main.id) for each in keys} if self._wanted else set()
        secrets = self._key_objects(_of_class(self._matches, ObjectClass.SECRET_KEY))
        keys += [KeyParts(_options(each), each) for each in secrets]
        keys += [
            KeyParts(_options(each), each, each.public)
            for each in self._publics.items
            if each.reference.handle not in self._paired
            and (each.label, each.id) not in shadowed
            and each.public
        ]
        if self._wanted and self._matches and not keys:
            raise cf.Unsupported("the key is of a type, size or curve that has no spec here")
        return keys

    def _privates(self) -> Iterator[KeyObject]:
        for found in _of_class(self._matches, _PRIVATE):
            key = self._store.key_object(found)
            if not key and (spec := self._spec_by_name(found)):
                key = self._store.key_object(found, spec)
            if key:
                yield key

    def _spec_by_name(self, private: Found) -> cf.KeySpec | None:
        """Return the spec of a namesake, for a private key that shows no modulus or curve."""
        families = families_for(private.attributes)
        if not families or any(private.attributes.get(each.shown[0]) for each in families):
            return None
        namesakes = chain(self._relatives(*private.name), self._certificates.named(*private.name))
        specs = (spec_of(each.public) for each in namesakes if each.public)
        return next((spec for spec in specs if family_of(spec) in families), None)

    def _pair(self, private: KeyObject) -> KeyParts:
        identity, half = Identity(private, self._meter), self._half_by_name(private)
        # A listing takes the token's word for it. A key that is asked for by name is to be used.
        if not half or private.public or (self._wanted and identity.can_prove):
            candidates = self._candidates(private, identity)
            half = next((each for each in candidates if identity.pairs_with(each.public)), None)
        public = half.public if half else private.public or self._certified(private, identity)
        if public is None and self._wanted and private.probe_failure:
            raise private.probe_failure
        if half and self._belongs(half, private):
            self._paired.add(half.reference.handle)
        else:
            half = None
        return KeyParts(_options(private, self._borrowed_label(private)), private, public, half)

    def _half_by_name(self, private: KeyObject) -> KeyObject | None:
        name = private.label, private.id
        publics = self._publics.by_name.get(name, [])
        if len(publics) == len(self._privates_by_name[name]) == 1 and publics[0].public:
            return publics[0] if generated_together(private, publics[0]) else None
        return None

    def _candidates(self, private: KeyObject, identity: Identity) -> Iterator[KeyObject]:
        """Yield the public objects that might be the key's other half, the likeliest first."""
        yield from self._relatives(private.label, private.id)
        yield from self._all_publics.possible(private, identity)

    def _relatives(self, label: str, id: bytes) -> Iterator[KeyObject]:
        yield from self._publics.named(label, id)
        if id and self._wanted:
            found = self._store.search({Attribute.CLASS: _PUBLIC, Attribute.ID: id})
            yield from self._key_objects(found)

    def _belongs(self, public: KeyObject, private: KeyObject) -> bool:
        """Say whether the object is the key's to destroy. A key may be stored more than once."""
        if (public.label, public.id) == (private.label, private.id):
            return True
        if public.label != private.label and public.id and private.id and public.id != private.id:
            return False
        if not self._wanted:
            return (public.label, public.id) not in self._privates_by_name
        return not self._store.search({Attribute.CLASS: _PRIVATE, **named(public.label, public.id)})

    def _certified(self, private: KeyObject, identity: Identity) -> Any:
        index = self._certificates
        candidates = chain(
            index.named(private.label, private.id), index.possible(private, identity)
        )
        return next((each.public for each in candidates if identity.pairs_with(each.public)), None)

    def _named_by_certificate(self) -> list[Found]:
        """certutil leaves a key without a label, and gives its nickname to the certificate."""
        ids = {each.id for each in certificates.search(self._store, self._wanted)}
        found = [each for id in ids if id for each in self._store.search(named(None, id))]
        return [each for each in _of_class(found, *KEY_CLASSES) if not each.name[0]]

    def _borrowed_label(self, private: KeyObject) -> str | None:
        if private.label or not private.id:
            return None
        if self._wanted:
            own = certificates.search(self._store, self._wanted | named(None, private.id))
        else:
            own = self._certificates.by_id.get(private.id, [])
        return own[0].label if own else None

    def _key_objects(self, found: Iterable[Found]) -> list[KeyObject]:
        return [key for each in found if (key := self._store.key_object(each))]

    @cached_property
    def _all_publics(self) -> _Index[KeyObject]:
        if not self._wanted:
            return self._publics
        return _Index(self._key_objects(self._store.search({Attribute.CLASS: _PUBLIC})))

    @cached_property
    def _certificates(self) -> _Index[StoredCertificate]:
        return _Index(certificates.search(self._store, {}) + certificates.backups_of(self._store))


class _Index(Generic[Holder]):
    """Public objects or certificates, by name and by key."""

    def __init__(self, items: list[Holder]) -> None:
        self.items: list[Holder] = items
        self.by_name: dict[Hashable, list[Holder]] = group(
            items, lambda each: (each.label, each.id)
        )
        self.by_id: dict[Hashable, list[Holder]] = group(items, lambda each: each.id)
        self._by_label: dict[Hashable, list[Holder]] = group(items, lambda each: each.label)

    def named(self, label: str, id: bytes) -> Iterator[Holder]:
        """Yield the first few that share the id or the label."""
        yield from self.by_name.get((label, id), [])[: _FEW if label or id else 0]
        yield from self.by_id.get(id or None, [])[:_FEW]
        yield from self._by_label.get(label or None, [])[:_FEW]

    def possible(self, private: KeyObject, identity: Identity) -> Iterator[Holder]:
        """Yield all that may hold the private key's public key, those of a like name first."""
        alike = self._by_spec.get(private.spec, [])
        if len(alike) > _FEW and _fingerprint(alike[0].public) and identity.fingerprint:
            alike = self._by_fingerprint.get(identity.fingerprint, [])
        yield from sorted(
            alike, key=lambda each: (each.id != private.id, each.label != private.label)
        )

    @cached_property
    def _by_spec(self) -> dict[Hashable, list[Holder]]:
        return group(self.items, lambda each: each.public and spec_of(each.public))

    @cached_property
    def _by_fingerprint(self) -> dict[Hashable, list[Holder]]:
        return group(self.items, lambda each: each.public and _fingerprint(each.public))


def _fingerprint(public: Any) -> bytes | None:
    return family_of(spec_of(public)).public_fingerprint(public)


def _of_class(found: list[Found], *classes: int) -> list[Found]:
    return [each for each in found if each.object_class in classes]


def _options(key: KeyObject, other_label: str | None = None) -> KeyOptions:
    return options_from(key.attributes, family_of(key.spec), key.label or other_label)
