"""Encrypting files of any size, in constant memory."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import BinaryIO, Self

from cryptography.cobblestone import Cobblestone256Decryptor, Cobblestone256Encryptor
from cryptography.exceptions import InvalidTag

from .. import _data_keys
from .._algorithms.rsa import OAEP, RSA
from .._concurrency import Task, ThreadPool
from .._core.engine import Engine
from .._core.keys import Key, PublicKey
from .._errors import (
    DecryptionFailed,
    Error,
    InvalidInput,
    KeyNotFound,
    PermissionDenied,
    Unsupported,
    decryption_failed,
)
from .._key_ring.ring import KeyRing
from .._key_ring.search import version_in
from .._util.arguments import MAX_NAME_BYTES, of_type
from .._util.files import atomic_write, output_path, require_writable
from .user_files import PIECE_BYTES, Location, Progress, Reader, Write, name_of, reading, writing

_Cipher = Cobblestone256Encryptor | Cobblestone256Decryptor

_FORMAT = 1
_LENGTH_BYTES = (1, 1, 1, 2)


@dataclass(frozen=True)
class Header:
    """The start of an encrypted file, as docs/guide/files.md specifies it."""

    method: int
    key_id: bytes
    key_label: bytes
    fingerprint: bytes
    """The SHA-256 of the public key, if there is one."""
    wrapped: bytes

    def __bytes__(self) -> bytes:
        fields = self.key_id, self.key_label, self.fingerprint, self.wrapped
        sized = zip(fields, _LENGTH_BYTES, strict=True)
        encoded = (len(field).to_bytes(width) + field for field, width in sized)
        return b"".join([_data_keys.MAGIC, bytes([_FORMAT, self.method]), *encoded])

    @classmethod
    def read(cls, read: Reader, name: object) -> Self:
        def exactly(size: int) -> bytes:
            if len(data := read(size)) < size:
                raise decryption_failed()
            return data

        if read(len(_data_keys.MAGIC)) != _data_keys.MAGIC:
            raise InvalidInput(f"{name} is not a file that cryptoframe encrypted")
        version, method = exactly(2)
        if version != _FORMAT:
            raise Unsupported(f"{name} is in format {version}; this release reads format {_FORMAT}")
        if method not in _data_keys.METHODS:
            problem = f"{name} is damaged, or needs a later release: its method is {method}"
            raise Unsupported(problem)
        return cls(method, *(exactly(int.from_bytes(exactly(width))) for width in _LENGTH_BYTES))


def encrypt_file(
    key: Key | KeyRing,
    source: Location | BinaryIO,
    destination: Location | BinaryIO,
    *,
    mechanism: OAEP | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> None:
    """Encrypt a file under a fresh data key, which is wrapped by this key.

    Args:
        key: An AES, RSA, EC, X25519 or ML-KEM key. Of a pair, the public key is enough.
            A key ring stands for its current version.
        source: A path, or an open binary file.
        destination: A path, which appears whole or not at all, or an open binary file.
        mechanism: For an RSA key, OAEP without a label. The default is `OAEP("sha256")`.
        overwrite: Whether to replace a file that is already at `destination`.
        progress: A function that is called with the number of bytes read so far.

    Raises:
        InvalidInput: The source is missing, or the destination exists.
        Unsupported: The key is of another kind, or its engine could not decrypt the file.
    """
    of_type(overwrite, bool, "overwrite")
    if isinstance(key, KeyRing):
        ring, key = key, key.current
        mechanism = mechanism or (ring._mechanism if isinstance(key.spec, RSA) else None)
    with writing(destination, overwrite) as write, reading(source, progress) as read:
        data_key = Cobblestone256Encryptor.generate_key()
        header = bytes(_header_for(of_type(key, Key, "key"), data_key, mechanism))
        write(header)
        cipher = Cobblestone256Encryptor(data_key, header)
        _pass_through(cipher, read, write, own_file=isinstance(destination, str | PathLike))


def decrypt_file(
    key: Key | KeyRing | Engine,
    source: Location | BinaryIO,
    destination: Location,
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> None:
    """Decrypt a file that `encrypt_file` wrote.

    Args:
        key: The key, or a key ring or an engine in which to find the key that the file names.
        source: A path, or an open binary file.
        destination: A path. It appears, with mode 0600, once the whole file has proved authentic.
        overwrite: Whether to replace a file that is already at `destination`.
        progress: A function that is called with the number of bytes read so far.

    Raises:
        DecryptionFailed: The key is the wrong one, or the file was cut short or altered.
        KeyNotFound: The ring or engine does not have the file's key.
        InvalidInput: The source is not an encrypted file, or the destination exists.
    """
    require_writable(output := output_path(destination), of_type(overwrite, bool, "overwrite"))
    with reading(source, progress) as read:
        header = Header.read(read, name_of(source))
        if isinstance(key, Engine):
            data_key = _unwrap_on(key, header)
        elif isinstance(key, KeyRing):
            data_key = _unwrap(_version_for(key, header), header)
        else:
            data_key = _unwrap(of_type(key, Key, "key"), header)
        cipher = Cobblestone256Decryptor(data_key, bytes(header))
        with suppress(InvalidTag), atomic_write(output, overwrite=overwrite, private=True) as file:
            _pass_through(cipher, read, file.write, own_file=True)
            return
    raise decryption_failed()


def _pass_through(cipher: _Cipher, read: Reader, write: Write, *, own_file: bool) -> None:
    """Write the cipher's output. Our own file is written on a thread, while the next piece is made.

    A caller's file object stays on the caller's thread, as it may work on no other.
    """
    # The output of a piece can include tags, and a chunk that the cipher held back.
    outputs = [memoryview(bytearray(2 * PIECE_BYTES)) for _ in range(2)]
    writer, writing = ThreadPool(1), None
    for number, piece in enumerate(read.views()):
        output = outputs[number % 2]
        output = output[: cipher.update_into(piece, output)]
        _finish(writing)
        if own_file and number:  # A small file is not worth a thread.
            writing = writer.submit(partial(write, output))
        else:
            write(output)
    _finish(writing)
    write(cipher.finalize())


def _finish(writing: Task[object] | None) -> None:
    if writing:
        writing.wait()
        writing.result()


def _header_for(key: Key, data_key: bytes, mechanism: OAEP | None) -> Header:
    method, wrapped = _data_keys.wrap(key, data_key, mechanism)
    # A name that another program gave may be too long. It is only a hint, so it is left out.
    names = key.id, (key.label or "").encode(errors="replace")
    id, label = (name if len(name) <= MAX_NAME_BYTES else b"" for name in names)
    return Header(method, id, label, _data_keys.fingerprint_of(key), wrapped)


def _unwrap(key: Key, header: Header) -> bytes:
    return _data_keys.unwrap(key, header.method, header.wrapped, header.fingerprint)


def _version_for(ring: KeyRing, header: Header) -> Key:
    label = header.key_label.decode(errors="replace")
    if not (version := version_in(label, ring.name)):
        raise KeyNotFound(f"the key {label!r} is not a version of the key ring {ring.name!r}")
    return ring._view.key(version, b"")


def _unwrap_on(engine: Engine, header: Header) -> bytes:
    """Try each key that may be the file's. Ids repeat on tokens, and change when keys move."""
    label = header.key_label.decode(errors="replace")
    searches: list[tuple[str | None, bytes | None]] = [(None, header.key_id), (label, None)]
    searches = [search for search in searches if any(search)]
    if header.fingerprint:
        searches.append((None, None))
    failures: dict[Key, Error] = {}
    for search in searches:
        for key in map(engine._key_object, engine._backend.find(*search)):
            fingerprint = _data_keys.fingerprint_of(key)
            fits = fingerprint == header.fingerprint if fingerprint else any(search)
            if fits and not isinstance(key, PublicKey) and key not in failures:
                try:
                    return _unwrap(key, header)
                except (DecryptionFailed, PermissionDenied, Unsupported) as error:
                    failures[key] = error
    if failures:  # A key that could not be tried may be the right one, so its error comes first.
        raise min(failures.values(), key=lambda error: isinstance(error, DecryptionFailed))
    name = f"label {label!r}" if label else f"id {header.key_id.hex()}"
    raise KeyNotFound(
        f"the file is for a key with {name}, which {engine.name} does not have",
        hint="if it has another name there, give the key itself",
        needs="key",
    )
