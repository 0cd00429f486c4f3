"""Encrypting files of any size, in constant memory."""

from __future__ import annotations

from contextlib import suppress
from typing import BinaryIO

from cryptography.cobblestone import Cobblestone256Decryptor, Cobblestone256Encryptor
from cryptography.exceptions import InvalidTag

from .._algorithms.rsa import OAEP
from .._core.engine import Engine
from .._core.keys import Key
from .._errors import decryption_failed
from .._formats.encrypted_file import Header
from .._util.arguments import of_type
from .._util.files import atomic_write, output_path, require_writable
from . import data_keys
from .user_files import Location, Progress, name_of, pieces, reading, writing


def encrypt_file(
    key: Key,
    source: Location | BinaryIO,
    destination: Location | BinaryIO,
    *,
    mechanism: OAEP | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> None:
    """Encrypt a file under a fresh data key, which is wrapped by this key.

    The key is AES, RSA, EC, X25519 or ML-KEM.
    Each end is a path or an open binary file; a path appears whole or not at all. `mechanism` is
    for RSA keys. `progress` is called with the number of bytes that have been read so far.
    """
    of_type(overwrite, bool, "overwrite")
    with writing(destination, overwrite) as write, reading(source, progress) as read:
        data_key = Cobblestone256Encryptor.generate_key()
        header = bytes(data_keys.wrap(of_type(key, Key, "key"), data_key, mechanism))
        cipher = Cobblestone256Encryptor(data_key, header)
        write(header)
        for piece in pieces(read):
            write(cipher.update(piece))
        write(cipher.finalize())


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
    require_writable(output := output_path(destination), of_type(overwrite, bool, "overwrite"))
    with reading(source, progress) as read:
        header = Header.read(read, name_of(source))
        if isinstance(key, Engine):
            data_key = data_keys.unwrap_on(key, header)
        else:
            data_key = data_keys.unwrap(of_type(key, Key, "key"), header)
        cipher = Cobblestone256Decryptor(data_key, bytes(header))
        with suppress(InvalidTag), atomic_write(output, overwrite=overwrite, private=True) as file:
            for piece in pieces(read):
                file.write(cipher.update(piece))
            file.write(cipher.finalize())
            return
    raise decryption_failed()
