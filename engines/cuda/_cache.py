"""A disk cache of compiled kernels. They handle keys, so its folder must be private."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import cryptoframe as cf
from cryptoframe.provider import atomic_write

_CHECKSUM_BYTES = 32
_log = logging.getLogger("cryptoframe.cuda")


def cached(name: str, make: Callable[[], bytes]) -> bytes:
    """Return what is stored under `name`, or else store and return `make()`."""
    with suppress(OSError, RuntimeError), _private_folder() as folder:
        with (folder / name).open("rb") as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        if checksum == _checksum(name, content):
            return content
    content = make()
    try:
        with (
            _private_folder() as folder,
            atomic_write(folder / name, overwrite=True, private=True) as file,
        ):
            file.write(_checksum(name, content) + content)
    except (OSError, cf.Error, RuntimeError) as error:  # `Path.home` may raise RuntimeError.
        _log.warning("the CUDA kernels will be compiled again next time: %s", error)
    return content


@contextmanager
def _private_folder() -> Iterator[Path]:
    """Yield the folder's path through its descriptor, so nobody can swap it after the check."""
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    path = (base if base.is_absolute() else Path.home() / ".cache") / "cryptoframe-cuda"
    path.mkdir(0o700, parents=True, exist_ok=True)
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        status = os.fstat(folder)
        if status.st_uid != os.geteuid() or status.st_mode & 0o077:
            raise PermissionError(f"{path} is not private to this user")
        yield Path(f"/proc/self/fd/{folder}")
    finally:
        os.close(folder)


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()
