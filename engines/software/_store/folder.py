"""The store's folder: its settings, its key files, and the lock that writers share.

Each file is written atomically, so readers need no lock, and a writer that dies loses no key.
"""

from __future__ import annotations

import json
import logging
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import cryptoframe as cf
from cryptoframe._concurrency import LOCK_TIMEOUT_SECONDS
from cryptoframe.provider import (
    KeyOptions,
    PasswordKey,
    as_password,
    atomic_write,
    file_errors,
    raised_by_signal_handler,
)

from ..._common.file_lock import file_lock
from .encryption import Encryption
from .key_file import KeyFile, parsing

FORMAT = 1
SETTINGS_FILE = "cryptoframe-store.json"

_KEY_FILE = re.compile(r"[0-9a-f]{32}\.pem")
_PARTIAL_FILES = ".cryptoframe-partial-*"  # as `atomic_write` names them
_MAX_FILE_BYTES = 1 << 21
_DESTROYED = "another process has destroyed the key"

log = logging.getLogger("cryptoframe.software")

AskSecret = Callable[[str], str | bytes | None]
T = TypeVar("T")

# For each folder that is in a batch, every label and id that a key has had since the batch began.
# This is global because all the engines that have a folder open share its loaded keys.
_batches: dict[Path, set[object]] = {}


class KeyStore:
    """A folder of keys, which is created when the first one is stored."""

    def __init__(
        self, folder: Path, password: bytes | None, ask: AskSecret | None, *, plain: bool
    ) -> None:
        self.folder = folder
        self._password, self._ask, self._plain = password, ask, plain
        self._encryption: Encryption | None = None
        self._settings = b""
        self.open()

    def find(self, label: str | None, id: bytes | None) -> dict[StoredKey, KeyFile]:
        """Return the matching keys, or raise `Error` if a damaged file may hold a wanted key."""
        encryption = self.open()
        if encryption is None:
            return {}
        found, damaged = {}, []
        for name in self._key_files():
            try:
                with parsing(cf.Error("damaged or altered")):
                    file = KeyFile.parse(_read(self.folder / name), encryption)
            except (OSError, cf.Error) as error:
                if raised_by_signal_handler(error):
                    raise
                if not isinstance(error, FileNotFoundError):  # if it is, the key was just destroyed
                    damaged.append(f"{name} ({getattr(error, 'strerror', error)})")
                continue
            if label in (None, file.options.label) and id in (None, file.options.id):
                found[StoredKey(self.folder / name, self)] = file
        if damaged:
            problem = f"{self.folder} has key files that cannot be read: {', '.join(damaged[:5])}"
            if not found or (label is None and id is None):
                raise cf.Error(f"{problem}; restore them, or move them out of the folder")
            log.warning("%s", problem)
        return found

    def add(self, spec: cf.KeySpec, material: object, options: KeyOptions) -> StoredKey:
        encryption = self.open() or self._create()
        file = KeyFile.of(spec, material, options, encryption)
        stored = StoredKey(self.folder / f"{os.urandom(16).hex()}.pem", self)

        def write() -> None:
            self.require_free(options.label, options.id)
            _write(stored.path, file.dump())

        self.exclusively(write)
        # A caller that offers to ask for a password may assume that the key is encrypted.
        if self._ask and not (encryption.key or self._plain) and file.fields["kind"] != "public":
            log.warning("the key is not encrypted: %s was made without a password", self.folder)
        return stored

    def require_free(
        self, label: str | None, id: bytes | None, apart_from: StoredKey | None = None
    ) -> None:
        """Raise `KeyExists` if the label or id is taken. The caller holds the lock."""
        if (seen := _batches.get(self.folder)) is not None:
            is_new = seen.isdisjoint(names := {label, id} - {None})
            seen |= names
            if is_new:
                return
        others = [file for key, file in self.find(None, None).items() if key != apart_from]
        if label is not None and any(file.options.label == label for file in others):
            raise cf.KeyExists(f"a stored key already has the label {label!r}")
        if id is not None and any(file.options.id == id for file in others):
            raise cf.KeyExists(f"a stored key already has the id {id.hex()}")

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Hold the lock throughout, so that the keys' names need to be read only once."""
        _ = self.open() or self._create()
        with file_errors("write", self.folder), file_lock(self.folder, LOCK_TIMEOUT_SECONDS):
            self._remove_abandoned_files()
            stored = (file.options for file in self.find(None, None).values())
            _batches[self.folder] = {name for each in stored for name in (each.label, each.id)}
            try:
                yield
            finally:
                del _batches[self.folder]

    def exclusively(self, work: Callable[[], T]) -> T:
        """Run `work` while other writers, in any thread or process, are kept out."""
        if self.folder in _batches:
            return work()
        lock = file_lock(self.folder, LOCK_TIMEOUT_SECONDS)
        try:
            with file_errors("write", self.folder), lock:
                self._remove_abandoned_files()
                return work()
        finally:
            lock.gen.close()  # Ctrl-C can strike before `__exit__` has begun

    def open(self) -> Encryption | None:
        """Return the store's encryption, or None if no process has created the store yet."""
        with file_errors("read", self.folder):
            # The settings are written before any key, so they are read after the listing.
            has_keys = self._encryption is None and self._key_files()
            try:
                settings = _read(self.folder / SETTINGS_FILE)
            except FileNotFoundError:
                settings = None
        if self._encryption:
            # If a mount was lost, a caller who found no key would go on to generate a new one.
            if settings != self._settings:
                raise cf.EngineUnavailable(f"the store in {self.folder} has gone, or been replaced")
        elif settings is not None:
            self._settings, self._encryption = settings, self._unlock(settings)
            if self.folder.stat().st_mode & stat.S_IWOTH:
                log.warning("any user can delete or replace the keys in %s", self.folder)
        elif has_keys:
            raise cf.Error(f"{self.folder} has keys but no {SETTINGS_FILE}; restore that file")
        return self._encryption

    def _unlock(self, content: bytes) -> Encryption:
        damaged = cf.Error(f"{self.folder / SETTINGS_FILE} is damaged", hint="restore it")
        with parsing(damaged):
            settings = json.loads(content)
            if (version := settings["format"]) != FORMAT:
                raise cf.Unsupported(
                    f"{self.folder} is in format {version}; this release reads format {FORMAT}"
                )
            parameters = settings["encryption"]
        if parameters is None:
            if self._password:
                raise cf.AuthenticationFailed(
                    f"{self.folder} was made without a password, so its keys are not encrypted;"
                    " open it without one, or import the keys into a new store"
                )
            return Encryption()
        password = self._password or self._ask_for(f"the password of the key store {self.folder}")
        if not password:
            raise cf.AuthenticationFailed(
                f"{self.folder} needs its password",
                hint="give password-source=FILE, or password=",
                needs="password",
            )
        with parsing(damaged):
            return Encryption.from_settings(parameters, password)

    def _create(self) -> Encryption:
        if not self._plain:
            self._password = self._password or self._ask_for_new_password()
        encryption = Encryption(PasswordKey(self._password) if self._password else None)
        with file_errors("write", self.folder):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)

        def write_settings() -> Encryption:
            settings = {"format": FORMAT, "encryption": encryption.settings}
            text = json.dumps(settings, indent=2).encode() + b"\n"
            _write(self.folder / SETTINGS_FILE, text)
            self._settings, self._encryption = text, encryption
            return encryption

        return self.exclusively(lambda: self.open() or write_settings())

    def _ask_for_new_password(self) -> bytes:
        password = self._ask_for("a password for the new key store")
        if not password:
            raise cf.AuthenticationFailed(
                f"the new key store {self.folder} needs a password",
                hint="give password-source=FILE or password=, or plain=true for unencrypted keys",
                needs="new_password",
            )
        if password != self._ask_for("the same password again"):
            raise cf.AuthenticationFailed("the two passwords differ")
        return password

    def _ask_for(self, what: str) -> bytes | None:
        return as_password(self._ask(what)) if self._ask else None

    def _remove_abandoned_files(self) -> None:
        for left_by_a_killed_writer in self.folder.glob(_PARTIAL_FILES):
            left_by_a_killed_writer.unlink()

    def _key_files(self) -> list[str]:
        try:
            return sorted(filter(_KEY_FILE.fullmatch, os.listdir(self.folder)))  # noqa: PTH208
        except FileNotFoundError:
            if self._encryption is None:
                return []
            raise cf.EngineUnavailable(f"{self.folder} has gone") from None


