"""An advisory lock on a file or folder, between processes and between threads."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

import cryptoframe as cf

_POLL_SECONDS = 0.002


@contextmanager
def file_lock(
    path: os.PathLike[str], timeout: float, *, shared: bool = False, required: bool = True
) -> Iterator[None]:
    """Hold `flock` on a path that exists. The kernel frees the lock of a process that dies.

    If the lock is `required`, this raises `EngineUnavailable` after `timeout` seconds, and
    `OSError` if the path cannot be locked. Otherwise the block then runs without the lock.
    """
    try:
        import fcntl
    except ImportError:
        raise cf.Unsupported("locking a file needs a POSIX system, such as Linux") from None

    def acquire(descriptor: int) -> None:
        deadline = time.monotonic() + timeout
        while True:
            with suppress(BlockingIOError):
                mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
                return fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
            if time.monotonic() >= deadline:
                raise cf.EngineUnavailable(
                    f"another process has had {path} locked for {timeout:g} s"
                )
            time.sleep(_POLL_SECONDS)

    descriptor = None
    try:
        with nullcontext() if required else suppress(OSError, cf.EngineUnavailable):
            descriptor = os.open(path, os.O_RDONLY)
            acquire(descriptor)
        yield
    finally:
        if descriptor is not None:
            try:  # closing would not unlock it while a forked child shares the descriptor
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            except OSError:
                pass
            finally:
                os.close(descriptor)
