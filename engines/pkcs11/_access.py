"""One engine's calls to its token: getting a session, telling faults apart, and trying again."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import cryptoframe as cf
from pkcs11 import PKCS11Error

from ._binding import return_code
from ._connection import Connection, Handle, Session
from ._errors import Disconnected, Stale, refusal, report
from ._gate import PATIENCE_SECONDS
from ._login import Credentials
from ._token import Token

T = TypeVar("T")

ATTEMPTS = 4
# The desk may be generating keys for others, which takes a slow token many seconds each.
_DESK_PATIENCE_SECONDS = 300.0


class Closeable(Protocol):
    def close(self) -> None: ...


@dataclass(frozen=True)
class How:
    at_desk: bool = False
    repeatable: bool = True
    """If not, the work is never begun twice."""
    keep_session: bool = False
    """Work that succeeds gives the session back itself."""


USUALLY = How()
AT_DESK = How(at_desk=True)
ONCE_AT_DESK = How(at_desk=True, repeatable=False)


class Access:
    def __init__(
        self, join: Callable[[object], Token], credentials: Credentials, timeout: float
    ) -> None:
        self.credentials = credentials
        self.streams: weakref.WeakValueDictionary[int, Closeable] = weakref.WeakValueDictionary()
        self._temporaries: weakref.WeakSet[Handle] = weakref.WeakSet()
        self._timeout = timeout
        self._closed = False
        self.token = join(self)
        self.gate = self.token.module.gate
        credentials.token_label = self.token.identity.label
        try:
            self.token.admit(credentials, timeout)
        except BaseException:
            self.token.leave(self)
            raise

    def run(
        self,
        call: str,
        work: Callable[[Session], T],
        otherwise: type[cf.Error] = cf.Error,
        key: Handle | None = None,
        how: How = USUALLY,
    ) -> T:
        """Run `work` on a session, with `key` if there is one, reconnecting if the token was lost.

        `otherwise` is what a vague refusal by a healthy token means.
        """
        attempts = 0
        while not self._closed:
            connection = self.token.connection or self.token.connect(
                self.credentials, self._timeout
            )
            pool = connection.desk if how.at_desk else connection.pool
            lent, mark, begun = None, None, False
            try:
                patience = self._timeout if pool is connection.pool else _DESK_PATIENCE_SECONDS
                lent = session = pool.take(patience)
                mark = self.gate.enter()
                if how.at_desk or session.soiled or not connection.alive:
                    session.make_ready(checked=not how.repeatable)
                if self._closed:  # while this call waited; what it made would be left behind
                    break
                begun = True
                result = session.using_key(key, work) if key else work(session)
                if how.keep_session:
                    lent = None
                return result
            except TimeoutError:
                raise self._exhausted(connection) from None
            except Disconnected:
                problem = "the connection was lost"
            except PKCS11Error as error:
                code = return_code(error)
                if code == "SESSION_COUNT" and lent and not begun:
                    # It was closed to be cleaned, and somebody else has taken its place.
                    connection.sessions.remove(lent)
                    lent = None
                    continue
                begun &= code != "OPERATION_ACTIVE"  # an earlier operation was left unfinished
                if begun and session.is_sound():
                    raise refusal(call, code, otherwise) from None
                if lent:
                    lent.soiled = True
                problem = report(call, code)
            except (KeyboardInterrupt, SystemExit):
                if lent:
                    lent.soiled = True
                raise
            finally:
                if mark is not None:
                    self.gate.leave(mark)
                if lent:
                    pool.give(lent)
            self.token.recover(connection)
            if begun and not how.repeatable:
                raise cf.EngineUnavailable(
                    f"the token was lost midway ({problem}); a persistent key may have been"
                    " stored all the same, so look for it before trying again"
                )
            if (attempts := attempts + 1) == ATTEMPTS:
                raise cf.EngineUnavailable(f"the token keeps failing: {problem}")
        raise cf.Closed("the engine is closed")

    def hold_new(self, desk: Session, made: Any, id: bytes, persistent: bool) -> Handle:
        handle = desk.connection.hold(made, id, new=True, temporary=not persistent)
        if not persistent:
            self._temporaries.add(handle)
        return handle

    def close(self) -> None:
        """Remove what this engine left on the token, and disturb no other engine."""
        self._closed = True
        try:
            for reference in self.streams.valuerefs():
                if stream := reference():
                    stream.close()
            # The last engine's objects go with the sessions.
            if len(self.token.users) > 1 and (connection := self.token.connection):
                with suppress(Disconnected, TimeoutError):
                    self._remove_temporaries(connection)
        finally:
            self.token.leave(self)

    def _remove_temporaries(self, connection: Connection) -> None:
        desk = connection.desk.take(PATIENCE_SECONDS)
        try:
            with self.gate:
                desk.make_ready(checked=True)
                for handle in list(self._temporaries):
                    with suppress(Stale, PKCS11Error):
                        handle.destroy(desk)
        finally:
            connection.desk.give(desk)

    def _exhausted(self, connection: Connection) -> cf.EngineUnavailable:
        return cf.EngineUnavailable(
            f"none of the token's {len(connection.sessions)} sessions came free in"
            f" {self._timeout:g} s, and each open stream holds one; finish streams sooner,"
            " or raise max_sessions or timeout"
        )
