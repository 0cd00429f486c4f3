"""Surviving `fork`, which copies every lock but only one thread."""

import os
import time
import weakref
from typing import Protocol

_THREAD_EXIT_SECONDS = 0.02


class Resettable(Protocol):
    def reset(self) -> None: ...


_registered: weakref.WeakValueDictionary[int, Resettable] = weakref.WeakValueDictionary()
_no_fork_before = 0.0


def reset_after_fork(owner: Resettable) -> None:
    """Call `owner.reset()` in every forked child, for as long as `owner` exists."""
    _registered[id(owner)] = owner


def note_thread_ending() -> None:
    """Hold back `fork` while this thread ends: OpenSSL then cleans up after it, under a lock."""
    global _no_fork_before
    _no_fork_before = time.monotonic() + _THREAD_EXIT_SECONDS


def _wait_for_ending_threads() -> None:
    if (remaining := _no_fork_before - time.monotonic()) > 0:
        time.sleep(remaining)


def _reset_all() -> None:
    for owner in list(_registered.values()):
        owner.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_ending_threads, after_in_child=_reset_all)
