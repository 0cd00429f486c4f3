"""Storing many keys without searching the token for each one's names.

On SoftHSM, a search and a deletion each take longer the more objects there are. So a batch holds
one claim on all names, and lists the names in use once. Nobody else can then take a free name.
"""

import math
import time
from collections.abc import Callable

from pkcs11 import Attribute

from ..cryptoki import Attributes
from .claims import ALL_NAMES, EXPIRY_SECONDS, Claims

_NAMES = Attribute.LABEL, Attribute.ID, Attribute.APPLICATION


class BatchClaim:
    """One claim on all names, with the names that are in use while it is held."""

    def __init__(self, claims: Claims) -> None:
        self._claims, self._renewed = claims, -math.inf
        self._in_use: set[tuple[int | None, int, object]] = set()
        self._is_listed = False

    def renew(self, list_all: Callable[[], object]) -> None:
        """Acquire the claim, or replace it well before others may remove it as expired.

        `list_all` must `note` every object on the token.
        """
        claims, old, now = self._claims, self._claims.standing, time.monotonic()
        if not self._is_held():
            self.end()
            claims.standing, self._renewed = claims.acquire({ALL_NAMES}), time.monotonic()
            if claims.standing:
                list_all()
                self._is_listed = True
        elif now - self._renewed > EXPIRY_SECONDS / 2:
            claims.standing, self._renewed = claims.store({ALL_NAMES}), now
            claims.withdraw(old)

    def end(self) -> None:
        claim, self._claims.standing, self._is_listed = self._claims.standing, None, False
        self._claims.withdraw(claim)

    def note(self, attributes: Attributes) -> None:
        """Remember that an object has these names."""
        for name in attributes.keys() & _NAMES:
            for object_class in (None, attributes.get(Attribute.CLASS)):
                self._in_use.add((object_class, name, attributes[name]))

    def rules_out(self, wanted: Attributes) -> bool:
        """Return whether a search would certainly find nothing."""
        names = {
            (wanted.get(Attribute.CLASS), name, wanted[name]) for name in wanted.keys() & _NAMES
        }
        return self._is_listed and self._is_held() and not names <= self._in_use

    def _is_held(self) -> bool:
        return (
            bool(self._claims.standing) and time.monotonic() < self._renewed + 0.9 * EXPIRY_SECONDS
        )
