"""A multi-part cipher operation, on a session that it keeps until it ends."""

import weakref
from contextlib import nullcontext

import cryptoframe as cf

from ..cryptoki import CKR, CkMechanism, CryptokiError
from ..sessions.client import CallOptions
from ..sessions.connection import Session
from .key_object import KeyObject


class TokenStream:
    """An encryption or decryption in pieces. `name` is C_Encrypt or C_Decrypt."""

    def __init__(self, key: KeyObject, name: str, mechanism: CkMechanism, tag_bytes: int) -> None:
        self.client, self._name, self._update = key.client, name, f"{name}Update"
        self._mechanism = mechanism  # a module may read the parameters at any time
        self._held_back, self._tag_bytes = 0, tag_bytes
        self._busy = self._closed = False
        self._lease: list[Session] = []

        def begin(session: Session, handle: int) -> None:
            self._session, self._connection = session, key.client.connection
            key.client.cryptoki.begin(session, name, mechanism, handle)
            self._connection.streams[weakref.ref(self)] = self._lease

        key.client.run(begin, key.reference, CallOptions(keep_in=self._lease))

    def finalize(self) -> bytes:
        output = self.update(None)
        self.close()
        if self._held_back:
            raise _wrong_length()
        return output

    def close(self) -> None:
        """Give the session back. Its next user resets it, since this may run in a finaliser."""
        self._closed = True
        if self._lease and self._connection.alive:
            with self._session.lock if self._busy else nullcontext():
                self._connection.pool.add(self._lease)
                self._connection.streams.pop(weakref.ref(self), None)

    def update(self, data: bytes | None) -> bytes:
        """Give the token more data, or with None end the operation."""
        session, cryptoki = self._session, self.client.cryptoki
        size = self._held_back + (self._tag_bytes if data is None else len(data))
        self._busy = True  # set before `_closed` is read; `close` does the reverse
        with self.client.module.lock.shared(session.lock):
            if self._closed or not self._connection.alive:
                if self._connection.alive or self.client.closed:
                    raise cf.Closed("the stream has ended")
                raise _lost("its session did not survive a fork or a reconnection")
            try:
                if data is None:
                    output = cryptoki.finish(session, f"{self._name}Final", size)
                else:
                    output = data and cryptoki.process(session, self._update, data, size, False)
            except CryptokiError as error:
                if not self._connection.is_sound(session):
                    raise _lost(str(error)) from None
                if error.code is not CKR.OPERATION_NOT_INITIALIZED:
                    raise error.translated() from None
                # NSS answers so when it refuses to stream GCM. It also refuses to finish CBC and
                # CTR, though it has already given all their output.
                if size:
                    raise cf.Unsupported(str(error), hint="use encrypt()") from None
                output = b""
        self._busy, self._held_back = False, size - len(output)
        if self._held_back < 0:
            raise _wrong_length()
        return output


def _lost(why: str) -> cf.EngineUnavailable:
    return cf.EngineUnavailable(
        f"the stream was lost ({why})", hint="start it again from the beginning"
    )


def _wrong_length() -> cf.Error:
    return cf.Unsupported("the token's output has the wrong length, so nothing could decrypt it")
