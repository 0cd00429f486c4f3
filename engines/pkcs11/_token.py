"""A token as all of a process's engines share it: one connection, made again when it is lost."""

from __future__ import annotations

import threading
import time
import weakref
from contextlib import suppress
from typing import Any

import cryptoframe as cf
from pkcs11 import PKCS11Error, TokenFlag

from .._common.fork import reset_in_child
from . import _address, _turns
from ._address import TokenIdentity
from ._binding import return_code
from ._connection import Connection
from ._errors import report
from ._login import Credentials, Login
from ._module import Module, log

DEFAULT_MAX_SESSIONS = 128
_RETRY_SECONDS = 0.1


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
        reset_in_child(self)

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
        with _turns.to_connect(module.path), module.gate.alone():
            module.prepare(init_args)
            try:
                identity = _choose(module, wanted)
            except cf.EngineUnavailable:
                # A module that has been running may have lost its server, or not see a new token.
                if module.shared or not module.tokens or not module.restart():
                    raise
                identity = _choose(module, wanted)
            if identity not in module.tokens:
                module.tokens[identity] = Token(module, identity, (module, module.init_args))
            token = module.tokens[identity]
            if not token.users:
                token.disconnect(close_sessions=token.works())
                token.max_sessions = max_sessions or DEFAULT_MAX_SESSIONS
            elif max_sessions not in (None, token.max_sessions):
                raise cf.InvalidInput(
                    f"another engine has this token open with max_sessions={token.max_sessions},"
                    " and they share one pool"
                )
            token.users.add(user)
            return token

    def leave(self, user: object) -> None:
        with self.module.gate.alone():
            self.users.discard(user)
            if not self.users:
                self.disconnect(close_sessions=self._desk_exists())

    def admit(self, credentials: Credentials) -> None:
        """Make sure that a new engine's PIN is right, whether or not the token is logged in."""
        if self.connection:
            self.recover(self.connection)
        with self._connecting:
            if self.connection is None:
                self._connect(credentials, may_restart=False)
            elif self.connection.logged_in:
                self.login.vouch_for(credentials.pin(self.flags))

    def connect(self, credentials: Credentials, timeout: float) -> Connection:
        """The connection, made anew if need be. In an outage, one caller at a time tries."""
        if not self._connecting.acquire(timeout=timeout):
            raise cf.EngineUnavailable("another thread is still reconnecting to the token")
        try:
            if connection := self.connection:
                return connection
            until, reason = self._outage
            if time.monotonic() < until:
                raise cf.EngineUnavailable(reason)
            try:
                connection = self._connect(credentials, may_restart=True)
            except cf.EngineUnavailable as error:
                self._outage = time.monotonic() + _RETRY_SECONDS, str(error)
                raise
            log.info("connected to %s again", self.identity.uri)
            return connection
        finally:
            self._connecting.release()

    def recover(self, connection: Connection) -> None:
        """After one of its sessions has failed, drop the connection if all of it is gone."""
        if not connection.alive:
            return
        with self.module.gate.alone():
            if not connection.alive or self.works():
                return
            log.warning("lost the connection to %s", self.identity.uri)
            only_logged_out = self._desk_exists()
            # If the desk is gone, the numbers of our sessions may be other people's by now.
            self.disconnect(close_sessions=only_logged_out)
            # Other code may have finalised the module, and initialised it without locking.
            if not only_logged_out and not self.module.shared:
                with suppress(cf.EngineUnavailable):
                    self.module.restart()

    def works(self) -> bool:
        """Call while alone."""
        return self.connection is not None and self.connection.desk_session.is_sound()

    def disconnect(self, *, close_sessions: bool) -> None:
        """Call while alone."""
        connection, self.connection = self.connection, None
        if connection:
            connection.alive = False
            if close_sessions:
                connection.close()

    def _desk_exists(self) -> bool:
        if self.connection:
            with suppress(PKCS11Error):
                self.connection.functions.is_logged_in(self.connection.desk_session.handle)
                return True
        return False

    def _connect(self, credentials: Credentials, may_restart: bool) -> Connection:
        try:
            with _turns.to_connect(self.module.path), self.module.gate.alone():
                self.flags = self._locate(may_restart).flags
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

    def _locate(self, may_restart: bool) -> Any:
        try:
            return self._find()
        except (PKCS11Error, cf.EngineUnavailable):
            if not ((may_restart or not self.module.library.running) and self.module.restart()):
                raise
        return self._find()

    def _find(self) -> Any:
        library = self.module.library
        if library.running and (device := _address.tokens_present(library).get(self.identity)):
            return device
        raise cf.EngineUnavailable("the token is not present; calls work again once it is back")


def _choose(module: Module, wanted: dict[str, str]) -> TokenIdentity:
    try:
        return _address.choose(module.library, wanted)
    except PKCS11Error as error:
        raise _away(error) from None


def _away(error: PKCS11Error) -> cf.EngineUnavailable:
    return cf.EngineUnavailable(f"the token cannot be reached: {report('it', return_code(error))}")
