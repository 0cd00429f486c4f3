"""Surviving `fork`, which copies every lock but only one thread."""

import os
import weakref
from typing import Protocol


class Resettable(Protocol):
    def reset(self) -> None: ...


_registered: weakref.WeakValueDictionary[int, Resettable] = weakref.WeakValueDictionary()


def reset_after_fork(owner: Resettable) -> None:
    """Call `owner.reset()` in every forked child, for as long as `owner` exists."""
    _registered[id(owner)] = owner


def _reset_all() -> None:
    for owner in list(_registered.values()):
        owner.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
