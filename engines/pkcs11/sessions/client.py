"""One engine's calls to its token. `Pool.lend` borrows a session, and `Client.run` retries."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import cryptoframe as cf
from cryptoframe._concurrency import call_abandoned, exiting, in_background, uninterrupted

from ..cryptoki import CKR, CryptokiError, MechanismInfo, SessionHandle
from ..quirks import Quirk, quirks_of
from ..uri import Address
from .connection import Connection, Disconnected, Handle, Session
from .login import Credentials, User
from .token import CLOSE_TIMEOUT_SECONDS, Token

T = TypeVar("T")
Work = Callable[[Session, int], T]

_ATTEMPTS = 4
# The management session may be generating keys for others, which takes a slow token a long time.
_LONG_WAIT_SECONDS = 300.0


class _LostMidway(Disconnected):
    """The session was lost after the work had begun."""


class _SessionTaken(Disconnected):
    """The session was closed to be reset, and another program took its place."""


def _session_key_lost() -> Handle:
    raise cf.KeyNotFound(
        "the key was not persistent, and was lost with its session (a fork, a logout or a restart"
        " of the token)",
        hint="make it again, or use persistent=True",
    )


@dataclass
class Reference:
    """A reference to an object on the token, which stays good when its handle is lost."""

    handle: Handle | None
    find_again: Callable[[], Handle] = _session_key_lost
    """Returns a new handle of the very same object, or raises `KeyNotFound`."""

    def handle_on(self, connection: Connection) -> Handle:
        handle = self.handle
        if handle is None or handle.connection is not connection:
            handle = self.handle = self.find_again()
        return handle


@dataclass(frozen=True)
class CallOptions:
    if_vague: Callable[[str], cf.Error] = cf.EngineUnavailable
    """Makes the error for a healthy token's refusal with a code that names no cause."""
    management: bool = False
    """Whether the call needs the session that makes, finds and deletes objects."""
    repeatable: bool = True
    """Whether the call may be tried again after the connection was lost in the middle of it."""
    keep_in: list[Session] | None = None
    """A stream's lease, to which the session moves once the call has succeeded."""


DEFAULT = CallOptions()
MANAGEMENT = CallOptions(management=True)


