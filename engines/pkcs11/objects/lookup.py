"""Finding stored keys, and pairing their halves, whichever tool made them."""

from collections.abc import Hashable
from contextlib import suppress
from functools import cached_property
from typing import Any, Generic, TypeVar

import cryptoframe as cf
from cryptoframe.provider import spec_of
from pkcs11 import Attribute, ObjectClass

from ..algorithms import families_for, family_of
from ..algorithms.key_object import CkObject, KeyObject
from ..cryptoki import Attributes
from . import certificates
from .attributes import KEY_CLASSES, named, options_from
from .certificates import StoredCertificate
from .identity import KeyIdentity, KeyParts, generated_together, make_findable
from .store import Store, Vanished, group

Holder = TypeVar("Holder", KeyObject, StoredCertificate)

_SEARCHES = 5
_FEW = 8
_PRIVATE, _PUBLIC = ObjectClass.PRIVATE_KEY, ObjectClass.PUBLIC_KEY


def find_keys(store: Store, wanted: Attributes) -> list[KeyParts]:
    for _ in range(_SEARCHES):
        with suppress(Vanished):
            return [make_findable(store, key) for key in _Search(store, wanted).run()]
    raise cf.EngineUnavailable("the token's objects keep changing during the search")


def find_public_keys(store: Store, wanted: Attributes) -> list[KeyParts]:
    """Return public objects as keys of their own, whether or not they are halves of pairs."""
    keys = _key_objects(store, store.search_settled({Attribute.CLASS: _PUBLIC, **wanted}), _PUBLIC)
    return [make_findable(store, _alone(key)) for key in keys if key.public]


class _Search:
    """One search. Each kind of object is read at most once and indexed, so a listing is linear."""

    def __init__(self, store: Store, wanted: Attributes) -> None:
        self._store, self._wanted = store, wanted
        self._matches = _of_class(store.search_settled(wanted), *KEY_CLASSES)
        if not self._matches and wanted.get(Attribute.LABEL):
            self._matches = self._named_by_certificate()
        self._publics = _Index(_key_objects(store, self._matches, _PUBLIC))
        self._privates_by_name = group(_of_class(self._matches, _PRIVATE), lambda each: each.name)

    def run(self) -> list[KeyParts]:
        keys = [
            self._pair(private)
            for found in _of_class(self._matches, _PRIVATE)
            if (private := self._store.key_object(found, self._spec_by_name(found)))
        ]
        paired = {each.half.reference.handle for each in keys if each.half}
        # A stray public object must not put a private key of the very same name out of reach.
        shadowed = {each.main.name for each in keys} if self._wanted else set()
        keys += map(_alone, _key_objects(self._store, self._matches, ObjectClass.SECRET_KEY))
        keys += [
            _alone(each)
            for each in self._publics.items
            if each.reference.handle not in paired and each.name not in shadowed and each.public
        ]
        if self._wanted and self._matches and not keys:
            raise cf.Unsupported("the key is of a type, size or curve that has no spec here")
        return keys

    def _spec_by_name(self, private: CkObject) -> cf.KeySpec | None:
        """Return the spec of a namesake, for a private key that shows no modulus or curve."""
        families = families_for(private.attributes)
        if not families or any(private.attributes.get(each.shown[0]) for each in families):
            return None
        publics = [each.public for each in self._all_publics.named(*private.name)]
        publics += [each.public for each in self._certificates.named(*private.name)]
        specs = map(spec_of, filter(None, publics))
        return next((spec for spec in specs if family_of(spec) in families), None)

    def _pair(self, private: KeyObject) -> KeyParts:
        identity, half = KeyIdentity(private, self._store.meter), self._half_by_name(private)
        # A listing pairs halves by their names. A key that is sought by name must prove its half.
        if not half or private.public or (self._wanted and identity.can_prove):
            half = self._publics.match(private, identity)
            if not half and self._wanted:
                half = self._all_publics.match(private, identity)
        public = half.public if half else private.public
        if public is None and (certificate := self._certificates.match(private, identity)):
            public = certificate.public
        if public is None and self._wanted and private.probe_failure:
            raise private.probe_failure
        label = private.label or self._certificate_label(private.id)
        options = options_from(private.attributes, family_of(private.spec), label)
        own_half = half if half and self._belongs(half, private) else None
        return KeyParts(options, private, public, own_half)

    def _half_by_name(self, private: KeyObject) -> KeyObject | None:
        publics = self._publics.by_name.get(private.name, [])
        if len(publics) == len(self._privates_by_name[private.name]) == 1 and publics[0].public:
            return publics[0] if generated_together(private, publics[0]) else None
        return None

    def _belongs(self, public: KeyObject, private: KeyObject) -> bool:
        """Return whether the public object is this key's, and not that of another stored copy."""
        if public.name == private.name:
            return True
        if public.label != private.label and public.id and private.id and public.id != private.id:
            return False
        if not self._wanted:
            return public.name not in self._privates_by_name
        return not self._store.handles({Attribute.CLASS: _PRIVATE, **named(*public.name)})

    def _named_by_certificate(self) -> list[CkObject]:
        """certutil leaves a key without a label, and gives its nickname to the certificate."""
        ids = {each.id for each in certificates.search(self._store, self._wanted)}
        found = [each for id in ids if id for each in self._store.search(named(None, id))]
        return [each for each in _of_class(found, *KEY_CLASSES) if not each.label]

    def _certificate_label(self, id: bytes) -> str | None:
        if id and self._wanted:
            own = certificates.search(self._store, self._wanted | named(None, id))
        else:
            own = self._certificates.named("", id) if id else []
        return own[0].label if own else None

    @cached_property
    def _all_publics(self) -> "_Index[KeyObject]":
        found = self._store.search({Attribute.CLASS: _PUBLIC})
        return _Index(_key_objects(self._store, found, _PUBLIC))

    @cached_property
    def _certificates(self) -> "_Index[StoredCertificate]":
        return _Index(certificates.search(self._store, {}) + certificates.backups_of(self._store))


