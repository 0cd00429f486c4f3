"""A multi-part cipher operation, on a session that it keeps until it ends."""

import weakref
from contextlib import nullcontext

import cryptoframe as cf

from ..cryptoki import CKR, CkMechanism, CryptokiError, SessionHandle
from .client import CallOptions, Client, Reference
from .connection import Session


class Stream:
    """An encryption or decryption in pieces. `name` is C_Encrypt or C_Decrypt."""

    def __init__(
        self, client: Client, key: Reference, name: str, mechanism: CkMechanism, tag_bytes: int
    ) -> None:
        self.client, self._name, self._update = client, name, f"{name}Update"
        self._mechanism = mechanism  # a module may read the parameters at any time
        self._tag_bytes = tag_bytes
        self._held_back = 0
        self._busy = self._closed = False
        self._lease: list[Session] = []

        def begin(session: SessionHandle, handle: int) -> None:
            self._connection = client.connection
            client.cryptoki.begin(session, name, mechanism, handle)

        client.run(begin, key, CallOptions(stream=(weakref.ref(self), self._lease)))
        self._session = self._lease[0]
        self._module_lock, self._process = client.module.lock, client.cryptoki.process

    def update(self, data: bytes) -> bytes:
        session, size = self._session, len(data) + self._held_back
        self._busy = True  # set before `_closed` is read; `close` does the reverse
        with self._module_lock.shared(session.lock):
            if self._closed or not self._connection.alive:
                raise self._ended()
            try:
                output = data and self._process(session.handle, self._update, data, size, False)
            except CryptokiError as error:
                raise self._failure(error) from None
        self._busy, self._held_back = False, size - len(output)
        if self._held_back < 0:
            raise _wrong_length()
        return output

    def finalize(self) -> bytes:
        self._busy = True
        with self._module_lock.shared(self._session.lock):
            if self._closed or not self._connection.alive:
                raise self._ended()
            size = self._held_back + self._tag_bytes
            try:
                output = self.client.cryptoki.finish(
                    self._session.handle, f"{self._name}Final", size
                )
            except CryptokiError as error:
                # NSS refuses to finish CBC and CTR, though it has already given all their output.
                if size or error.code is not CKR.OPERATION_NOT_INITIALIZED:
                    raise self._failure(error) from None
                output = b""
        self._busy = False
        self.close()
        if len(output) != size:
            raise _wrong_length()
        return output

    def close(self) -> None:
        """Give the session back. Its next user resets it, since this may run in a finaliser."""
        self._closed = True
        if self._lease and self._connection.alive:
            with self._session.lock if self._busy else nullcontext():
                self._connection.pool.add(self._lease)
                self._connection.streams.pop(weakref.ref(self), None)

    def _ended(self) -> cf.Error:
        if self._connection.alive or self.client.closed:
            return cf.Closed("the stream has ended")
        return _lost("its session did not survive a fork or a reconnection")

    def _failure(self, error: CryptokiError) -> cf.Error:
        if not self._connection.is_sound(self._session):
            return _lost(str(error))
        if error.code is CKR.OPERATION_NOT_INITIALIZED:  # how NSS refuses to stream GCM
            return cf.Unsupported(str(error), hint="use encrypt()")
        return error.translated()


def _lost(why: str) -> cf.EngineUnavailable:
    return cf.EngineUnavailable(
        f"the stream was lost ({why})", hint="start it again from the beginning"
    )


def _wrong_length() -> cf.Error:
    return cf.Unsupported("the token's output has the wrong length, so nothing could decrypt it")
