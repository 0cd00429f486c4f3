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

from ._attributes import MAPPER
from ._binding import Cursor, Operation, return_code
from ._errors import STALE_HANDLE_CODES, Disconnected, Stale
from ._gate import wait_until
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
        self.using: list[Handle] = []
        self._writable = writable
        self._open()

    def _open(self) -> None:
        self.raw: Any = self.connection.device.open(rw=self._writable, attribute_mapper=MAPPER)
        self.handle: int = self.raw.handle
        self.key = Cursor(self.raw)
        self.operations = {
            name: Operation(self.functions, name, self.handle) for name in self.functions.operations
        }

    def begin(self, name: str, mechanism: pkcs11.Mechanism, parameters: bytes | None) -> Operation:
        """Start to Encrypt, Decrypt, Sign or Verify with `key`."""
        operation = self.operations[name]
        operation.begin(self.key.handle, mechanism, parameters)
        return operation

    def make_ready(self, *, checked: bool) -> None:
        """Call inside the module's gate. If `checked`, the token is asked whether it is there."""
        is_desk = self is self.connection.desk_session
        if not self.connection.alive or (checked and not self.is_sound()):
            raise Disconnected
        # PKCS#11 2.x cannot cancel an operation. Closing the session always works, but would take
        # the desk's objects with it, so there the operation is first run to its end.
        if self.soiled and not is_desk:
            self.close()
            self._open()
        elif self.abandoned:
            with suppress(PKCS11Error):
                self.abandoned.finalize()
        elif self.soiled:
            self._replace_desk()
        self.soiled, self.abandoned = False, None
        if is_desk:
            self.connection.sweep()

    def _replace_desk(self) -> None:
        """The old session stays open, as the owner of its objects, if there is room for that."""
        connection, old = self.connection, self.raw
        if connection.has_room and self.is_sound():
            with suppress(pkcs11.SessionCount):
                self._open()
                connection.former_desks.append(old)
                return
        connection.stuck = True
        raise Disconnected

    def using_key(self, handle: Handle, work: Callable[[Session], T]) -> T:
        """Run `work` with the object as `self.key`, or raise `Stale`."""
        self.using.append(handle)  # before looking: `Handle.destroy` does the reverse
        try:
            if handle.connection is not self.connection:
                raise Stale
            # Calls into such a module are made one at a time, so the desk is free to ask.
            if self.connection.foreign and handle.object[Attribute.ID] != handle.id:
                raise Stale
            self.key.handle = handle.number
            return work(self)
        except PKCS11Error as error:
            if return_code(error) in STALE_HANDLE_CODES and self.is_sound():
                raise Stale from None
            raise
        finally:
            self.using.pop()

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
        self.stuck = False
        """Set when only a new connection can give a desk that works."""
        self.former_desks: list[Any] = []
        self.foreign = not module.ours
        self.logged_in = False
        self.limit = min(max_sessions, self.functions.session_limit(device.slot.slot_id) or 1 << 30)
        self.desk_session = Session(self, writable=not device.flags & TokenFlag.WRITE_PROTECTED)
        self.sessions = [self.desk_session]
        self.desk: Pool[Session] = Pool(self._require_alive)
        self.desk.give(self.desk_session)
        self.pool = Pool(self._another_session) if self.limit > 1 else self.desk
        self._handles: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()
        self._unreferenced: list[Any] = []

    @property
    def has_room(self) -> bool:
        return len(self.sessions) + len(self.former_desks) < self.limit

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
        for session in reversed(self.sessions):
            session.close()
        for desk in self.former_desks:
            with suppress(PKCS11Error):
                desk.close()

    def _require_alive(self) -> None:
        if not self.alive:
            raise Disconnected

    def _another_session(self) -> Session | None:
        self._require_alive()
        if not self.has_room:
            return None
        with self.module.gate:
            self._require_alive()
            try:
                self.sessions.append(Session(self, writable=False))
            except pkcs11.SessionCount:  # other programs hold the rest
                return None
            return self.sessions[-1]


class Handle:
    """An object's number on one connection."""

    def __init__(self, connection: Connection, found: Any, id: bytes, temporary: bool) -> None:
        self.connection: Connection | None = connection
        self.object = found
        """The binding's object, which is tied to the desk."""
        self.number: int = found.handle
        self.id = id
        self._temporary = temporary

    def destroy(self, desk: Session) -> None:
        """Waits for calls that use the object, whose number may be given out again at once."""
        connection = desk.connection

        def work(_: Session) -> None:
            self.connection = None
            try:
                wait_until(lambda: not any(self in each.using for each in connection.sessions[1:]))
                self.object.destroy()
            except BaseException:
                self.connection = connection
                raise

        desk.using_key(self, work)

    def __del__(self) -> None:
        # A finaliser can run anywhere, so it must not call into the module.
        if self._temporary and self.connection:
            self.connection._unreferenced.append(self.object)
