"""A token as all of a process's engines share it: one connection, made again when it is lost."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import cryptoframe as cf
from cryptoframe.provider import reset_after_fork
from pkcs11 import PKCS11Error, TokenFlag

from . import _address, _turns
from ._address import TokenIdentity
from ._binding import return_code
from ._connection import Connection
from ._errors import report
from ._login import Credentials, Login
from ._module import Module, log

DEFAULT_MAX_SESSIONS = 128
_RETRY_SECONDS = 0.1
_SHORTEST_WAIT_SECONDS = 10.0


class Token:
    def __init__(self, module: Module, identity: TokenIdentity, scope: object) -> None:
        self.module = module
        self.identity = identity
        self.login = Login((scope, identity))
        self.users: weakref.WeakSet[object] = weakref.WeakSet()
        self.max_sessions = DEFAULT_MAX_SESSIONS
        self.flags = TokenFlag(0)
        self.revision = 0
        """Counts this process's changes to the stored objects."""
        self.connection: Connection | None = None
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        """In a forked child, the parent's sessions must be neither used nor closed."""
        self.disconnect(close_sessions=False)
        self.logging_in = threading.Lock()
        self._connecting = threading.Lock()
        self._outage = 0.0, ""

    @staticmethod
    def join(
        user: object,
        module: Module,
        init_args: bytes | None,
        wanted: dict[str, str],
        max_sessions: int | None,
    ) -> Token:
        """The token that matches, with `user` among its users until `leave`."""
        with _turns.to_connect(module.path), module.membership:
            module.prepare(init_args)
            try:
                identity = module.retrying(lambda: _address.choose(module.library, wanted))
            except PKCS11Error as error:
                raise _away(error) from None
            with module.gate:
                if identity not in module.tokens:
                    module.tokens[identity] = Token(module, identity, (module, module.init_args))
                token = module.tokens[identity]
            if not token.users:
                token._hang_up()  # engines that were dropped without being closed leave it open
                token.max_sessions = max_sessions or DEFAULT_MAX_SESSIONS
            elif max_sessions not in (None, token.max_sessions):
                raise cf.InvalidInput(
                    f"another engine has this token open with max_sessions={token.max_sessions},"
                    " and they share one pool"
                )
            token.users.add(user)
            return token

    def leave(self, user: object) -> None:
        with self.module.membership:
            self.users.discard(user)
            if not self.users:
                self._hang_up()

    def admit(self, credentials: Credentials, timeout: float) -> None:
        """Make sure that a new engine's PIN is right, whether or not the token is logged in."""
        with self._turn_to_connect(timeout):
            if connection := self.connection:
                try:
                    if connection.logged_in:
                        self.login.vouch_for(credentials.pin(self.flags))
                    return
                except cf.AuthenticationFailed:
                    self.recover(connection)  # the token may have come back with another PIN
                    if connection.alive:
                        raise
            self._connect(credentials)

    def connect(self, credentials: Credentials, timeout: float) -> Connection:
        """The connection, made anew if need be. In an outage, one caller at a time tries."""
        with self._turn_to_connect(timeout):
            if connection := self.connection:
                return connection
            until, reason = self._outage
            if time.monotonic() < until:
                raise cf.EngineUnavailable(reason)
            try:
                connection = self._connect(credentials)
            except cf.EngineUnavailable as error:
                self._outage = time.monotonic() + _RETRY_SECONDS, str(error)
                raise
            log.info("connected to %s again", self.identity.uri)
            return connection

    def recover(self, connection: Connection) -> None:
        """After one of its sessions has failed, drop the connection if all of it is gone."""
        if not connection.alive:
            return
        with self.module.gate.alone():
            if not connection.alive or self.works():
                return
            log.warning("lost the connection to %s", self.identity.uri)
            desk_exists = self._desk_exists()
            # If the desk is gone, the numbers of our sessions may be other people's by now.
            self.disconnect(close_sessions=desk_exists)
            # Other code may have finalised the module, and initialised it without locking.
            if not desk_exists and not self.module.shared:
                with suppress(cf.EngineUnavailable):
                    self.module.restart()

    def works(self) -> bool:
        """Call while alone."""
        connection = self.connection
        return bool(connection and not connection.stuck and connection.desk_session.is_sound())

    def disconnect(self, *, close_sessions: bool) -> None:
        """Call while alone."""
        connection, self.connection = self.connection, None
        if connection:
            connection.alive = False
            if close_sessions:
                connection.close()

    def _hang_up(self) -> None:
        with self.module.gate.alone():
            self.disconnect(close_sessions=self._desk_exists())

    @contextmanager
    def _turn_to_connect(self, timeout: float) -> Iterator[None]:
        lock = self._connecting
        if not lock.acquire(timeout=max(timeout, _SHORTEST_WAIT_SECONDS)):
            raise cf.EngineUnavailable("another thread is still connecting to the token")
        try:
            yield
        finally:
            lock.release()

    def _desk_exists(self) -> bool:
        if self.connection:
            with suppress(PKCS11Error):
                self.connection.functions.is_logged_in(self.connection.desk_session.handle)
                return True
        return False

    def _connect(self, credentials: Credentials) -> Connection:
        try:
            with _turns.to_connect(self.module.path):
                self.flags = self.module.retrying(self._find).flags
            needs_login = bool(self.flags & TokenFlag.LOGIN_REQUIRED)
            pin = credentials.pin(self.flags) if needs_login else None
            # Not alone: a PIN pad may take a minute, and the module's other tokens go on.
            with _turns.to_connect(self.module.path), self.module.gate:
                if not self.users:
                    raise cf.Closed("the engine was closed")
                connection = Connection(self.module, self._find(), self.max_sessions)
                try:
                    if needs_login:
                        with self.logging_in:
                            desk = connection.desk_session
                            self.login.perform(desk, pin, credentials.allow_final_try)
                except BaseException:
                    connection.close()
                    raise
                connection.logged_in = needs_login
                self.connection = connection
                return connection
        except PKCS11Error as error:
            raise _away(error) from None

    def _find(self) -> Any:
        library = self.module.library
        if library.running and (device := _address.tokens_present(library).get(self.identity)):
            return device
        raise cf.EngineUnavailable("the token is not present; calls work again once it is back")


def _away(error: PKCS11Error) -> cf.EngineUnavailable:
    return cf.EngineUnavailable(f"the token cannot be reached: {report('it', return_code(error))}")
