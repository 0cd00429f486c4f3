"""The server's log, which clients cannot flood."""

import logging
import threading
import time

_WINDOW_SECONDS = 60
_MAX_MESSAGES = 30

log = logging.getLogger(__package__)


class RateLimitedLog:
    """Logs each message at most once a minute, and at most 30 different ones."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._logged: set[str] = set()
        self._since = time.monotonic()

    def __call__(self, message: str) -> None:
        with self._lock:
            if time.monotonic() - self._since > _WINDOW_SECONDS:
                self._logged, self._since = set(), time.monotonic()
            if message in self._logged or len(self._logged) >= _MAX_MESSAGES:
                return
            self._logged.add(message)
        log.warning("%s", message)


warn = RateLimitedLog()
