"""Encryption and decryption piece by piece."""

from contextlib import suppress
from time import perf_counter
from typing import NoReturn, Self

from ..._algorithms.base import Mechanism
from ..._errors import Closed, Error, InvalidInput
from ..._util.arguments import MAX_CALL_BYTES, Buffer, as_bytes
from ...provider import ProviderStream
from ..aes_modes import close_cipher
from ..calls.deadline import TimedCipher
from ..calls.events import ReportedCall
from ..key_state import KeyState
from .endpoint import Endpoint, Function
from .interface import AnyBackend


class Stream:
    """A cipher that is set up once and then fed in pieces. One thread at a time may use it.

    It ends at `finalize`, at `close`, when the engine fails, or when it is collected. Later calls
    raise `Closed`. Leaving its `with` block before it has ended raises `InvalidInput`, since the
    last output would be lost.
    """

    _cipher: ProviderStream | None = None
    _calls: tuple[ReportedCall, ...] = ()

    def __init__(self, cipher: ProviderStream, endpoint: Endpoint) -> None:
        assert endpoint.key
        self._endpoint, self._backend = endpoint, endpoint.backend
        self._key: KeyState = endpoint.key
        self._seconds = 0.0
        self._cipher = cipher

    def update(self, data: Buffer) -> bytes:
        """Process up to 1 GiB, and return the output that is ready, which may be of any length."""
        if type(data) is not bytes or len(data) > MAX_CALL_BYTES:
            data = as_bytes(data, "data", MAX_CALL_BYTES)
        return self._step(data)

    def finalize(self) -> bytes:
        """Return the rest of the output. A decryptor raises `DecryptionFailed` here."""
        output = self._step(None)
        self._end(None)
        return output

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

    def _report_to(self, call: ReportedCall) -> None:
        if call.observer:
            self._calls += (call,)

    def _end(self, error: BaseException | None) -> None:
        cipher, self._cipher = self._cipher, None
        if cipher is not None:
            self._endpoint.counter.add(self._seconds, errors=error is not None)
            close_cipher(cipher)
            for call in self._calls:
                call.report(error)

    def _step(self, data: bytes | None) -> bytes:
        """Give the cipher the data or, if there is none, finalize it."""
        cipher = self._cipher
        if cipher is None or self._backend.closed or self._key.destroyed:
            self._refuse()
        start = perf_counter()
        try:
            output = cipher.finalize() if data is None else cipher.update(data)
        except BaseException as error:
            failure = error
        else:
            self._seconds += perf_counter() - start
            return output
        if isinstance(failure, Exception):
            failure = self._backend.translate(self._endpoint.operation, failure)
        self._end(failure)  # An interrupt ends it too, since the cipher may have taken the data.
        raise failure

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

    def open_stream(_: None, mechanism: Mechanism | None) -> Stream:
        backend.require_usable(endpoint.key)
        try:
            cipher = new_cipher(None, mechanism)
        except Exception as error:
            raise backend.translate(endpoint.operation, error) from error.__cause__
        return Stream(TimedCipher(cipher, deadline) if deadline else cipher, endpoint)

    return open_stream
