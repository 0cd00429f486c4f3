"""Output files that appear whole or not at all."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from .._errors import Error, InvalidInput, PermissionDenied, raised_by_signal_handler

PARTIAL_PREFIX = ".cryptoframe-partial-"
_CALLERS_FAULT = (errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)


@contextmanager
def atomic_write(path: Path, *, overwrite: bool, private: bool = False) -> Iterator[BinaryIO]:
    """Open a file for writing, which appears under its name only if the block ends without error.

    Where Linux allows, the file has no name until then, so that even SIGKILL leaves nothing. It is
    synced to the disk. A `private` file has the mode 0600.
    """
    require_writable(path, overwrite)
    target = Path(os.path.realpath(path))
    partial = target.with_name(PARTIAL_PREFIX + os.urandom(8).hex())
    with file_errors("write", path):
        mode = 0o600 if private else 0o666
        with suppress(FileNotFoundError):
            mode &= target.stat().st_mode  # The file that is replaced may have been private.
        try:
            descriptor, source = _create(partial, mode)
            with os.fdopen(descriptor, "wb") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
                _publish(descriptor, source, partial, target, overwrite)
        finally:
            with suppress(OSError):
                partial.unlink()
    with suppress(OSError):  # Not every folder can be synced, and the file is there by now.
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def output_path(name: str | os.PathLike[str]) -> Path:
    """Refuse a name that ends in a slash, which `Path` would drop, and return the path."""
    if os.fspath(name).endswith("/"):
        raise InvalidInput(f"cannot write {name}: give the file's name, not a folder's")
    return Path(name)


def require_writable(path: Path, overwrite: bool) -> None:
    """Raise now what `atomic_write` would raise later, so that no work is wasted."""
    with file_errors("write", path):
        if not os.path.lexists(path):
            path.parent.stat()
        elif path.exists() and not stat.S_ISREG(path.stat().st_mode):
            raise InvalidInput(f"cannot write {path}: it is not a regular file")
        elif not overwrite:
            raise FileExistsError


@contextmanager
def file_errors(verb: str, path: object) -> Iterator[None]:
    """Turn an `OSError` in the block into an `Error` that says "cannot VERB PATH"."""
    if "\0" in str(path):
        raise InvalidInput(f"cannot {verb} a path that has a NUL in it")
    try:
        yield
    except FileExistsError:
        raise InvalidInput(
            f"{path} exists", hint="choose another name, or ask to overwrite it", needs="overwrite"
        ) from None
    except OSError as error:
        if raised_by_signal_handler(error):  # such as an alarm's TimeoutError
            raise
        kind = InvalidInput if error.errno in _CALLERS_FAULT else Error
        kind = PermissionDenied if isinstance(error, PermissionError) else kind
        raise kind(f"cannot {verb} {path}: {error.strerror or error}") from error


def _create(partial: Path, mode: int) -> tuple[int, Path]:
    """Return a new file's descriptor, and a path by which the file can be linked."""
    if hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir():
        with suppress(OSError):
            descriptor = os.open(partial.parent, os.O_TMPFILE | os.O_WRONLY, mode)
            return descriptor, Path(f"/proc/self/fd/{descriptor}")
    return os.open(partial, os.O_CREAT | os.O_EXCL | os.O_WRONLY, mode), partial


def _publish(descriptor: int, source: Path, partial: Path, target: Path, overwrite: bool) -> None:
    """Name the file: by linking, which refuses a taken name, or by renaming to overwrite."""
    try:
        # Absolute paths ignore src_dir_fd, but only with one does Python follow /proc's link.
        os.link(source, target, src_dir_fd=descriptor)
        return
    except FileExistsError:
        if not overwrite:
            raise
    except OSError:  # FAT and some network file systems have no links
        if source != partial:
            raise
        require_writable(target, overwrite)
    if source != partial:
        os.link(source, partial, src_dir_fd=descriptor)
    partial.replace(target)
