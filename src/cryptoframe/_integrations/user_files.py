"""Reading and writing the files that callers give, as paths or as open binary files."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from .._errors import Error, InvalidInput
from .._util.files import atomic_write, file_errors, output_path

Location = str | os.PathLike[str]
Progress = Callable[[int], object]
Read = Callable[[int], bytes]
Write = Callable[[bytes | memoryview], object]
T = TypeVar("T")

PIECE_BYTES = 1 << 20


class Reader:
    """Reads a binary file, continues short reads, and reports its progress."""

    def __init__(self, file: Any, name: object, progress: Progress | None) -> None:
        self._file, self._name, self._progress = file, name, progress
        self._done = 0

    def __call__(self, size: int) -> bytes:
        """Return `size` bytes, or fewer at the end of the file."""
        data = bytearray()
        while len(data) < size and (more := self._once(self._file.read, size - len(data))):
            data += more
        if len(data) > size:
            raise Error(f"cannot read {self._name}: it returned more bytes than were asked for")
        self._advance(len(data))
        return bytes(data)

    def views(self) -> Iterator[bytes | memoryview]:
        """Yield the rest of the file in pieces. Each may be overwritten by the next."""
        if type(self._file) is not io.BufferedReader:  # another class may define `read` alone
            yield from pieces(self)
            return
        buffer = memoryview(bytearray(PIECE_BYTES))
        while size := self._once(self._file.readinto, buffer):
            self._advance(size)
            yield buffer[:size]

    def _once(self, read: Callable[[Any], T | None], argument: object) -> T:
        with file_errors("read", self._name):
            if (result := read(argument)) is None:
                raise _non_blocking("read", self._name)
        return result

    def _advance(self, size: int) -> None:
        self._done += size
        if self._progress and size:
            self._progress(self._done)


@contextmanager
def reading(source: Location | BinaryIO, progress: Progress | None) -> Iterator[Reader]:
    opened: AbstractContextManager[BinaryIO]
    if isinstance(source, str | os.PathLike):
        with file_errors("read", source):
            opened = Path(source).open("rb")  # noqa: SIM115
    else:
        opened = nullcontext(_require_binary(source, "read", "source"))
    with opened as file:
        yield Reader(file, name_of(source), progress)


@contextmanager
def writing(destination: Location | BinaryIO, overwrite: bool) -> Iterator[Write]:
    """Yield a `write` that writes everything or raises. A path appears whole or not at all."""
    name = name_of(destination)
    opened: AbstractContextManager[BinaryIO]
    if isinstance(destination, str | os.PathLike):
        opened = atomic_write(output_path(destination), overwrite=overwrite)
    else:
        opened = nullcontext(_require_binary(destination, "write", "destination"))

    def write(data: bytes | memoryview) -> None:
        if type(file) is not io.BufferedWriter:  # another class may keep what it is given
            data = bytes(data)
        while data:
            with file_errors("write", name):
                written: int | None = file.write(data)
            if written is None:
                # A raw file has then written nothing, while many other writers give no count.
                if isinstance(file, io.RawIOBase):
                    raise _non_blocking("write", name)
                return
            if not 0 < written <= len(data):
                raise Error(f"cannot write {name}: it took {written} bytes of {len(data)}")
            data = data[written:]

    with opened as file:
        yield write
        with file_errors("write", name):  # so that a full disk shows here
            getattr(file, "flush", lambda: None)()


def pieces(read: Read) -> Iterator[bytes]:
    return iter(lambda: read(PIECE_BYTES), b"")


def name_of(file: Location | BinaryIO) -> object:
    return file if isinstance(file, str | os.PathLike) else getattr(file, "name", "the file")


def _require_binary(file: BinaryIO, method: str, argument: str) -> BinaryIO:
    if not hasattr(file, method) or isinstance(file, io.TextIOBase):
        raise TypeError(f"{argument} must be a path or a binary file, not {type(file).__name__}")
    if getattr(file, "closed", False) is True:
        raise InvalidInput(f"{argument} is a file that has been closed")
    return file


def _non_blocking(verb: str, name: object) -> Error:
    return InvalidInput(f"cannot {verb} {name}: it is non-blocking, and was not ready")