class _Index(Generic[Holder]):
    """Public objects or certificates, by name and by key."""

    def __init__(self, items: list[Holder]) -> None:
        self.items: list[Holder] = items
        self.by_name: dict[Hashable, list[Holder]] = group(
            items, lambda each: (each.label, each.id)
        )
        self._by_id: dict[Hashable, list[Holder]] = group(items, lambda each: each.id)
        self._by_label: dict[Hashable, list[Holder]] = group(items, lambda each: each.label)

    def named(self, label: str, id: bytes) -> list[Holder]:
        """Return the first few that share the id or the label, those that share both first."""
        both = self.by_name.get((label, id), []) if label or id else []
        by_id, by_label = self._by_id.get(id or None, []), self._by_label.get(label or None, [])
        return both[:_FEW] + by_id[:_FEW] + by_label[:_FEW]

    def match(self, private: KeyObject, identity: KeyIdentity) -> Holder | None:
        """Return an item that holds the key's public key, preferring one with its label or id."""
        for each in self.named(*private.name):
            if identity.pairs_with(each.public):
                return each
        alike = self._by_spec.get(private.spec, [])
        if len(alike) > _FEW and _fingerprint(alike[0].public) and identity.fingerprint:
            alike = self._by_fingerprint.get(identity.fingerprint, [])
        alike = sorted(alike, key=lambda each: (each.id != private.id, each.label != private.label))
        return next((each for each in alike if identity.pairs_with(each.public)), None)

    @cached_property
    def _by_spec(self) -> dict[Hashable, list[Holder]]:
        return group(self.items, lambda each: each.public and spec_of(each.public))

    @cached_property
    def _by_fingerprint(self) -> dict[Hashable, list[Holder]]:
        return group(self.items, lambda each: each.public and _fingerprint(each.public))


def _fingerprint(public: Any) -> bytes | None:
    return family_of(spec_of(public)).public_fingerprint(public)


def _of_class(found: list[CkObject], *classes: int) -> list[CkObject]:
    return [each for each in found if each.object_class in classes]


def _key_objects(store: Store, found: list[CkObject], object_class: int) -> list[KeyObject]:
    return [key for each in _of_class(found, object_class) if (key := store.key_object(each))]


def _alone(key: KeyObject) -> KeyParts:
    """Return the key that consists of this one secret or public object."""
    return KeyParts(options_from(key.attributes, family_of(key.spec), key.label), key, key.public)
