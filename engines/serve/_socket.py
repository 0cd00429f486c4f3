"""The listening socket, and its file."""

import errno
import os
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import cryptoframe as cf

_MOST_PATH_BYTES = 107


@contextmanager
def listening(path: Path, group: int | None = None) -> Iterator[socket.socket]:
    """Open to its owner and to `group` alone, from the first instant. Removed afterwards."""
    if len(os.fsencode(path)) > _MOST_PATH_BYTES:
        raise cf.InvalidInput(f"{path} is too long for a socket: at most {_MOST_PATH_BYTES} bytes")
    with socket.socket(socket.AF_UNIX) as listener:
        with _explained(f"cannot listen on {path}"):
            _remove_stale(path)
            umask = os.umask(0o177 if group is None else 0o117)
            try:
                listener.bind(os.fspath(path))
            finally:
                os.umask(umask)
        ours = path.lstat()
        try:
            if group is not None:
                with _explained(f"cannot give {path} to that group"):
                    os.chown(path, -1, group, follow_symlinks=False)
            listener.listen(socket.SOMAXCONN)
            yield listener
        finally:
            with suppress(OSError):
                if os.path.samestat(path.lstat(), ours):  # and not a later server's
                    path.unlink()


def _remove_stale(path: Path) -> None:
    """What a killed server left, and nothing else."""
    try:
        mode = path.lstat().st_mode
    except FileNotFoundError:
        return
    if not stat.S_ISSOCK(mode):
        raise FileExistsError(errno.EEXIST, "it exists, and is not a socket")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(os.fspath(path))
        except ConnectionRefusedError:
            path.unlink()
            return
        except BlockingIOError:
            pass
    raise FileExistsError(errno.EEXIST, "another server is listening there")


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cf.InvalidInput(f"{what}: {error.strerror}") from None
