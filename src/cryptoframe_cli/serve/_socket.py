"""The listening socket, and its file."""

import errno
import fcntl
import os
import socket
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import cryptoframe as cf

_MOST_PATH_BYTES = 107
_TURN_SECONDS = 3


@contextmanager
def listening(path: Path, group: int | None = None) -> Iterator[socket.socket]:
    """Open to its owner and to `group` alone, from the first instant. Removed afterwards."""
    if len(os.fsencode(path)) > _MOST_PATH_BYTES:
        raise cf.InvalidInput(f"{path} is too long for a socket: at most {_MOST_PATH_BYTES} bytes")
    with socket.socket(socket.AF_UNIX) as listener, ExitStack() as afterwards:
        with _turn_in(path.parent), _explained(f"cannot listen on {path}"):
            _remove_stale(path)
            umask = os.umask(0o177 if group is None else 0o117)
            try:
                listener.bind(os.fspath(path))
            finally:
                os.umask(umask)
            afterwards.callback(_remove_ours, path, path.lstat())
            if group is not None:
                with _explained(f"cannot give {path} to that group"):
                    os.chown(path, -1, group, follow_symlinks=False)
            listener.listen(socket.SOMAXCONN)
        yield listener


@contextmanager
def _turn_in(folder: Path) -> Iterator[None]:
    """Of two servers that start together, each could take the other's new socket for a stale one.

    Anyone who can read the folder can hold its lock, so the wait for it is short.
    """
    with ExitStack() as held:
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            held.callback(os.close, descriptor)
            deadline = time.monotonic() + _TURN_SECONDS
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.005)
        yield


def _remove_ours(path: Path, ours: os.stat_result) -> None:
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
