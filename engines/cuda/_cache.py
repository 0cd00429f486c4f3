"""Compiled kernels on disk. They will handle keys, so only the user may have written them."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

_CHECKSUM_BYTES = 32
_log = logging.getLogger("cryptoframe.cuda")


def cached(name: str, make: Callable[[], bytes]) -> bytes:
    """What was stored under `name`, else `make()`. A cache that cannot be used only costs time."""
    with suppress(OSError, RuntimeError), _private_folder() as folder:
        with open(name, "rb", opener=partial(os.open, dir_fd=folder)) as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        if checksum == _checksum(name, content):
            return content
    content = make()
    try:
        with _private_folder() as folder:
            _replace(folder, name, _checksum(name, content) + content)
    except (OSError, RuntimeError) as error:  # the second is for a user without a home
        _log.warning("the CUDA kernels will be compiled again next time: %s", error)
    return content


@contextmanager
def _private_folder() -> Iterator[int]:
    """As a descriptor, so that the folder that was checked is the one that is used."""
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    path = (base if base.is_absolute() else Path.home() / ".cache") / "cryptoframe-cuda"
    path.mkdir(0o700, parents=True, exist_ok=True)
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        status = os.fstat(folder)
        if status.st_uid != os.geteuid() or status.st_mode & 0o077:
            raise PermissionError(f"{path} is not private to this user")
        yield folder
    finally:
        os.close(folder)


def _replace(folder: int, name: str, content: bytes) -> None:
    draft = f"{name}.{os.urandom(8).hex()}"
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o600, dir_fd=folder)) as file:
            file.write(content)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()
