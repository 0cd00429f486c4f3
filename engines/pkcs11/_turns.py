"""Taking turns with this machine's other processes. Call outside the module's gate.

The locks are on the module's file and folder, which every user of the module can open. Anybody
could hold them, so they are only a courtesy: after a while, the work goes ahead regardless.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

_POLL_SECONDS = 0.002


def to_name_a_key(module: Path) -> AbstractContextManager[None]:
    """PKCS#11 cannot reserve a label, and SoftHSM overlooks what others store while it stores."""
    return _turn(module, patience=30.0)


def to_connect(module: Path) -> AbstractContextManager[None]:
    """SoftHSM rewrites a token's file at each login, and a process that reads it sees no token."""
    return _turn(module.resolve().parent, patience=5.0)


@contextmanager
def _turn(path: Path, patience: float) -> Iterator[None]:
    with ExitStack() as held:
        with suppress(OSError):
            file = os.open(path, os.O_RDONLY)
            held.callback(os.close, file)
            deadline = time.monotonic() + patience
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    # Closing would not unlock it if a forked child shared the file.
                    held.callback(fcntl.flock, file, fcntl.LOCK_UN)
                    break
                time.sleep(_POLL_SECONDS)
        yield
