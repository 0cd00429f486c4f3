"""The sessions and object handles of one login, which live and die together.

A module gives out the same numbers again after a restart, so a handle from a dead connection may
now be another key's. Each handle is therefore tied to its connection, and checked before every use.
"""

import weakref
from contextlib import suppress
from typing import Any

from cryptoframe._concurrency import ReadWriteLock, uninterrupted
from pkcs11 import Attribute, TokenFlag

from ..cryptoki import CKR, Cryptoki, CryptokiError, SessionHandle, TokenInfo
from .pool import Pool


class Disconnected(Exception):
    """A handle, a session or the whole connection was lost, so the call is worth trying again."""


class Session(SessionHandle):
    """A session, lent to one call or one stream at a time."""

    def __init__(self, module_lock: ReadWriteLock) -> None:
        super().__init__()
        self.lock = module_lock.new_reader()
        """This session's share of the module's lock. Taking it waits for the current call."""
        self.handles: list[Handle] = []
        """The objects that the current call uses."""
        self.needs_reset = False


class Handle:
    """An object's number on one connection. `connection` is None once the number is void."""

    def __init__(self, connection: "Connection", number: int, id: bytes) -> None:
        self.connection: Connection | None = connection
        self.number = number
        self.id = id


class Connection:
    """A management session that makes, finds and deletes objects, and a pool for the other work.

    Session objects die with the session that made them, so only the management session must stay
    open. Methods are called inside the module's lock unless they say otherwise.
    """

    def __init__(
        self, cryptoki: Cryptoki, lock: ReadWriteLock, first: Session, info: TokenInfo, limit: int
    ) -> None:
        self.cryptoki, self.info, self._lock = cryptoki, info, lock
        self.alive = True
        self.numbers_are_void = False
        """True once the module may have given our sessions' numbers to other code."""
        self.logged_in = False
        self.management_session, self.sessions, self.limit = first, [first], limit
        self.streams: dict[weakref.ref[Any], list[Session]] = {}
        """Each open stream's lease, which is taken back if the stream is dropped."""
        self._stored: dict[int, Handle] = {}
        self._temporary: dict[weakref.ref[Handle], tuple[int, int]] = {}
        self._unreferenced: list[weakref.ref[Handle]] = []
        self._writable = not info.flags & TokenFlag.WRITE_PROTECTED
        self._open(first)
        self._writable = False  # only the management session changes objects
        self.management: Pool[Session] = Pool(self._replenish if self.limit == 1 else self._check)
        self.management.add([first])
        self.pool = self.management if self.limit == 1 else Pool(self._replenish)

    def is_sound(self, session: Session) -> bool:
        """Return whether the session is still open and, after a login, still logged in."""
        try:
            if session is self.management_session:
                self.cryptoki.token(self.info.slot)  # SoftHSM's sessions outlive a lost token
            return self.cryptoki.is_logged_in(session) or not self.logged_in
        except CryptokiError:
            return False

    def exists(self) -> bool:
        """Return whether the management session is still open, whether logged in or not."""
        with suppress(CryptokiError):
            self.cryptoki.is_logged_in(self.management_session)
            return True
        return False

    def reset(self, session: Session) -> None:
        """End an operation that was left unfinished, by reopening the session where possible."""
        if session is self.management_session:
            self.cryptoki.cancel(session)
        else:
            session.needs_reset = True
            self.cryptoki.close_session(session)
            self._open(session)
        session.needs_reset = False

    def stored_handle(self, number: int, id: bytes, *, new: bool = False) -> Handle:
        """Return the one `Handle` of a stored object, so that destroying it reaches all users."""
        known = self._stored.get(number)
        if known and known.connection and known.id == id and not new:
            return known
        self._forget(number)
        handle = self._stored[number] = Handle(self, number, id)
        return handle

    def temporary_handle(self, number: int, id: bytes, owner: object) -> Handle:
        """Return the handle of a session object, which is deleted once nothing refers to it."""
        self._forget(number)
        handle = Handle(self, number, id)
        # The callback can run in any thread and under any lock, so `sweep` does the deleting.
        self._temporary[weakref.ref(handle, self._unreferenced.append)] = number, hash(owner)
        return handle

    def still_holds(self, session: Session) -> bool:
        """Return whether the call's handles still name their objects. Void the first that fails."""
        for handle in session.handles:
            try:
                found = self.cryptoki.read(session, handle.number, [Attribute.ID])
                if found.get(Attribute.ID, b"") == handle.id:
                    continue
            except CryptokiError as error:
                if not error.is_about_a_handle:
                    raise
            self._void(handle)
            return False
        return True

    def destroy(self, handle: Handle) -> None:
        """Delete an object after its calls have ended, since the token may reuse its number."""
        handle.connection = None
        try:
            for session in self.sessions.copy():
                if handle in session.handles:
                    with session.lock:
                        pass
            self.cryptoki.destroy(self.management_session, handle.number)
        except BaseException:
            handle.connection = self
            raise
        self._void(handle)

    def sweep(self, owner: object = None) -> None:
        """Delete the session objects that nothing refers to, and all that `owner` made."""
        while self._unreferenced:
            if entry := self._temporary.pop(self._unreferenced.pop(), None):
                with suppress(CryptokiError):
                    self.cryptoki.destroy(self.management_session, entry[0])
        for reference, (_, maker) in self._temporary.copy().items() if owner else ():
            if maker == hash(owner) and (handle := reference()):
                with suppress(CryptokiError):
                    self.destroy(handle)

    def close(self) -> None:
        """Wait for the calls in flight, and close every session. Call outside the module's lock.

        Closing the last session logs out. C_Logout would also log out other code in the process.
        """
        self.alive = False
        for session in self.sessions.copy():
            with session.lock:
                pass
        with self._lock.shared():
            # If the management session is gone, other code may have our sessions' numbers by now.
            if not self.numbers_are_void and self.exists():
                for session in reversed(self.sessions):
                    self.cryptoki.close_session(session)

    def _open(self, session: Session) -> None:
        """Open a session. If its kind is refused, try the other kind, and keep to that."""
        writable = self._writable
        try:
            self.cryptoki.open_session(session, self.info.slot, writable)
        except CryptokiError as error:
            try:
                self.cryptoki.open_session(session, self.info.slot, not writable)
            except CryptokiError:
                raise error from None
            self._writable = not writable

    def _forget(self, number: int) -> None:
        if known := self._stored.pop(number, None):
            known.connection = None

    def _void(self, handle: Handle) -> None:
        handle.connection = None
        self._temporary.pop(weakref.ref(handle), None)
        if self._stored.get(handle.number) is handle:
            del self._stored[handle.number]

    def _check(self) -> None:
        if not self.alive:
            raise Disconnected("the connection was lost")

    def _replenish(self) -> None:
        """Take back a dropped stream's session, or open one. Call outside the module's lock."""
        self._check()
        dropped = [stream for stream in self.streams.copy() if stream() is None]
        for stream in dropped:
            self.pool.add(self.streams.get(stream, []))
            self.streams.pop(stream, None)
        if not dropped and len(self.sessions) < self.limit:
            uninterrupted(self._add_session)

    def _add_session(self) -> None:
        session = Session(self._lock)
        with self._lock.shared(session.lock):
            self.sessions.append(session)
            try:
                self._check()
                self._open(session)
            except BaseException as error:
                self.sessions.remove(session)
                if isinstance(error, CryptokiError) and error.code is CKR.SESSION_COUNT:
                    return  # other programs hold the rest
                raise
        self.pool.add([session])
