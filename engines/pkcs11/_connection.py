"""The sessions and object handles of one login, which live and die together.

A module hands out the same numbers again after a restart, so a handle from a dead connection may
now be another key's. Each is therefore tied to its connection, and checked before every use.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import pkcs11
from pkcs11 import Attribute, PKCS11Error, TokenFlag

from .._common.gate import Gate
from ._attributes import MAPPER
from ._binding import Cursor, Operation, return_code
from ._errors import STALE_HANDLE_CODES, Disconnected, Stale
from ._module import Module
from ._pool import Pool

T = TypeVar("T")


class Session:
    """A session, lent to one thread or one stream at a time."""

    def __init__(self, connection: Connection, *, writable: bool) -> None:
        self.connection = connection
        self.functions = connection.functions
        self.soiled = False
        """Set when an operation may still be active, or the session may be dead."""
        self.abandoned: Operation | None = None
        self._writable = writable
        self._open()

    def _open(self) -> None:
        self.raw: Any = self.connection.device.open(rw=self._writable, attribute_mapper=MAPPER)
        self.handle: int = self.raw.handle
        self.key = Cursor(self.raw)

    def make_ready(self) -> None:
        """Call inside the module's gate, before any use."""
        if not self.connection.alive:
            raise Disconnected
        if not self.soiled:
            return
        # PKCS#11 2.x cannot cancel. Closing the session always works, but would take the desk's
        # keys with it, so there the operation is run to its end.
        if self is not self.connection.desk_session:
            self.close()
            self._open()
        elif self.abandoned:
            with suppress(PKCS11Error):
                self.abandoned.finalize()
        self.soiled, self.abandoned = False, None

    def is_sound(self) -> bool:
        """Whether the token still knows this session, and the login that it was made under."""
        try:
            return self.functions.is_logged_in(self.handle) or not self.connection.logged_in
        except PKCS11Error:
            return False

    def close(self) -> None:
        raw, self.raw, self.handle = self.raw, None, 0  # never close a number twice
        if raw is not None:
            with suppress(PKCS11Error):
                raw.close()


class Connection:
    """One session, the desk, makes, finds and deletes objects. A pool of others does the work.

    Session objects die with the session that made them, so the desk alone must stay open.
    """

    def __init__(self, module: Module, device: Any, max_sessions: int) -> None:
        self.module = module
        self.device = device
        self.functions = module.library.functions
        self.alive = True
        self.logged_in = False
        self.limit = min(max_sessions, self.functions.session_limit(device.slot.slot_id) or 1 << 30)
        self.desk_session = Session(self, writable=not device.flags & TokenFlag.WRITE_PROTECTED)
        self._sessions = [self.desk_session]
        self.desk: Pool[Session] = Pool(self._require_alive)
        self.desk.give(self.desk_session)
        self.pool = Pool(self._another_session) if self.limit > 1 else self.desk
        self._handles: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()
        self._unreferenced: list[Any] = []

    def hold(self, found: Any, id: bytes, *, new: bool = False, temporary: bool = False) -> Handle:
        """The one `Handle` of an object, so that destroying it reaches all who use it."""
        known = self._handles.get(found.handle)
        if known and known.connection and not new and known.id == id:
            return known
        if known:
            known.connection = None  # the token has given its number to another object
        self._handles[found.handle] = handle = Handle(self, found, id, temporary)
        return handle

    def sweep(self) -> None:
        """Delete the temporary objects that nothing refers to any more. Call at the desk."""
        while self._unreferenced:
            with suppress(PKCS11Error):
                self._unreferenced.pop().destroy()

    def close(self) -> None:
        """Call while alone. Closing the last session logs out; C_Logout would hit other users."""
        self.alive = False
        for session in reversed(self._sessions):
            session.close()

    def _require_alive(self) -> None:
        if not self.alive:
            raise Disconnected

    def _another_session(self) -> Session | None:
        self._require_alive()
        if len(self._sessions) >= self.limit:
            return None
        with self.module.gate:
            self._require_alive()
            try:
                self._sessions.append(Session(self, writable=False))
            except pkcs11.SessionCount:  # other programs hold the rest
                return None
            return self._sessions[-1]


class Handle:
    """An object's number on one connection."""

    def __init__(self, connection: Connection, found: Any, id: bytes, temporary: bool) -> None:
        self.connection: Connection | None = connection
        self.object = found
        """The binding's object, which is tied to the desk."""
        self.number: int = found.handle
        self.id = id
        self._temporary = temporary
        self._gate = Gate()

    def use(self, work: Callable[[Session], T], session: Session) -> T:
        """Run `work` with this object as `session.key`, or raise `Stale`."""
        with self._gate:
            try:
                self._require_current(session)
                session.key.handle = self.number
                return work(session)
            except PKCS11Error as error:
                if return_code(error) in STALE_HANDLE_CODES and session.is_sound():
                    raise Stale from None
                raise

    def destroy(self, desk: Session) -> None:
        """Waits for calls that use the object, whose number may be given out again at once."""
        with self._gate.alone():
            self.use(lambda _: self.object.destroy(), desk)
            self.connection = None

    def _require_current(self, session: Session) -> None:
        if self.connection is not session.connection:
            raise Stale
        # Calls into such a module are made one at a time, so the desk is free to ask.
        if not session.connection.module.ours and self.object[Attribute.ID] != self.id:
            raise Stale

    def __del__(self) -> None:
        # A finaliser can run anywhere, so it must not call into the module.
        if self._temporary and self.connection:
            self.connection._unreferenced.append(self.object)
