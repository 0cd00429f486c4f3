"""Encrypting files of any size, in constant memory."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

from cryptography.cobblestone import Cobblestone256Decryptor, Cobblestone256Encryptor
from cryptography.exceptions import InvalidTag

from .._algorithms.rsa import OAEP
from .._engine import Engine
from .._errors import decryption_failed
from .._keys import Key
from .._util.arguments import of_type
from .._util.files import atomic_write, file_errors, output_path, require_writable

Location = str | os.PathLike[str]
Progress = Callable[[int], object]

_PIECE_BYTES = 1 << 18


def encrypt_file(
    key: Key,
    source: Location | BinaryIO,
    destination: Location | BinaryIO,
    *,
    mechanism: OAEP | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> None:
    """Encrypt a file under a fresh data key, which is wrapped by this AES, RSA or EC key.

    Each end is a path or an open binary file; a path appears whole or not at all. `mechanism` is
    for RSA keys. `progress` is called with the number of bytes that have been read so far.
    """
    from . import envelope  # it loads much of pyca

    output: AbstractContextManager[BinaryIO]
    if isinstance(destination, str | os.PathLike):
        require_writable(path := output_path(destination), of_type(overwrite, bool, "overwrite"))
        output = atomic_write(path, overwrite=overwrite)
    else:
        output = nullcontext(_open_file(destination, "write", "destination"))
    with reading(source, progress) as read:
        data_key = Cobblestone256Encryptor.generate_key()
        header = bytes(envelope.seal(of_type(key, Key, "key"), data_key, mechanism))
        cipher = Cobblestone256Encryptor(data_key, header)
        with file_errors("write", _name(destination)), output as file:
            file.write(header)
            while piece := read(_PIECE_BYTES):
                file.write(cipher.update(piece))
            file.write(cipher.finalize())


def decrypt_file(
    key: Key | Engine,
    source: Location | BinaryIO,
    destination: Location,
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> None:
    """Decrypt what `encrypt_file` wrote. Given an engine, it finds the key that the file names.

    `destination` appears, readable by its owner alone, only once the whole file has proved
    authentic. A file that was cut short, reordered or altered raises `DecryptionFailed`.
    """
    from . import envelope

    require_writable(output := output_path(destination), of_type(overwrite, bool, "overwrite"))
    with reading(source, progress) as read:
        header = envelope.Header.read(read, _name(source))
        if isinstance(key, Engine):
            data_key = envelope.unseal_on(key, header)
        else:
            data_key = envelope.unseal(of_type(key, Key, "key"), header)
        cipher = Cobblestone256Decryptor(data_key, bytes(header))
        with suppress(InvalidTag), atomic_write(output, overwrite=overwrite, private=True) as file:
            while piece := read(_PIECE_BYTES):
                file.write(cipher.update(piece))
            file.write(cipher.finalize())
            return
    raise decryption_failed()


@contextmanager
def reading(
    source: Location | BinaryIO, progress: Progress | None
) -> Iterator[Callable[[int], bytes]]:
    """A `read` that is short only at the end, tells its progress, and names its file in errors."""
    name, done = _name(source), 0
    opened: AbstractContextManager[BinaryIO]
    if isinstance(source, str | os.PathLike):
        with file_errors("read", name):
            opened = Path(source).open("rb")  # noqa: SIM115
    else:
        opened = nullcontext(_open_file(source, "read", "source"))

    def read(size: int) -> bytes:
        nonlocal done
        data = b""
        with file_errors("read", name):
            while len(data) < size and (more := file.read(size - len(data))) != b"":
                data += more
        done += len(data)
        if progress and data:
            progress(done)
        return data

    with opened as file:
        yield read


def _open_file(file: BinaryIO, method: str, argument: str) -> BinaryIO:
    if not hasattr(file, method) or isinstance(file, io.TextIOBase):
        raise TypeError(f"{argument} must be a path or a binary file, not {type(file).__name__}")
    return file


def _name(file: Location | BinaryIO) -> object:
    return file if isinstance(file, str | os.PathLike) else getattr(file, "name", "the file")
