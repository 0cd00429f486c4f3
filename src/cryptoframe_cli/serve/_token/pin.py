"""The token's own PIN."""

import hmac
import os
import threading
import time

from .. import _limits
from .._protocol.codes import CKR, CallError


class Pin:
    def __init__(self, pin: bytes) -> None:
        self._key = os.urandom(32)
        self._expected = self._fingerprint(pin)
        self._lock = threading.Lock()
        self.wrong_guesses = 0

    def check(self, guess: bytes) -> None:
        """Raise if the PIN is wrong, after which all logins wait for a while.

        Delaying only the answer would not slow an attacker, who could hang up and connect again.
        """
        if not self._lock.acquire(timeout=_limits.LOGIN_QUEUE_SECONDS):
            raise CallError(CKR.FUNCTION_FAILED, "logins are queued behind too many wrong PINs")
        try:
            if not hmac.compare_digest(self._fingerprint(guess), self._expected):
                self.wrong_guesses += 1
                time.sleep(_limits.WRONG_PIN_SECONDS)
                raise CallError(CKR.PIN_INCORRECT, "a client gave a wrong PIN")
        finally:
            self._lock.release()

    def _fingerprint(self, pin: bytes) -> bytes:
        """Hash to a fixed length, so that the comparison's time hides the PIN's length too."""
        return hmac.digest(self._key, pin, "sha256")
