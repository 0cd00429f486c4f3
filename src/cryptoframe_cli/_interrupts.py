"""Stopping a command with Ctrl-C, SIGTERM or SIGHUP, even while a token does not answer."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cryptoframe.tools import start_thread

from ._output import warn

INTERRUPTED = 130

_GRACE_SECONDS = 4


@contextmanager
def interruptible() -> Iterator[None]:
    """Turn the signals into `KeyboardInterrupt`, so that unfinished files and keys are removed.

    Python runs a handler only once a native call has returned, which may be never. So a thread
    ends the process if the block is still running a few seconds after the signal.
    """
    for name in ("SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    signals, notifier = socket.socketpair()
    notifier.setblocking(False)
    finished = threading.Event()

    def watch() -> None:
        with signals:
            while received := signals.recv(1):
                stops = signal.getsignal(received[0]) is signal.default_int_handler
                if stops and not finished.wait(_GRACE_SECONDS):
                    warn("interrupted while the engine was not answering")
                    os._exit(INTERRUPTED)

    start_thread(watch, native=True)
    before = signal.set_wakeup_fd(notifier.fileno())
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        finished.set()
        notifier.close()