@dataclass(frozen=True)
class StoredKey:
    """One key's file. Another process may change or remove it, so each method reads it anew."""

    path: Path
    store: KeyStore = field(compare=False)

    def require_present(self) -> None:
        """Raise `KeyNotFound` if the store is there and the key's file is not.

        A loaded key goes on working if the whole store is out of reach, as it is for a server
        that has given up its privileges.
        """
        if not os.access(self.path, os.F_OK):
            try:
                self._read()
            except cf.KeyNotFound:
                raise
            except cf.Error:
                return

    def chain(self) -> list[bytes]:
        file, problem = self._read(), f"the certificates in {self.path} are damaged or altered"
        with parsing(cf.Error(problem, hint="store them again")):
            return file.chain()

    def set_chain(self, chain: list[bytes]) -> None:
        self._rewrite(lambda file: file.with_chain(chain))

    def rename(self, label: str) -> None:
        def renamed(file: KeyFile) -> KeyFile:
            self.store.require_free(label, None, apart_from=self)
            return replace(file, fields=file.fields | {"label": label})

        self._rewrite(renamed)

    def remove(self) -> None:
        self.store.exclusively(self._unlink)
        # Not every folder can be synced.
        with suppress(cf.Error), file_errors("sync", self.path.parent):
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def _unlink(self) -> None:
        try:
            self.path.unlink()
        except FileNotFoundError:
            raise cf.KeyNotFound(_DESTROYED) from None

    def _rewrite(self, change: Callable[[KeyFile], KeyFile]) -> None:
        self.store.exclusively(
            lambda: _write(self.path, change(self._read()).dump(), overwrite=True)
        )

    def _read(self) -> KeyFile:
        encryption = self.store.open()
        assert encryption
        with file_errors("read", self.path):
            try:
                content = _read(self.path)
            except FileNotFoundError:
                raise cf.KeyNotFound(_DESTROYED) from None
        with parsing(cf.Error(f"{self.path} is damaged or altered", hint="restore it")):
            return KeyFile.parse(content, encryption)


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MAX_FILE_BYTES)


def _write(path: Path, content: bytes, *, overwrite: bool = False) -> None:
    if len(content) > _MAX_FILE_BYTES:
        raise cf.InvalidInput(f"a key and its certificates can take {_MAX_FILE_BYTES:,} bytes")
    with atomic_write(path, overwrite=overwrite, private=True) as file:
        file.write(content)
