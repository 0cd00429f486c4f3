"""Killing a process just before one of its calls to a token."""

import os
import signal
import warnings
from itertools import count

from cryptoframe_engines.pkcs11.cryptoki import Cryptoki


def dies(work):
    """Run `work` in a child process, and return whether it was killed. It must not fail."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return bool(status)
    try:
        os._exit(work() or 0)
    finally:
        os._exit(1)


def kill_before(calls, position):
    """Kill this process when it has made `position` of these calls and begins another."""
    made = count()

    def killing(call):
        def kill_or_call(*arguments):
            if next(made) == position:
                os.kill(os.getpid(), signal.SIGKILL)
            return call(*arguments)

        return kill_or_call

    for name in calls:
        setattr(Cryptoki, name, killing(getattr(Cryptoki, name)))