class Client:
    """An engine's access to a token, which it may share with other engines."""

    offered: dict[int, MechanismInfo]
    """The token's mechanisms."""

    def __init__(
        self,
        address: Address,
        credentials: Credentials,
        overrides: dict[Quirk, bool],
        max_sessions: int | None,
        timeout: float,
    ) -> None:
        self._credentials, self._timeout, self.closed = credentials, timeout, False
        self.token = token = Token.join(self, address, max_sessions)
        try:
            self.module, self.cryptoki = token.module, token.module.cryptoki
            library, info = self.cryptoki.library, token.info
            names = library.manufacturer, library.description, info.manufacturer, info.model
            self.quirks = quirks_of(" ".join(names), overrides)
            self.module.survives_fork &= Quirk.NO_FORK not in self.quirks
            pin = token.pin(credentials) if token.wants_login(credentials) else None
            uninterrupted(partial(token.admit, credentials, pin))
            self.offered = self.run(self._read_mechanisms, None, MANAGEMENT)
        except BaseException:
            self.close()
            raise

    @property
    def connection(self) -> Connection:
        """The connection of the current call. Use it only inside the `work` of `run`."""
        if (connection := self.token.connection) is None or not connection.alive:
            raise Disconnected("the connection was lost")
        return connection

    def run(
        self,
        work: Work[T],
        key: Reference | None = None,
        options: CallOptions = DEFAULT,
        other: Reference | None = None,
    ) -> T:
        """Call `work` with a session and the key's number, and retry if something was lost.

        `other` is a second object that must have a good handle during the call.
        """
        failures = 0
        while True:
            if self.closed:
                raise cf.Closed("the engine is closed")
            if (connection := self.token.connection) is None or not connection.alive:
                connection = uninterrupted(partial(self.token.reconnect, self._credentials))
            handles = [key.handle_on(connection)] if key else []
            if other:
                handles.append(other.handle_on(connection))
            pool = connection.management if options.management else connection.pool
            timeout = _LONG_WAIT_SECONDS if options.management else self._timeout
            try:
                return pool.lend(timeout, self._attempt, connection, work, handles, options)
            except (Disconnected, CryptokiError) as error:
                failures += not isinstance(error, _SessionTaken)
                uninterrupted(partial(self._recover, connection, error, failures, options))

    def context_login(self) -> Callable[[SessionHandle], None]:
        """Get the PIN for one use of a key with CKA_ALWAYS_AUTHENTICATE, outside every lock."""
        pin, final_try = self.token.pin(self._credentials), self._credentials.allow_final_try
        log_in = self.token.login.perform
        return lambda session: log_in(session, User.CONTEXT_SPECIFIC, pin, final_try)

    def close(self) -> None:
        """Delete this engine's session keys and streams, in the background if a call is stuck."""
        self.closed = True
        if exiting.is_set():
            return
        sessions = self.token.connection.sessions if self.token.connection else []
        # A signal handler may be closing the engine from inside a call, which cannot end first.
        inside = any(each.lock._is_owned() for each in sessions.copy())  # type: ignore[attr-defined]
        in_background(self._leave, 0 if inside else CLOSE_TIMEOUT_SECONDS)

    def _attempt(
        self,
        lease: list[Session],
        connection: Connection,
        work: Work[T],
        handles: list[Handle],
        options: CallOptions,
    ) -> T:
        """Do the work once on a borrowed session. Raise `Disconnected` if a retry may succeed."""
        session = lease[0]
        with self.module.lock.shared(session.lock):
            session.handles = handles  # set before they are checked; `destroy` does the reverse
            try:
                self._prepare(lease, connection, options)
                result = work(session, handles[0].number if handles else 0)
            except CryptokiError as error:
                if error.code is CKR.OPERATION_ACTIVE or not connection.is_sound(session):
                    session.needs_reset = True
                    lost = Disconnected if error.code is CKR.OPERATION_ACTIVE else _LostMidway
                    raise lost(str(error)) from error
                if error.is_about_a_handle and not connection.still_holds(session):
                    raise Disconnected(str(error)) from error
                raise error.translated(options.if_vague) from error
            finally:
                session.handles = []
                if call_abandoned():
                    session.needs_reset = True
        if (kept := options.keep_in) is not None:
            kept += lease  # no call may come between these two steps; see `Pool`
            lease.clear()
        return result

    def _prepare(self, lease: list[Session], connection: Connection, options: CallOptions) -> None:
        """Raise `Disconnected` unless the work can begin on the session, with its handles."""
        session = lease[0]
        if self.closed or call_abandoned():  # nobody would delete a key that was made now
            raise cf.Closed("the engine was closed, or the caller left, during the wait")
        if not connection.alive or not (options.repeatable or connection.is_sound(session)):
            raise Disconnected("the connection was lost")
        try:
            if session.needs_reset or session.operation:
                connection.reset(session)
            if options.management:
                connection.sweep()
            for handle in session.handles:
                if handle.connection is not connection:
                    raise Disconnected("the key's handle was lost")
            if not (self.module.ours or connection.still_holds(session)):
                raise Disconnected("other code has restarted the module")
        except CryptokiError as error:
            if error.code is CKR.SESSION_COUNT and not session.number:
                connection.sessions.remove(lease.pop())
                raise _SessionTaken(str(error)) from error
            session.needs_reset = True
            raise Disconnected(str(error)) from error

    def _recover(
        self, connection: Connection, error: Exception, failures: int, options: CallOptions
    ) -> None:
        """Drop the connection if it is dead, and raise unless the call may be tried again."""
        self.token.recover(connection)
        if isinstance(error, _LostMidway) and not options.repeatable:
            raise cf.EngineUnavailable(
                f"the token was lost midway ({error}), and may have stored the change",
                hint="look for it before trying again",
            ) from None
        if failures == _ATTEMPTS:
            if connection.management_session.needs_reset:  # only a new connection can replace it
                self.token.disconnect()
            raise cf.EngineUnavailable(f"the token keeps failing: {error}")

    def _read_mechanisms(self, session: SessionHandle, _: int) -> dict[int, MechanismInfo]:
        offered = self.cryptoki.mechanisms(self.connection.info.slot)
        self.cryptoki.is_logged_in(session)  # raises if the token died and cut the list short
        return offered

    def _leave(self) -> None:
        def delete_session_keys(lease: list[Session], connection: Connection) -> None:
            with self.module.lock.shared(lease[0].lock):
                if connection.alive and connection.is_sound(lease[0]):
                    connection.sweep(self)

        connection = self.token.connection
        try:
            # The last engine needs no cleaning up, since its sessions are about to be closed.
            if connection and connection.alive and len(self.token.engines) > 1:
                for reference in connection.streams.copy():
                    if (stream := reference()) and stream.client is self:
                        stream.close()
                with suppress(Disconnected, cf.EngineUnavailable):
                    connection.management.lend(_LONG_WAIT_SECONDS, delete_session_keys, connection)
        finally:
            self.token.leave(self)
