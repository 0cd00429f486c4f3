"""Encrypting files of any size, in constant memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cryptography.cobblestone import Cobblestone256Decryptor, Cobblestone256Encryptor
from cryptography.exceptions import InvalidTag

from .._arguments import as_label, of_type
from .._engine import Engine
from .._errors import InvalidInput, KeyNotFound, decryption_failed
from .._keys import Key
from .._mechanisms import OAEP
from . import envelope
from .output import file_errors, require_writable, whole_file

Location = str | os.PathLike[str]
Progress = Callable[[int], object]

_PIECE_BYTES = 1 << 18


def encrypt_file(
    key: Key,
    source: Location,
    destination: Location,
    *,
    mechanism: OAEP | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> None:
    """Encrypt a file under a fresh data key, which is wrapped by this AES, RSA or EC key.

    `destination` appears whole or not at all. `mechanism` is for RSA keys. `progress` is called
    with the number of bytes that have been read so far.
    """
    output = Path(destination)
    require_writable(output, of_type(overwrite, bool, "overwrite"))
    with reading(source, progress) as read:
        data_key = Cobblestone256Encryptor.generate_key()
        header = bytes(envelope.seal(of_type(key, Key, "key"), data_key, mechanism))
        cipher = Cobblestone256Encryptor(data_key, header)
        with whole_file(output, overwrite=overwrite) as file:
            file.write(header)
            while piece := read(_PIECE_BYTES):
                file.write(cipher.update(piece))
            file.write(cipher.finalize())


def decrypt_file(
    key: Key | Engine,
    source: Location,
    destination: Location,
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> None:
    """Decrypt what `encrypt_file` wrote. Given an engine, it finds the key that the file names.

    `destination` appears, readable by its owner alone, only once the whole file has proved
    authentic. A file that was cut short, reordered or altered raises `DecryptionFailed`.
    """
    output = Path(destination)
    require_writable(output, of_type(overwrite, bool, "overwrite"))
    with reading(source, progress) as read:
        header = envelope.Header.read(read, source)
        found = _named_key(key, header) if isinstance(key, Engine) else of_type(key, Key, "key")
        cipher = Cobblestone256Decryptor(envelope.unseal(found, header), bytes(header))
        with suppress(InvalidTag), whole_file(output, overwrite=overwrite, private=True) as file:
            while piece := read(_PIECE_BYTES):
                file.write(cipher.update(piece))
            file.write(cipher.finalize())
            return
    raise decryption_failed()


@contextmanager
def reading(source: Location, progress: Progress | None) -> Iterator[Callable[[int], bytes]]:
    """A `read` that reports its progress, and blames its own file for an error."""
    path, done = Path(source), 0
    with file_errors("read", path):
        file = path.open("rb")

    def read(size: int) -> bytes:
        nonlocal done
        with file_errors("read", path):
            data = file.read(size)
        done += len(data)
        if progress and data:
            progress(done)
        return data

    with file:
        yield read


def _named_key(engine: Engine, header: envelope.Header) -> Key:
    """By id, else by label: a key gets a new id when it is imported somewhere else."""
    label, id = header.key_label.decode(errors="replace") or None, header.key_id or None
    try:
        searches = [(as_label(label), id), (None, id), (label, None)]
    except InvalidInput:
        raise decryption_failed() from None
    for search in dict.fromkeys(searches):
        if any(search):
            with suppress(KeyNotFound):
                key: Key = engine.find_key(label=search[0], id=search[1])
                return key
    raise KeyNotFound(
        f"the file is for the key with label {label!r} and id {header.key_id.hex()}, which"
        f" {engine.name} does not have; if it has another name there, give the key itself"
    )
