"""AES on the token, in one call or as a stream."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import cryptoframe as cf
from cryptoframe.provider import ProviderStream
from pkcs11 import PKCS11Error

from ._access import Access, How
from ._binding import return_code
from ._connection import Session
from ._errors import refusal, report
from ._mechanisms import encryption
from ._reference import Reference

_BLOCK_BYTES = 16


def crypt(key: Reference, direction: str, data: bytes, mechanism: Any) -> bytes:
    """`direction` is Encrypt or Decrypt."""
    kind = type(mechanism)
    if kind is cf.CTR and len(data) > (room := _room_before_wrap(mechanism)):
        rest = crypt(key, direction, data[room:], cf.CTR(bytes(_BLOCK_BYTES)))
        return crypt(key, direction, data[:room], mechanism) + rest
    if not data and kind is not cf.GCM:
        return b""  # tokens differ on whether that is an error
    name, parameters = encryption(mechanism)

    def work(session: Session) -> bytes:
        return session.begin(direction, name, parameters).process(data)

    if direction == "Decrypt":
        return key.use("C_Decrypt", work, cf.DecryptionFailed)
    ciphertext = key.use("C_Encrypt", work)
    if kind is cf.GCM:
        _require_nonce_kept(mechanism, parameters)
    return ciphertext


def stream(access: Access, key: Reference, direction: str, mechanism: Any) -> ProviderStream:
    def begin(mechanism: Any) -> _Stream:
        return key.use(
            f"C_{direction}Init",
            lambda session: _Stream(access, session, direction, mechanism),
            how=How(keep_session=True),
        )

    if type(mechanism) is cf.CTR and _room_before_wrap(mechanism) < 1 << 64:
        return _WrappingCounter(begin, mechanism)
    return begin(mechanism)


class _Stream:
    """One Init, then an Update for each piece, on a session that it keeps until it ends."""

    def __init__(self, access: Access, session: Session, direction: str, mechanism: Any) -> None:
        self._lease: list[Session] = []  # pop is atomic, so the session goes back exactly once
        name, self._parameters = encryption(mechanism)
        self._operation = session.begin(direction, name, self._parameters)
        self._gate = access.gate
        self._connection = session.connection
        self._direction = direction
        self._mechanism = mechanism
        self._busy = threading.RLock()  # a signal handler may close the engine during an update
        self._lease.append(session)
        access.streams[id(self)] = self

    def update(self, data: bytes) -> bytes:
        mark = self._gate.enter()
        self._busy.acquire()
        try:
            if not (self._lease and self._connection.alive):
                raise self._ended()
            return self._operation.process(data, True) if data else b""
        except PKCS11Error as error:
            raise self._failure("Update", error) from None
        finally:
            self._busy.release()
            self._gate.leave(mark)

    def finalize(self) -> bytes:
        is_gcm = type(self._mechanism) is cf.GCM
        with self._gate, self._busy:
            if not (self._lease and self._connection.alive):
                raise self._ended()
            try:
                output = self._operation.finalize()
            except PKCS11Error as error:
                # NSS refuses to finish CBC and CTR, though it has already given all their output.
                if (
                    self._operation.owed
                    or return_code(error) != "OPERATION_NOT_INITIALIZED"
                    or is_gcm
                ):
                    raise self._failure("Final", error) from None
                self._give_back(unfinished=True)
                return b""
            self._give_back(unfinished=False)
        if is_gcm:
            _require_nonce_kept(self._mechanism, self._parameters)
        return output

    def close(self) -> None:
        with self._busy:
            self.__del__()

    def __del__(self) -> None:
        # A finaliser must not call into the module: the session's next user cleans it.
        if self._lease:
            self._give_back(unfinished=True)

    def _ended(self) -> cf.Error:
        if self._connection.alive:
            return cf.Closed("the stream has ended")
        return _lost("its session did not survive a fork or a reconnection")

    def _failure(self, step: str, error: PKCS11Error) -> cf.Error:
        call, code = f"C_{self._direction}{step}", return_code(error)
        if not self._lease[0].is_sound():
            return _lost(report(call, code))
        if code == "OPERATION_NOT_INITIALIZED":  # how NSS refuses to stream GCM
            return cf.Unsupported(f"{report(call, code)}; use encrypt()")
        return refusal(call, code)

    def _give_back(self, unfinished: bool) -> None:
        session = self._lease.pop()
        if unfinished:
            session.soiled, session.abandoned = True, self._operation
        self._connection.pool.give(session)


class _WrappingCounter:
    """CTR that goes on from zero, as OpenSSL's does. Tokens will not without a second Init."""

    def __init__(self, begin: Callable[[cf.CTR], _Stream], mechanism: cf.CTR) -> None:
        self._begin = begin
        self._stream = begin(mechanism)
        self._room = _room_before_wrap(mechanism)

    def update(self, data: bytes) -> bytes:
        output = b""
        if len(data) > self._room:
            output = self._stream.update(data[: self._room]) + self._stream.finalize()
            data, from_zero = data[self._room :], cf.CTR(bytes(_BLOCK_BYTES))
            self._stream, self._room = self._begin(from_zero), _room_before_wrap(from_zero)
        self._room -= len(data)
        return output + self._stream.update(data)

    def finalize(self) -> bytes:
        return self._stream.finalize()

    def close(self) -> None:
        self._stream.close()


def _room_before_wrap(mechanism: cf.CTR) -> int:
    return ((1 << 128) - int.from_bytes(mechanism.counter_block)) * _BLOCK_BYTES


def _require_nonce_kept(mechanism: Any, parameters: Any) -> None:
    """Some tokens write a nonce of their own over the caller's. Nobody could decrypt the result."""
    if parameters.pointees[0].data != mechanism.nonce:
        raise cf.Unsupported("the token insists on choosing GCM's nonce itself")


def _lost(why: str) -> cf.EngineUnavailable:
    return cf.EngineUnavailable(f"the stream was lost ({why}); start it again from the beginning")
