"""Persistent objects, and how each is found again, and confirmed, once its handle has died."""

from __future__ import annotations

from collections.abc import Callable, Container
from functools import partial
from typing import Any, TypeVar

import cryptoframe as cf
from pkcs11 import Attribute, Mechanism, ObjectClass

from ._access import AT_DESK, ATTEMPTS, Access
from ._connection import Handle, Session
from ._errors import Disconnected, Stale
from ._identity import NeedsConsent, Witness
from ._keys import Part
from ._objects import Found, named, stored_keys
from ._private import Consent
from ._reference import Reference

T = TypeVar("T")
Examine = Callable[[Found], Witness]


class Store:
    def __init__(self, access: Access, offered: Container[Mechanism]) -> None:
        self.access = access
        self._offered = offered

    def search(self, work: Callable[[Session, Examine], T]) -> T:
        """Run `work` at the desk, with the means to examine keys. It may be run more than once."""

        def attempt(consent: Consent | None, desk: Session) -> T:
            try:
                return work(desk, lambda key: Witness(desk, key, self._offered, consent))
            finally:
                # Without its login, a token hides the private objects and reports no error.
                if not desk.is_sound():
                    raise Disconnected

        consent = None
        for _ in range(ATTEMPTS + 1):
            try:
                return self.access.run("C_FindObjects", partial(attempt, consent), how=AT_DESK)
            except NeedsConsent:
                consent = Consent.ask(self.access)
            except Stale:
                pass  # another program deleted a key while it was being examined
        raise cf.EngineUnavailable("the token's objects keep changing during the search")

    def part(self, found: Found, public: Any, witness: Witness) -> Part:
        """The object as a lasting part of a key. `public` is the key's public half, if known."""
        fingerprint = witness.fingerprint() if public is None else None

        def is_the_same(other: Found, examine: Examine) -> bool:
            if found.object_class == ObjectClass.PUBLIC_KEY:
                return bool(other.public == public)
            if public is not None:
                return examine(other).pairs_with(public)
            return fingerprint is not None and examine(other).fingerprint() == fingerprint

        def find_again(desk: Session, examine: Examine) -> Handle:
            wanted = named(found.label, found.id) | {Attribute.CLASS: found.object_class}
            others = stored_keys(desk, {name: each for name, each in wanted.items() if each})
            others = [each for each in others if (each.label, each.id) == (found.label, found.id)]
            for other in others:
                if other.spec == found.spec and is_the_same(other, examine):
                    return other.handle
            if not others:
                raise cf.KeyNotFound("the key is no longer on the token")
            if public is None and fingerprint is None:
                raise cf.KeyNotFound(
                    "the token was reconnected, and nothing shows that the key under this name"
                    " is still the same one; call find_key again"
                )
            raise cf.KeyNotFound(
                "another key has taken this one's place on the token; find_key gives that one"
            )

        reference = Reference(self.access, found.handle, lambda: self.search(find_again))
        return Part(reference, found.attributes, fingerprint)
