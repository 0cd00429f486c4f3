"""Encryption and decryption piece by piece."""

from __future__ import annotations

from time import perf_counter
from typing import TYPE_CHECKING, NoReturn, Self

from ._errors import Closed, InvalidInput
from ._modes import abandon
from ._stats import Counter
from ._util.arguments import MAX_CALL_BYTES, as_bytes
from .provider import ProviderStream

if TYPE_CHECKING:
    from typing_extensions import Buffer

    from ._keys import Key


class Stream:
    """A cipher that is set up once and then fed. Use it from one thread at a time, any thread.

    It ends at `finalize`, at `close`, when the engine fails, or when it is collected. Leaving its
    `with` block cleanly before one of those is an error, since the last output would be lost.
    """

    def __init__(self, key: Key, cipher: ProviderStream, counter: Counter) -> None:
        self._key, self._material = key, key._key
        self._dispatcher = key._dispatcher
        self._cipher: ProviderStream | None = cipher
        self._counter = counter
        self._seconds = 0.0

    def update(self, data: Buffer) -> bytes:
        """The output that is ready so far, which may be less than the input, or more."""
        cipher = self._cipher
        if cipher is None or self._dispatcher.closed or self._material._cryptoframe_obituary:
            self._refuse()
        if type(data) is not bytes or len(data) > MAX_CALL_BYTES:
            data = as_bytes(data, "data", MAX_CALL_BYTES)
        start = perf_counter()
        try:
            output = cipher.update(data)
        except BaseException as error:
            # Even after an interrupt: whether the data went in is unknown.
            self._end(failed=True)
            if not isinstance(error, Exception):
                raise
            failure = self._dispatcher.translate(self._counter.operation, error)
        else:
            self._seconds += perf_counter() - start
            return output
        raise failure

    def finalize(self) -> bytes:
        """The rest of the output. A decryptor raises `DecryptionFailed` here."""
        cipher = self._cipher
        if cipher is None or self._dispatcher.closed or self._material._cryptoframe_obituary:
            self._refuse()
        start, failed = perf_counter(), True
        try:
            output = self._dispatcher.call(self._counter.operation, cipher.finalize)
            failed = False
            return output
        finally:
            self._seconds += perf_counter() - start
            self._end(failed)

    def close(self) -> None:
        """Give the stream up without finishing it. Does nothing if it has already ended."""
        self._end(failed=False)

    __del__ = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception: object, *_: object) -> None:
        unfinished = self._cipher is not None
        self.close()
        if unfinished and exception is None:
            raise InvalidInput(
                "the stream was left without finalize(), so its output is incomplete;"
                " call finalize(), or close() to give it up"
            )

    def __reduce__(self) -> NoReturn:
        raise TypeError("a stream cannot be pickled or copied")

    def _end(self, failed: bool) -> None:
        cipher, self._cipher = self._cipher, None
        if cipher is not None:
            (self._counter.add_failure if failed else self._counter.add)(self._seconds)
            abandon(cipher)

    def _refuse(self) -> NoReturn:
        self._end(failed=True)
        self._key._require_usable()
        raise Closed("the stream has ended; start another")
