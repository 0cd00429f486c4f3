"""The server's log, which clients cannot flood."""

import logging
import threading
import time

_WINDOW_SECONDS = 60
_MOST_MESSAGES = 30

log = logging.getLogger(__package__)


class Complaints:
    """Logs each message once a minute, and only so many different ones."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._said: set[str] = set()
        self._since = time.monotonic()

    def __call__(self, message: str) -> None:
        with self._lock:
            if time.monotonic() - self._since > _WINDOW_SECONDS:
                self._said, self._since = set(), time.monotonic()
            if message in self._said or len(self._said) >= _MOST_MESSAGES:
                return
            self._said.add(message)
        log.warning("%s", message)


complain = Complaints()
