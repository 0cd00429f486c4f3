"""The key store: a folder with a file for each key.

A file is written once, whole, under a random name, and is never changed. Readers therefore need no
lock, and a writer that dies takes no other key with it.
"""

from __future__ import annotations

import fcntl
import json
import logging
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import cryptoframe as cf
from cryptoframe._files.pbes2 import PasswordKey
from cryptoframe._util.files import PARTIAL_PREFIX, atomic_write, file_errors
from cryptoframe.provider import KeyOptions

from .._common.gate import PATIENCE_SECONDS, wait_until
from ._record import DAMAGE, Record
from ._vault import Vault

FORMAT = 1
SETTINGS_FILE = "cryptoframe-store.json"

_KEY_FILE = re.compile(r"[0-9a-f]{32}\.pem")
_MOST_FILE_BYTES = 1 << 16

log = logging.getLogger("cryptoframe.software")

Ask = Callable[[str], str | bytes | None]


class Store:
    """Nothing is created until the first key is stored."""

    def __init__(self, folder: Path, password: bytes | None, ask: Ask | None) -> None:
        self.folder = folder
        self._password, self._ask = password, ask
        self._vault: Vault | None = None
        self._settings = b""
        self._opened()

    def find(self, label: str | None, id: bytes | None) -> dict[str, Record]:
        """By file name. A damaged file might be the key that is wanted, so it is never a no."""
        vault = self._opened()
        if vault is None:
            return {}
        found, damaged = {}, []
        for name in self._key_files():
            try:
                record = Record.parse(self._read(name), vault)
            except FileNotFoundError:  # destroyed just now
                continue
            except (OSError, *DAMAGE) as error:
                damaged.append(f"{name} ({getattr(error, 'strerror', 'damaged or altered')})")
                continue
            if label in (None, record.options.label) and id in (None, record.options.id):
                found[name] = record
        if damaged:
            problem = f"{self.folder} has key files that cannot be read: {', '.join(damaged[:5])}"
            if not found or (label is None and id is None):
                raise cf.Error(f"{problem}; restore them, or move them out of the folder")
            log.warning("%s", problem)
        return found

    def material(self, record: Record) -> tuple[cf.KeySpec, Any]:
        assert self._vault
        return record.material(self._vault)

    def add(self, spec: cf.KeySpec, material: Any, options: KeyOptions) -> str:
        vault = self._opened() or self._create()
        record = Record.of(spec, material, options, vault)
        name = f"{os.urandom(16).hex()}.pem"
        with self._locked():
            for other in self.find(None, None).values():
                if options.label is not None and other.options.label == options.label:
                    raise cf.KeyExists(f"a stored key already has the label {options.label!r}")
                if other.options.id == options.id:
                    raise cf.KeyExists(f"a stored key already has the id {options.id.hex()}")
            self._write(name, record.text(vault))
        # Whoever offers to ask for a password may think that it is being used.
        if self._ask and not vault.key and record.fields["kind"] != "public":
            log.warning("the key is not encrypted: %s was made without a password", self.folder)
        return name

    def remove(self, name: str) -> None:
        with self._locked() as folder:
            try:
                (self.folder / name).unlink()
            except FileNotFoundError:
                raise cf.KeyNotFound("another process has destroyed the key") from None
            with suppress(OSError):
                os.fsync(folder)

    def _opened(self) -> Vault | None:
        """None until some process has created the store."""
        with file_errors("read", self.folder):
            has_keys = self._vault is None and self._key_files()  # settings are written before keys
            try:
                settings = self._read(SETTINGS_FILE)
            except FileNotFoundError:
                settings = None
        if self._vault:
            # As when a mount is lost. Finding no key there would have the caller make a new one.
            if settings != self._settings:
                raise cf.EngineUnavailable(f"the store in {self.folder} has gone, or been replaced")
        elif settings is not None:
            self._settings, self._vault = settings, self._unlock(settings)
            if self.folder.stat().st_mode & stat.S_IWOTH:
                log.warning("any user can delete or replace the keys in %s", self.folder)
        elif has_keys:
            raise cf.Error(f"{self.folder} has keys but no {SETTINGS_FILE}; restore that file")
        return self._vault

    def _unlock(self, content: bytes) -> Vault:
        try:
            settings = json.loads(content)
            if (version := settings["format"]) != FORMAT:
                raise cf.Unsupported(
                    f"{self.folder} is in format {version}; this release reads format {FORMAT}"
                )
            encryption = settings["encryption"]
        except DAMAGE:
            raise self._damaged_settings() from None
        if encryption is None:
            if self._password:
                raise cf.AuthenticationFailed(
                    f"{self.folder} was made without a password, so its keys are not encrypted;"
                    " open it without one, or import the keys into a new store"
                )
            return Vault()
        password = self._password or self._asked(f"the password of the key store {self.folder}")
        if not password:
            raise cf.AuthenticationFailed(
                f"{self.folder} needs its password; give password-source=FILE, or password="
            )
        try:
            return Vault.opened(password, encryption)
        except DAMAGE:
            raise self._damaged_settings() from None

    def _create(self) -> Vault:
        if self._password is None:
            self._password = self._asked("a password for the new key store (empty for none)")
            if self._password and self._password != self._asked("the same password again"):
                self._password = None
                raise cf.AuthenticationFailed("the two passwords differ")
        vault = Vault(PasswordKey(self._password) if self._password else None)
        with file_errors("write", self.folder):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._locked():
            if another_process_did := self._opened():
                return another_process_did
            settings = {"format": FORMAT, "encryption": vault.settings}
            self._write(SETTINGS_FILE, text := json.dumps(settings, indent=2).encode() + b"\n")
            self._settings, self._vault = text, vault
        return vault

    def _asked(self, what: str) -> bytes | None:
        answer = self._ask(what) if self._ask else None
        if isinstance(answer, str):
            answer = answer.encode(errors="surrogateescape")
        return answer or None

    def _damaged_settings(self) -> cf.Error:
        return cf.Error(f"{self.folder / SETTINGS_FILE} is damaged; restore it")

    def _key_files(self) -> list[str]:
        try:
            return sorted(filter(_KEY_FILE.fullmatch, os.listdir(self.folder)))  # noqa: PTH208
        except FileNotFoundError:
            if self._vault is None:
                return []
            raise cf.EngineUnavailable(f"{self.folder} has gone") from None

    def _read(self, name: str) -> bytes:
        with (self.folder / name).open("rb") as file:
            return file.read(_MOST_FILE_BYTES)

    def _write(self, name: str, content: bytes) -> None:
        for left_by_the_dead in self.folder.glob(f"{PARTIAL_PREFIX}*"):
            left_by_the_dead.unlink()
        with atomic_write(self.folder / name, overwrite=False, private=True) as file:
            file.write(content)

    @contextmanager
    def _locked(self) -> Iterator[int]:
        """Keeps out other writers, in any thread or process. The kernel frees a dead one's lock."""
        with file_errors("write", self.folder):
            folder = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                try:
                    wait_until(lambda: _try_lock(folder))
                except cf.EngineUnavailable:
                    raise cf.EngineUnavailable(
                        f"another process has had {self.folder} locked for {PATIENCE_SECONDS:.0f} s"
                    ) from None
                yield folder
            finally:
                fcntl.flock(folder, fcntl.LOCK_UN)  # a forked child may share the descriptor
                os.close(folder)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
