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
    """The file gets its name, durably, only when the block ends without an error.

    Where Linux allows, it has no name at all until then, so that even SIGKILL leaves nothing.
    """
    require_writable(path, overwrite)
    target = Path(os.path.realpath(path))
    partial = target.with_name(PARTIAL_PREFIX + os.urandom(8).hex())
    with file_errors("write", path):
        mode = 0o600 if private else 0o666
        with suppress(FileNotFoundError):
            mode &= target.stat().st_mode  # what it replaces may have been kept private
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
    with suppress(OSError):  # not every folder can be read or synced, and the file is there by now
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def output_path(name: str | os.PathLike[str]) -> Path:
    """`Path` would drop a final slash, and so make a file where a folder was meant."""
    if os.fspath(name).endswith("/"):
        raise InvalidInput(f"cannot write {name}: give the file's name, not a folder's")
    return Path(name)


def require_writable(path: Path, overwrite: bool) -> None:
    """To be asked before any work is done. The last word is `atomic_write`'s."""
    with file_errors("write", path):
        if not os.path.lexists(path):
            path.parent.stat()
        elif path.exists() and not stat.S_ISREG(path.stat().st_mode):
            raise InvalidInput(f"cannot write {path}: it is not a regular file")
        elif not overwrite:
            raise FileExistsError


@contextmanager
def file_errors(verb: str, path: object) -> Iterator[None]:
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
    """An open file, and a path by which it can be linked."""
    if hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir():
        with suppress(OSError):
            descriptor = os.open(partial.parent, os.O_TMPFILE | os.O_WRONLY, mode)
            return descriptor, Path(f"/proc/self/fd/{descriptor}")
    return os.open(partial, os.O_CREAT | os.O_EXCL | os.O_WRONLY, mode), partial


def _publish(descriptor: int, source: Path, partial: Path, target: Path, overwrite: bool) -> None:
    """Linking refuses a name that is taken, even one taken a moment ago; renaming replaces it."""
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
