"""The token's own PIN."""

import hmac
import os
import threading
import time

from . import _limits
from ._codes import CKR, Refusal


class Pin:
    def __init__(self, pin: bytes) -> None:
        self._pepper = os.urandom(32)
        self._expected = self._fingerprint(pin)
        self._turn = threading.Lock()
        self.wrong_guesses = 0

    def check(self, guess: bytes) -> None:
        """After a wrong PIN, no client's is looked at for a while.

        Delaying only the wrong guess's answer would slow nobody: a guesser would take a moment's
        silence for a no, and connect again.
        """
        if not self._turn.acquire(timeout=_limits.LOGIN_QUEUE_SECONDS):
            raise Refusal(CKR.FUNCTION_FAILED, "logins are queued behind too many wrong PINs")
        try:
            if not hmac.compare_digest(self._fingerprint(guess), self._expected):
                self.wrong_guesses += 1
                time.sleep(_limits.WRONG_PIN_SECONDS)
                raise Refusal(CKR.PIN_INCORRECT, "a client gave a wrong PIN")
        finally:
            self._turn.release()

    def _fingerprint(self, pin: bytes) -> bytes:
        """Of one length, so that the comparison's time hides the PIN's length too."""
        return hmac.digest(self._pepper, pin, "sha256")
