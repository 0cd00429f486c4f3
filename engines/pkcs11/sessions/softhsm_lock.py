"""File locks that keep SoftHSM's files sound while several processes use them.

SoftHSM rewrites a token's file at each login, and a process that reads the file meanwhile sees no
token. A process that stores an object can also overlook one that another stored at the same moment.
The locks are on SoftHSM's own folders, which every user and container that shares a token can open.
"""

import os
import re
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from ..._common.file_lock import file_lock

_CONFIGURATIONS = "~/.config/softhsm2/softhsm2.conf", "/etc/softhsm/softhsm2.conf"


def tokens_folder() -> Path | None:
    """Return the folder in which SoftHSM keeps its tokens, if SoftHSM is configured here."""
    for name in filter(None, (os.environ.get("SOFTHSM2_CONF"), *_CONFIGURATIONS)):
        with suppress(OSError, RuntimeError):
            text = os.fsdecode(Path(name).expanduser().read_bytes())
            setting = re.search(r"(?m)^\s*directories\.tokendir\s*=([^#\n]+)", text)
            return Path(setting[1].strip()) if setting else None
    return None


def token_folder(serial: str) -> Path | None:
    """Return the folder of the SoftHSM token with this serial number, which ends its name."""
    with suppress(OSError):
        folders = parent.iterdir() if (parent := tokens_folder()) else ()
        return next((each for each in folders if each.name.replace("-", "")[16:] == serial), None)
    return None


def folder_lock(
    folder: Path | None, timeout: float, *, shared: bool = False
) -> AbstractContextManager[None]:
    """Lock a folder, if there is one. After `timeout` seconds the work goes ahead unlocked."""
    return file_lock(folder, timeout, shared=shared, required=False) if folder else nullcontext()
