"""Locks between this user's processes on one machine.

They are files in a folder that only the user can open, so no other program holds them by chance.
They are a precaution: if one cannot be had in time, the work goes ahead without it.
"""

import hashlib
import os
import stat
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from ..._common.file_lock import file_lock


def process_lock(
    subject: object, timeout: float, *, shared: bool = False
) -> AbstractContextManager[None]:
    """Lock a subject, which every process must spell with the same `repr`."""
    folder = Path(f"/tmp/cryptoframe-locks-{os.geteuid()}")  # processes may disagree about TMPDIR
    with suppress(OSError):
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
        if status.st_uid == os.geteuid() and stat.S_ISDIR(status.st_mode):
            path = folder / hashlib.sha256(ascii(subject).encode()).hexdigest()[:16]
            path.touch()
            return file_lock(path, timeout, shared=shared, required=False)
    return nullcontext()
