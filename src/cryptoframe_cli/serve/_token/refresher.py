"""Looking for changes to the engine's keys, in the background and at a limited rate."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf

import cryptoframe as cf

from .. import _limits
from .._log import warn


class Refresher:
    """Runs `update` on a thread of its own, one run at a time."""

    def __init__(self, update: Callable[[], None]) -> None:
        self._update = update
        self._lock = threading.Lock()
        self._thread = threading.Thread()
        self._started, self._not_before = time.monotonic(), -inf

    def refresh(self) -> None:
        """Wait for a run that starts after this call, unless the engine is slow or overworked."""
        asked = time.monotonic()
        for _ in range(2):  # a run that is already under way may have missed the change
            thread, started = self._start_unless_since(asked)
            if thread.is_alive():
                thread.join(max(0.0, started + _limits.REFRESH_WAIT_SECONDS - time.monotonic()))

    def poll(self) -> None:
        """Start a run if there has been none for a while, so that a deleted key stops working."""
        self._start_unless_since(time.monotonic() - _limits.REFRESH_INTERVAL_SECONDS)

    def _start_unless_since(self, moment: float) -> tuple[threading.Thread, float]:
        with self._lock:
            now = time.monotonic()
            if self._started < moment and now >= self._not_before and not self._thread.is_alive():
                self._thread, self._started = threading.Thread(target=self._run, daemon=True), now
                with suppress(RuntimeError):  # out of threads, until a client leaves
                    self._thread.start()
            return self._thread, self._started

    def _run(self) -> None:
        try:
            self._update()
        except cf.Closed:
            return
        except cf.Error as error:
            warn(f"cannot list the engine's keys, so serving those last seen: {error}")
        # A token bucket: runs may take a share of the time, after a burst.
        share, burst = _limits.REFRESH_SHARE, _limits.REFRESH_BURST_SECONDS
        seconds = min(time.monotonic() - self._started, _limits.REFRESH_WAIT_SECONDS)
        self._not_before = max(self._not_before, self._started - burst / share) + seconds / share
