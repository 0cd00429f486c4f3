"""The server's log, which clients cannot flood."""

import logging
import time
from functools import lru_cache

_MAX_MESSAGES = 30

log = logging.getLogger(__package__)


def warn(message: str) -> None:
    """Log each message at most once a minute, and at most 30 different ones."""
    logged = _logged_during(time.monotonic() // 60)
    if message not in logged and len(logged) < _MAX_MESSAGES:
        logged.add(message)
        log.warning("%s", message)


@lru_cache(maxsize=1)
def _logged_during(minute: float) -> set[str]:
    return set()
