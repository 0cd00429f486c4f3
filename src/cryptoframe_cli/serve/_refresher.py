"""Looking for changes to the engine's keys, in the background and at a limited rate."""

import threading
import time
from collections.abc import Callable
from math import inf

import cryptoframe as cf
from cryptoframe.tools import start_thread

from . import _limits
from ._log import warn


class Refresher:
    """Runs `update` on a thread of its own, one run at a time."""

    def __init__(self, update: Callable[[], None]) -> None:
        self._update = update
        self._lock = threading.Lock()
        self._finished = threading.Event()
        self._finished.set()
        self._started, self._not_before = time.monotonic(), -inf

    def refresh(self) -> bool:
        """Wait for a fresh run, if the rate limit allows one. Return False if it takes too long."""
        asked = time.monotonic()
        for _ in range(2):  # a run that is already under way may have missed the change
            finished, started = self._start_unless_since(asked)
            finished.wait(started + _limits.REFRESH_WAIT_SECONDS - time.monotonic())
        return finished.is_set()

    def poll(self) -> None:
        """Start a run if there has been none for a while, so that a deleted key stops working."""
        self._start_unless_since(time.monotonic() - _limits.REFRESH_INTERVAL_SECONDS)

    def _start_unless_since(self, moment: float) -> tuple[threading.Event, float]:
        with self._lock:
            now = time.monotonic()
            if self._started < moment and now >= self._not_before and self._finished.is_set():
                self._finished, self._started = threading.Event(), now
                if not start_thread(self._run):
                    self._finished.set()
            return self._finished, self._started

    def _run(self) -> None:
        try:
            self._update()
        except cf.Closed:
            return
        except cf.Error as error:
            warn(f"cannot list the engine's keys, so serving those last seen: {error}")
        finally:
            # A token bucket: runs may take a share of the time, after a burst.
            share, burst = _limits.REFRESH_SHARE, _limits.REFRESH_BURST_SECONDS
            seconds = min(time.monotonic() - self._started, _limits.REFRESH_WAIT_SECONDS)
            earliest = max(self._not_before, self._started - burst / share)
            self._not_before = earliest + seconds / share
            self._finished.set()
