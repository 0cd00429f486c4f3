"""The simulated device: arithmetic units, and a queue in front of them."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import gmpy2

import cryptoframe as cf

from .._common.fork import reset_in_child


@dataclass(frozen=True)
class Profile:
    description: str
    units: int
    queue_length: int
    max_rsa_bits: int
    max_dsa_bits: int


# The T1 has one unit in each of its 8 cores. Solaris's ncp driver gives each a ring of 512
# descriptors, and takes RSA up to 2048 bits and DSA up to 1024.
PROFILES = {"t1": Profile("UltraSPARC T1", 8, 8 * 512, 2048, 1024)}


class Device:
    """Each unit serves one caller at a time. The others wait, first come first served."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.reset()
        reset_in_child(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._idle = self.profile.units
        self._queue: deque[threading.Event] = deque()

    @contextmanager
    def unit(self) -> Iterator[None]:
        """Occupy a unit. The GIL is released for the arithmetic, so units do work in parallel."""
        self._acquire()
        try:
            with gmpy2.context(allow_release_gil=True):  # the setting is per thread
                yield
        finally:
            self._release()

    def _acquire(self) -> None:
        with self._lock:
            if self._idle:
                self._idle -= 1
                return
            if len(self._queue) >= self.profile.queue_length:
                raise cf.EngineUnavailable("the device's queue is full; try again")
            turn = threading.Event()
            self._queue.append(turn)
        try:
            turn.wait()
        except BaseException:
            with self._lock:
                granted = turn.is_set()
                if not granted:
                    self._queue.remove(turn)
            if granted:
                self._release()
            raise

    def _release(self) -> None:
        with self._lock:
            if self._queue:
                self._queue.popleft().set()
            else:
                self._idle += 1
