"""Reading and writing the files that callers give, as paths or as open binary files."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

from .._errors import Error, InvalidInput
from .._util.files import atomic_write, file_errors, output_path

Location = str | os.PathLike[str]
Progress = Callable[[int], object]
Read = Callable[[int], bytes]

PIECE_BYTES = 1 << 18


@contextmanager
def reading(source: Location | BinaryIO, progress: Progress | None) -> Iterator[Read]:
    """Yield a `read` that is short only at the end, and that reports its progress."""
    name, done = name_of(source), 0
    opened: AbstractContextManager[BinaryIO]
    if isinstance(source, str | os.PathLike):
        with file_errors("read", name):
            opened = Path(source).open("rb")  # noqa: SIM115
    else:
        opened = nullcontext(_require_binary(source, "read", "source"))

    def read(size: int) -> bytes:
        nonlocal done
        data = bytearray()
        with file_errors("read", name):
            while len(data) < size and (more := file.read(size - len(data))) != b"":
                if more is None:
                    raise _non_blocking("read", name)
                data += more
        if len(data) > size:
            raise Error(f"cannot read {name}: it returned more bytes than were asked for")
        done += len(data)
        if progress and data:
            progress(done)
        return bytes(data)

    with opened as file:
        yield read


@contextmanager
def writing(destination: Location | BinaryIO, overwrite: bool) -> Iterator[Callable[[bytes], None]]:
    """Yield a `write` that writes everything or raises. A path appears whole or not at all."""
    name = name_of(destination)
    opened: AbstractContextManager[BinaryIO]
    if isinstance(destination, str | os.PathLike):
        opened = atomic_write(output_path(destination), overwrite=overwrite)
    else:
        opened = nullcontext(_require_binary(destination, "write", "destination"))

    def write(data: bytes) -> None:
        while data:
            with file_errors("write", name):
                written: int | None = file.write(data)
            if written is None:
                # From a raw file that means nothing was written. Many others never give a count.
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
