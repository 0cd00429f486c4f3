"""Surviving `fork`, which copies every lock but only one thread."""

import os
import threading
import weakref

from ._gate import Gate


class ForkGate(Gate):
    """A gate that is emptied for `fork`: a native lock that was held would hang the child."""

    def __init__(self) -> None:
        super().__init__()
        self.forked_mid_call = False
        with _forking:
            _gates.add(self)


_gates: weakref.WeakSet[ForkGate] = weakref.WeakSet()
_forking = threading.RLock()
_emptied: list[ForkGate] = []


def _before() -> None:
    _forking.acquire()
    _emptied.extend(gate for gate in _gates if gate.shut())


def _in_parent() -> None:
    while _emptied:
        _emptied.pop().reopen()
    _forking.release()


def _in_child() -> None:
    global _forking
    _forking = threading.RLock()
    for gate in _gates:
        gate.forked_mid_call |= gate not in _emptied
        gate.reset()
    _emptied.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
