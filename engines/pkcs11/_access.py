"""One engine's calls to its token: getting a session, telling faults apart, and trying again."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol, TypeVar

import cryptoframe as cf
from pkcs11 import PKCS11Error

from ._binding import return_code
from ._connection import Handle, Session
from ._errors import Disconnected, Stale, refusal, report
from ._login import Credentials
from ._token import Token

T = TypeVar("T")

ATTEMPTS = 3
# The desk may be generating keys for others, which takes a slow token many seconds each.
_DESK_PATIENCE_SECONDS = 300.0


class Closeable(Protocol):
    def close(self) -> None: ...


class Access:
    def __init__(
        self, join: Callable[[object], Token], credentials: Credentials, timeout: float
    ) -> None:
        self.credentials = credentials
        self.streams: weakref.WeakSet[Closeable] = weakref.WeakSet()
        self._temporaries: weakref.WeakSet[Handle] = weakref.WeakSet()
        self._timeout = timeout
        self._closed = False
        self.token = join(self)
        self.gate = self.token.module.gate
        try:
            self.token.admit(credentials)
        except BaseException:
            self.token.leave(self)
            raise

    def run(
        self,
        call: str,
        work: Callable[[Session], T],
        otherwise: type[cf.Error] = cf.Error,
        *,
        at_desk: bool = False,
        repeatable: bool = True,
        keep_session: bool = False,
    ) -> T:
        """Run `work` on a session, reconnecting if the token was lost.

        `otherwise` is what a vague refusal by a healthy token means. Work that is not `repeatable`
        is never begun twice. With `keep_session`, work that succeeds gives the session back itself.
        """
        problem = "the connection was lost"
        for _ in range(ATTEMPTS):
            if self._closed:
                raise cf.Closed("the engine is closed")
            connection = self.token.connection or self.token.connect(
                self.credentials, self._timeout
            )
            pool = connection.desk if at_desk else connection.pool
            lent, begun = None, False
            try:
                lent = session = pool.take(
                    self._timeout if pool is connection.pool else _DESK_PATIENCE_SECONDS
                )
                with self.gate:
                    if session.soiled or not connection.alive:
                        session.make_ready()
                    try:
                        if at_desk:
                            connection.sweep()
                            if not (repeatable or session.is_sound()):
                                raise Disconnected
                        begun = True
                        result = work(session)
                    except PKCS11Error as error:
                        code = return_code(error)
                        if code != "OPERATION_ACTIVE" and session.is_sound():
                            raise refusal(call, code, otherwise) from None
                        session.soiled = True
                        raise
                if keep_session:
                    lent = None
                return result
            except TimeoutError:
                raise cf.EngineUnavailable(
                    f"none of the token's {connection.limit} sessions came free in"
                    f" {self._timeout:g} s; each open stream holds one. Finish streams sooner,"
                    " or raise max_sessions or timeout"
                ) from None
            except Disconnected:
                pass
            except PKCS11Error as error:
                problem = report(call, return_code(error))
            finally:
                if lent:
                    pool.give(lent)
            self.token.recover(connection)
            if begun and not repeatable:
                raise cf.EngineUnavailable(
                    f"the token was lost midway ({problem}); a persistent key may have been"
                    " stored all the same, so look for it before trying again"
                )
        raise cf.EngineUnavailable(f"the token keeps failing: {problem}")

    def hold_new(self, desk: Session, made: Any, id: bytes, persistent: bool) -> Handle:
        handle = desk.connection.hold(made, id, new=True, temporary=not persistent)
        if not persistent:
            self._temporaries.add(handle)
        return handle

    def close(self) -> None:
        """Remove what this engine left on the token, and disturb no other engine."""
        self._closed = True
        with self.gate.alone():  # so the desk is idle, whoever has borrowed it
            for stream in list(self.streams):
                stream.close()
            if self.token.works() and (connection := self.token.connection):
                connection.sweep()
                for handle in list(self._temporaries):
                    with suppress(Stale, PKCS11Error):
                        handle.destroy(connection.desk_session)
            self.token.leave(self)
