"""An object on the token, for as long as it exists, whatever happens to its handle."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import cryptoframe as cf
from pkcs11 import Attribute

from ._access import ATTEMPTS, Access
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
        **how: bool,
    ) -> T:
        """As `Access.run`, with the object as the session's `key`."""
        return self._retrying(
            lambda handle: self._access.run(call, partial(handle.use, work), otherwise, **how)
        )

    def use_with(self, other: Reference, call: str, work: Callable[[Session, int], T]) -> T:
        """As `use`, for a call that also takes the number of a second object."""

        def attempt(first: Handle, second: Handle) -> T:
            def both(session: Session) -> T:
                inner = partial(first.use, lambda _: work(session, second.number))
                return inner(session) if first is second else second.use(inner, session)

            return self._access.run(call, both)

        for each in (self, other):  # a stale handle in `both` would not say whose it is
            each.inspect(lambda found: found[Attribute.CLASS])
        return self._retrying(lambda first: attempt(first, other._current()))

    def inspect(self, work: Callable[[Any], T]) -> T:
        """Run `work` on the binding's object."""
        return self._at_desk(
            "C_GetAttributeValue", lambda held, desk: held.use(lambda _: work(held.object), desk)
        )

    def destroy(self) -> None:
        self._at_desk("C_DestroyObject", Handle.destroy)

    def _at_desk(self, call: str, work: Callable[[Handle, Session], T]) -> T:
        return self._retrying(
            lambda handle: self._access.run(call, partial(work, handle), at_desk=True)
        )

    def _current(self) -> Handle:
        if self._handle is None:
            self._handle = self._find_again()
        return self._handle

    def _retrying(self, attempt: Callable[[Handle], T]) -> T:
        for _ in range(ATTEMPTS):
            handle = self._handle or self._current()
            try:
                return attempt(handle)
            except Stale:
                if self._handle is handle:
                    self._handle = None
        raise cf.EngineUnavailable("the token keeps losing the key's handle")
