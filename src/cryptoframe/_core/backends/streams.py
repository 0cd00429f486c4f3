"""Encryption and decryption piece by piece."""

from __future__ import annotations

from contextlib import suppress
from time import perf_counter
from typing import TYPE_CHECKING, NoReturn, Self

from ..._algorithms.base import Mechanism
from ..._errors import Closed, Error, InvalidInput
from ..._util.arguments import MAX_CALL_BYTES, Buffer, as_bytes
from ...provider import ProviderStream
from ..aes_modes import close_cipher
from ..calls.deadline import TimedCipher
from ..calls.events import Call
from .endpoint import Endpoint, Function
from .interface import AnyBackend

if TYPE_CHECKING:
    from ..key_state import KeyState


class Stream:
    """A cipher that is set up once and then fed in pieces. One thread at a time may use it.

    It ends at `finalize`, at `close`, when the engine fails, or when it is collected. Later calls
    raise `Closed`. Leaving its `with` block before it has ended raises `InvalidInput`, since the
    last output would be lost.
    """

    _cipher: ProviderStream | None = None
    _calls: tuple[Call, ...] = ()

    def __init__(self, cipher: ProviderStream, endpoint: Endpoint) -> None:
        assert endpoint.key
        self._endpoint, self._backend = endpoint, endpoint.backend
        self._key: KeyState = endpoint.key
        self._seconds = 0.0
        self._cipher = cipher

    def update(self, data: Buffer) -> bytes:
        """Process up to 1 GiB, and return the output that is ready, which may be of any length."""
        cipher = self._cipher
        if cipher is None or self._backend.closed or self._key.destroyed:
            self._refuse()
        if type(data) is not bytes or len(data) > MAX_CALL_BYTES:
            data = as_bytes(data, "data", MAX_CALL_BYTES)
        start = perf_counter()
        try:
            output = cipher.update(data)
        except BaseException as error:
            failure = error
        else:
            self._seconds += perf_counter() - start
            return output
        raise self._failed(failure)

    def finalize(self) -> bytes:
        """Return the rest of the output. A decryptor raises `DecryptionFailed` here."""
        cipher = self._cipher
        if cipher is None or self._backend.closed or self._key.destroyed:
            self._refuse()
        start = perf_counter()
        try:
            output = cipher.finalize()
        except BaseException as error:
            failure = error
        else:
            self._seconds += perf_counter() - start
            self._end(None)
            return output
        raise self._failed(failure)

    def close(self) -> None:
        """Give the stream up without finishing it. This does nothing if it has already ended."""
        self._end(None)

    def __del__(self) -> None:
        with suppress(Error):
            self._end(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception: object, *_: object) -> None:
        unfinished = self._cipher is not None
        self.close()
        if unfinished and exception is None:
            raise InvalidInput(
                "the stream was left without finalize(), so its output is incomplete",
                hint="call finalize(), or close() to give it up",
            )

    def __reduce__(self) -> NoReturn:
        raise TypeError("a stream cannot be pickled or copied")

    def _belong_to(self, backend: AnyBackend, key: KeyState) -> None:
        """Tie the stream to the application's engine and key, which may be a metaslot's."""
        self._backend, self._key = backend, key

    def _report_to(self, call: Call) -> None:
        if call.observer:
            self._calls += (call,)

    def _end(self, error: BaseException | None) -> None:
        cipher, self._cipher = self._cipher, None
        if cipher is not None:
            self._endpoint.counter.add(self._seconds, errors=error is not None)
            close_cipher(cipher)
            for call in self._calls:
                call.report(error)

    def _failed(self, error: BaseException) -> BaseException:
        """End the stream, even after an interrupt, since it may or may not have taken the data."""
        if isinstance(error, Exception):
            error = self._backend.translate(self._endpoint.operation, error)
        self._end(error)
        return error

    def _refuse(self) -> NoReturn:
        try:
            self._backend.require_usable(self._key)
        except Error as error:
            self._end(error)
            raise
        raise Closed("the stream has ended", hint="start another")


def stream_opener(endpoint: Endpoint, new_cipher: Function) -> Function:
    """Return the `run` of a route that opens streams. A stream is counted when it ends."""
    backend, deadline = endpoint.backend, endpoint.deadline
    new_cipher = endpoint.supervised(new_cipher, close_cipher)

    def open_stream(mechanism: Mechanism | None) -> Stream:
        backend.require_usable(endpoint.key)
        try:
            cipher = new_cipher(mechanism)
        except Exception as error:
            raise backend.translate(endpoint.operation, error) from error.__cause__
        return Stream(TimedCipher(cipher, deadline) if deadline else cipher, endpoint)

    return open_stream
