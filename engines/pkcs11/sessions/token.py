"""The connection to a token, which a process's engines share, and make again when it is lost."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import cryptoframe as cf
from cryptoframe._concurrency import Lock, in_background, reset_after_fork
from pkcs11 import TokenFlag

from ..cryptoki import Cryptoki, CryptokiError, TokenInfo
from ..uri import Address, TokenIdentity, tokens_present
from .connection import Connection, Session
from .login import Credentials, Login, User
from .module import Module, log, with_module
from .softhsm_lock import folder_lock, token_folder

DEFAULT_MAX_SESSIONS = 128
CLOSE_TIMEOUT_SECONDS = 2.0
_RETRY_SECONDS = 0.1
_CONNECT_TIMEOUT_SECONDS = 10.0
_OBJECTS_TIMEOUT_SECONDS = 30.0

_tokens: weakref.WeakValueDictionary[object, Token] = weakref.WeakValueDictionary()


class Token:
    """A token's shared state. Call its methods outside the module's lock, in `uninterrupted`."""

    def __init__(self, module: Module, identity: TokenIdentity, info: TokenInfo) -> None:
        self.module, self.identity, self.info = module, identity, info
        self.login = Login(module, identity)
        self.engines: weakref.WeakSet[object] = weakref.WeakSet()
        self.max_sessions = DEFAULT_MAX_SESSIONS
        self.revision = 0
        """Counts this process's changes to the stored objects."""
        self.connection: Connection | None = None
        self._softhsm_folder = token_folder(info.serial)
        self._had_login = False
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._connecting = Lock()
        self._outage = 0.0, ""

    @staticmethod
    def of(module: Module, identity: TokenIdentity, info: TokenInfo) -> Token:
        """Return the one object for a token. Call with the module's `membership`."""
        token = _tokens.get((module, module.init_args, identity)) or Token(module, identity, info)
        _tokens[module, module.init_args, identity], token.info = token, info
        return token

    @staticmethod
    def join(engine: object, address: Address, max_sessions: int | None) -> Token:
        """Return the token that matches, with `engine` among its users until `leave`."""

        def join(module: Module) -> Token:
            token = Token.of(module, *module.look(address.choose))
            if not token.engines:
                token.disconnect()  # an engine that was never closed may have left it connected
                token.max_sessions, token._had_login = max_sessions or DEFAULT_MAX_SESSIONS, False
            elif max_sessions not in (None, token.max_sessions):
                raise cf.InvalidInput(
                    f"another engine has this token open with max_sessions={token.max_sessions},"
                    " and they share one pool"
                )
            token.engines.add(engine)
            module.engines.add(engine)
            return token

        return with_module(address, join)

    def leave(self, engine: object) -> None:
        with self.module.membership:
            self.engines.discard(engine)
            self.module.engines.discard(engine)
            if self.engines:
                return
            connection, self.connection = self.connection, None
        if connection:
            connection.close()

    def objects_lock(self, *, shared: bool) -> AbstractContextManager[None]:
        """Lock the token's files, if they are SoftHSM's, to read or to change stored objects."""
        return folder_lock(self._softhsm_folder, _OBJECTS_TIMEOUT_SECONDS, shared=shared)

    def wants_login(self, credentials: Credentials) -> bool:
        """Return whether to log in. Some cards need a login though their flags do not say so."""
        required = bool(self.info.flags & TokenFlag.LOGIN_REQUIRED)
        return required or credentials.given or self._had_login

    def admit(self, credentials: Credentials, pin: bytes | None) -> None:
        """Connect a new engine, and check its PIN even if the token is already logged in."""
        with self._one_at_a_time():
            connection = self.connection
            if connection and connection.alive:
                try:
                    if connection.logged_in:
                        self.login.check_against_accepted(pin)
                    elif self.wants_login(credentials):
                        self._log_in(connection, credentials, pin)
                    return
                except (cf.AuthenticationFailed, CryptokiError):
                    self.recover(connection)  # the token may have come back with another PIN
                    if connection.alive:
                        raise
            self._connect(credentials, lambda: pin)

    def reconnect(self, credentials: Credentials) -> Connection:
        """Return a live connection. During an outage, one caller at a time tries to make one."""
        with self._one_at_a_time():
            if self.connection and self.connection.alive:
                return self.connection
            until, reason = self._outage
            if time.monotonic() < until:
                raise cf.EngineUnavailable(reason)
            try:
                connection = self._connect(credentials, lambda: self.pin(credentials))
            except cf.EngineUnavailable as error:
                self._outage = time.monotonic() + _RETRY_SECONDS, str(error)
                raise
            log.info("connected to %s again", self.identity.uri)
            return connection

    def pin(self, credentials: Credentials) -> bytes | None:
        return credentials.pin(self.identity.label, self.info.flags)

    def recover(self, connection: Connection) -> None:
        """After a session has failed, drop the connection if its management session failed too."""
        with self.module.lock.shared():
            if not connection.alive or connection.is_sound(connection.management_session):
                return
            connection.alive, exists = False, connection.exists()
        log.warning("lost the connection to %s", self.identity.uri)
        if exists:
            in_background(connection.close, CLOSE_TIMEOUT_SECONDS)
            return
        connection.numbers_are_void = True
        # Other code may have finalised the module, and initialised it again without locking.
        if self.module.ours:
            with suppress(cf.EngineUnavailable):
                self.module.restart()

    def disconnect(self) -> None:
        connection, self.connection = self.connection, None
        if connection and connection.alive:
            connection.alive = False
            in_background(connection.close, CLOSE_TIMEOUT_SECONDS)

    @contextmanager
    def _one_at_a_time(self) -> Iterator[None]:
        lock = self._connecting
        if not lock.acquire(timeout=_CONNECT_TIMEOUT_SECONDS):
            raise cf.EngineUnavailable("another thread is still connecting to the token")
        try:
            yield
        except CryptokiError as error:
            raise cf.EngineUnavailable(f"the token cannot be reached: {error}") from None
        finally:
            lock.release()

    def _connect(self, credentials: Credentials, get_pin: Callable[[], bytes | None]) -> Connection:
        module = self.module
        with module.connecting():
            self.info = module.look(self._find)
        wants_login = self.wants_login(credentials)
        pin = get_pin() if wants_login else None
        with module.connecting():
            session = Session(module.lock)
            with module.lock.shared(session.lock):
                info = self._find(module.cryptoki)
                limit = min(self.max_sessions, info.max_sessions or self.max_sessions)
                connection = Connection(module.cryptoki, module.lock, session, info, limit)
                module.adopt(connection)
            try:
                if wants_login:
                    self._log_in(connection, credentials, pin)
                with module.membership:
                    if not self.engines:
                        raise cf.Closed("the engine was closed")
                    self.connection = connection
            except BaseException:
                connection.close()
                raise
        return connection

    def _log_in(self, connection: Connection, credentials: Credentials, pin: bytes | None) -> None:
        session, cryptoki = connection.management_session, connection.cryptoki
        with self.module.lock.shared(session.lock):
            self.login.perform(session, User.NORMAL, pin, credentials.allow_final_try)
            self._had_login = connection.logged_in = cryptoki.is_logged_in(session)

    def _find(self, cryptoki: Cryptoki) -> TokenInfo:
        if cryptoki.library.running and (info := tokens_present(cryptoki).get(self.identity)):
            return info
        raise cf.EngineUnavailable(
            "the token is not present", hint="calls work again once it is back"
        )
