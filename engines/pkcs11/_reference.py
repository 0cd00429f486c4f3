"""An object on the token, for as long as it exists, whatever happens to its handle."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import cryptoframe as cf
from pkcs11 import Attribute

from ._access import AT_DESK, ATTEMPTS, USUALLY, Access, How
from ._connection import Handle, Session
from ._errors import Stale

T = TypeVar("T")


def _session_key_lost() -> Handle:
    raise cf.KeyNotFound(
        "the key was not persistent, and was lost with its session (a fork, a logout or a restart"
        " of the token); make it again, or use persistent=True"
    )


class Reference:
    """`find_again` gives a new handle of the very same object, or raises `KeyNotFound`."""

    def __init__(
        self,
        access: Access,
        handle: Handle | None,
        find_again: Callable[[], Handle] | None = None,
    ) -> None:
        self._access = access
        self._handle = handle
        self._find_again = find_again or _session_key_lost

    def use(
        self,
        call: str,
        work: Callable[[Session], T],
        otherwise: type[cf.Error] = cf.Error,
        how: How = USUALLY,
    ) -> T:
        """As `Access.run`, with the object as the session's `key`."""
        if handle := self._handle:  # the usual case, with nothing in its way
            try:
                return self._access.run(call, work, otherwise, handle, how)
            except Stale:
                self._forget(handle)
        return self._retrying(lambda key: self._access.run(call, work, otherwise, key, how))

    def use_with(self, other: Reference, call: str, work: Callable[[Session, int], T]) -> T:
        """As `use`, for a call that also takes the number of a second object."""

        def attempt(first: Handle) -> T:
            second = other._current()

            def with_both(session: Session) -> T:
                return session.using_key(first, lambda _: work(session, second.number))

            return self._access.run(call, with_both, key=second)

        for each in (self, other):  # a stale handle in that call would not say whose it is
            each.inspect(lambda found: found[Attribute.CLASS])
        return self._retrying(attempt)

    def inspect(self, work: Callable[[Any], T]) -> T:
        """Run `work` on the binding's object."""
        return self._retrying(
            lambda key: self._access.run(
                "C_GetAttributeValue", lambda _: work(key.object), key=key, how=AT_DESK
            )
        )

    def destroy(self) -> None:
        self._retrying(lambda key: self._access.run("C_DestroyObject", key.destroy, how=AT_DESK))

    def _forget(self, handle: Handle) -> None:
        if self._handle is handle:
            self._handle = None

    def _current(self) -> Handle:
        handle = self._handle = self._handle or self._find_again()
        return handle

    def _retrying(self, attempt: Callable[[Handle], T]) -> T:
        for _ in range(ATTEMPTS):
            handle = self._current()
            try:
                return attempt(handle)
            except Stale:
                self._forget(handle)
        raise cf.EngineUnavailable("the token keeps losing the key's handle")
