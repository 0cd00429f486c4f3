"""Telling which key an object really is. Labels and ids are hints that anybody can set."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, spec_of
from pkcs11 import Attribute, ObjectClass

from ..algorithms import family_of
from ..algorithms.key_object import KeyObject, Meter
from ..sessions.connection import Handle
from .attributes import named
from .store import Store


@dataclass
class KeyParts:
    """All that a key consists of. A lone public key's `main` is its public object."""

    options: KeyOptions
    main: KeyObject
    public: Any = None
    half: KeyObject | None = None
    """A pair's own public object, which is renamed and destroyed with it."""
    digest: bytes | None = None
    """The `KeyIdentity.digest` of a stored key that has no public key."""
    working_copy: KeyObject | None = None
    """An equivalent key that the token uses in place of `main`, such as a padded HMAC key."""
    had_certificate: bool = False
    """Whether a certificate had the id before this key was made. `destroy` then spares it."""

    @property
    def objects(self) -> list[KeyObject]:
        return [each for each in (self.main, self.half, self.working_copy) if each]


class KeyIdentity:
    """The evidence of which key an object is. The key is used only if public data cannot say."""

    def __init__(self, key: KeyObject, meter: Meter) -> None:
        self._key, self._meter, self._family = key, meter, family_of(key.spec)

    def pairs_with(self, public: Any) -> bool:
        try:
            if public is None or spec_of(public) != self._key.spec:
                return False
        except cf.Unsupported:
            return False
        if self._key.public is not None:
            return bool(self._key.public == public)
        return bool(self._pairing_test and self._pairing_test(public))

    @property
    def can_prove(self) -> bool:
        return self._key.public is not None or self._pairing_test is not None

    @cached_property
    def fingerprint(self) -> bytes | None:
        if self._key.public is not None:
            return self._family.public_fingerprint(self._key.public)
        if any(check_value := self._key.attributes.get(Attribute.CHECK_VALUE, b"")):
            return bytes(check_value)
        return self._family.fingerprint(self._key, self._meter)

    @property
    def digest(self) -> bytes | None:
        """A hash to keep in place of the fingerprint, which may be a secret key's own output."""
        return hashlib.sha256(self.fingerprint).digest() if self.fingerprint else None

    def recovered_public(self) -> Any:
        """Return the public key, computing it from a use of the key where the family allows."""
        if self._key.public is not None:
            return self._key.public
        found = self.fingerprint
        candidates = self._family.public_keys_with(self._key.spec, found) if found else []
        matching = list(filter(self.pairs_with, candidates))
        return matching[0] if len(matching) == 1 else None

    @cached_property
    def _pairing_test(self) -> Callable[[Any], bool] | None:
        return self._family.pairing_test(self._key, self._meter)


def generated_together(private: KeyObject, public: KeyObject) -> bool:
    """Return whether the token generated both, with one label and one id that is not empty."""
    local = private.attributes.get(Attribute.LOCAL) and public.attributes.get(Attribute.LOCAL)
    alike = (private.spec, private.name) == (public.spec, public.name)
    return bool(local and alike and private.id)


def make_findable(store: Store, parts: KeyParts) -> KeyParts:
    """Let a stored key's objects be found again, and identified, when their handles are lost."""
    spec, public, meter = parts.main.spec, parts.public, store.meter
    digest = parts.digest = KeyIdentity(parts.main, meter).digest if public is None else None

    def is_the_same(other: KeyObject, namesakes: list[KeyObject]) -> bool:
        identity = KeyIdentity(other, meter)
        if public is None:
            return digest is not None and identity.digest == digest
        if other.object_class == ObjectClass.PUBLIC_KEY or identity.can_prove:
            return identity.pairs_with(public)
        halves = [each for each in namesakes if each is not other]
        return [each.public for each in halves] == [public] and generated_together(other, halves[0])

    def find_again(attributes: dict[int, Any]) -> Handle:
        name = attributes[Attribute.LABEL], attributes[Attribute.ID]
        namesakes = [
            key
            for found in store.search(named(name[0] or None, name[1] or None))
            if found.name == name
            and found.attributes.get(Attribute.KEY_TYPE) == attributes[Attribute.KEY_TYPE]
            and (key := store.key_object(found) or store.key_object(found, spec))
        ]
        others = [each for each in namesakes if each.object_class == attributes[Attribute.CLASS]]
        for other in others:
            if other.spec == spec and is_the_same(other, namesakes):
                assert other.reference.handle is not None
                return other.reference.handle
        if failure := next((each.probe_failure for each in others if each.probe_failure), None):
            raise failure
        if not others:
            raise cf.KeyNotFound("the key is no longer on the token")
        if public is None and digest is None:
            raise cf.KeyNotFound(
                "the token was reconnected, and nothing shows that the key under this name is"
                " still the same one",
                hint="call find_key again",
            )
        raise cf.KeyNotFound(
            "another key has taken this one's place on the token", hint="find_key gives that one"
        )

    for each in filter(None, (parts.main, parts.half)):
        each.reference.find_again = partial(find_again, each.attributes)
    return parts
