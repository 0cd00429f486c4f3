"""The listening socket, and its file."""

import os
import socket
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import cryptoframe as cf
from cryptoframe.provider import file_errors
from cryptoframe_engines._common.file_lock import file_lock

_MAX_PATH_BYTES = 107
_LOCK_SECONDS = 3  # short, since anyone who can read the folder can hold its lock


@contextmanager
def listening(path: Path, group: int | None = None) -> Iterator[socket.socket]:
    """Listen on a socket that only its owner and `group` can ever open, and remove it after."""
    if len(os.fsencode(path)) > _MAX_PATH_BYTES:
        raise cf.InvalidInput(f"{path} is too long for a socket: at most {_MAX_PATH_BYTES} bytes")
    with socket.socket(socket.AF_UNIX) as listener, ExitStack() as afterwards:
        # Of two servers that start together, each could take the other's socket for a stale one.
        lock = file_lock(path.parent, _LOCK_SECONDS, required=False)
        with lock, file_errors("listen on", path):
            _remove_stale(path)
            umask = os.umask(0o177 if group is None else 0o117)
            try:
                listener.bind(os.fspath(path))
            finally:
                os.umask(umask)
            afterwards.callback(_remove_ours, path, path.lstat())
            if group is not None:
                with file_errors("change the group of", path):
                    os.chown(path, -1, group, follow_symlinks=False)
            listener.listen(socket.SOMAXCONN)
        yield listener


def _remove_ours(path: Path, ours: os.stat_result) -> None:
    with suppress(OSError):
        if os.path.samestat(path.lstat(), ours):  # and not a later server's
            path.unlink()


def _remove_stale(path: Path) -> None:
    """Remove a socket that a killed server left, and nothing else."""
    try:
        mode = path.lstat().st_mode
    except FileNotFoundError:
        return
    if not stat.S_ISSOCK(mode):
        raise cf.InvalidInput(f"{path} exists, and is not a socket")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(os.fspath(path))
        except ConnectionRefusedError:
            path.unlink()
            return
        except BlockingIOError:
            pass
    raise cf.InvalidInput(f"another server is listening on {path}")
