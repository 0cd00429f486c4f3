"""What all clients share: the token's description, PIN, objects and mechanisms."""

import hashlib
import hmac
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable
from importlib.metadata import version
from urllib.parse import quote

import cryptoframe as cf
from cryptoframe_engines.pkcs11.uri import OBJECT_TYPES
from pkcs11 import Attribute, SlotFlag, TokenFlag

from . import _limits, _mechanisms
from ._log import log, warn
from ._objects import TokenObject
from ._protocol import CKR, CallError, padded, ulongs
from ._refresher import Refresher

SLOT = 1
LABEL_BYTES = 32
MAX_PIN_BYTES = 255

_MANUFACTURER = "cryptoframe"
_CRYPTOKI_VERSION = bytes([2, 40])
_UNAVAILABLE = (1 << 64) - 1
_URI_TYPES: dict[object, str] = {number: name for name, number in OBJECT_TYPES.items()}


class Pin:
    def __init__(self, pin: bytes) -> None:
        # Digests are compared, so that the comparison's time hides the PIN's length too.
        self._digest, self._lock = hashlib.sha256(pin).digest(), threading.Lock()
        self.wrong_guesses = 0

    def check(self, guess: bytes) -> None:
        """Raise if the PIN is wrong, after which all logins wait for a while.

        Delaying only the answer would not slow an attacker, who could hang up and connect again.
        """
        if not self._lock.acquire(timeout=_limits.LOGIN_QUEUE_SECONDS):
            raise CallError(CKR.FUNCTION_FAILED, "logins are queued behind too many wrong PINs")
        try:
            if not hmac.compare_digest(hashlib.sha256(guess).digest(), self._digest):
                self.wrong_guesses += 1
                time.sleep(_limits.WRONG_PIN_SECONDS)
                raise CallError(CKR.PIN_INCORRECT, "a client gave a wrong PIN")
        finally:
            self._lock.release()


class ServedToken:
    def __init__(
        self, engine: cf.Engine, read: Callable[[], list[TokenObject]], label: str, pin: Pin | None
    ) -> None:
        """`read` returns the objects that there are now."""
        self.engine, self.label, self.pin, self._read = engine, label, pin, read
        self.objects: dict[int, TokenObject] = {}
        self.mechanisms: dict[int, bytes] = {}
        self.refresher, self._pinger = Refresher(self._update), Refresher(self._ping)
        self._answered = False
        # Handles are kept after their objects go, so that none is reused for another object.
        self._handles: dict[Hashable, int] = {}
        self._version = bytes(int(part) for part in version("cryptoframe").split(".")[:2])
        self._update()

    def library_info(self) -> bytes:
        names = padded(_MANUFACTURER, 32) + ulongs(0) + padded("cryptoframe serve", 32)
        return _CRYPTOKI_VERSION + names + self._version

    def slot_info(self) -> bytes:
        names = padded(self.engine.name, 64) + padded(_MANUFACTURER, 32)
        return names + ulongs(SlotFlag.TOKEN_PRESENT) + 2 * self._version

    def info(self, sessions: int, read_write_sessions: int, session_keys: bool) -> bytes:
        flags = TokenFlag.TOKEN_INITIALIZED | TokenFlag.RNG
        # pkcs11-provider puts session keys only on a token that is writable and has a login.
        flags |= TokenFlag.LOGIN_REQUIRED if session_keys else TokenFlag.WRITE_PROTECTED
        if self.pin:
            flags |= TokenFlag.LOGIN_REQUIRED | TokenFlag.USER_PIN_INITIALIZED
        serial = hashlib.sha256(self.label.encode()).hexdigest()  # so a full URI outlives a restart
        most = _limits.SESSIONS_PER_CLIENT
        return b"".join(
            [
                padded(self.label, LABEL_BYTES) + padded(_MANUFACTURER, 32),
                padded("serve", 16) + padded(serial, 16),
                ulongs(flags, most, sessions, most, read_write_sessions, MAX_PIN_BYTES, 1),
                ulongs(*[_UNAVAILABLE] * 4),  # its memory
                2 * self._version + padded("", 16),
            ]
        )

    def random(self, size: int) -> bytes:
        """Use the engine's generator, or the operating system's if it has none."""
        try:
            return self.engine.random(size)
        except cf.Unsupported:
            return os.urandom(size)

    def engine_is_up(self) -> bool:
        """Ping the engine. One that does not answer promptly counts as down."""
        return self._pinger.refresh() and self._answered

    def _ping(self) -> None:
        try:
            self.engine.ping()
            self._answered = True
        except cf.Error as error:
            self._answered = False
            warn(str(error))

    def _update(self) -> None:
        objects, copies = {}, Counter[Hashable]()
        for each in self._read():
            copies[each.identity] += 1  # an engine may have one key under two labels
            identity = each.identity, copies[each.identity]
            objects[self._handles.setdefault(identity, len(self._handles) + 1)] = each
        if objects == self.objects:
            return
        before, after = (dict.fromkeys(map(self._uri, o.values())) for o in (self.objects, objects))
        self.mechanisms, self.objects = _mechanisms.describe(objects.values()), objects
        _mechanisms.prepare.cache_clear()
        for uri in before | after:
            if (uri in before) != (uri in after):
                log.info("%s %s", "serving" if uri in after else "no longer serving", uri)

    def _uri(self, found: TokenObject) -> str:
        names = f"token={quote(self.label, safe='')};object={quote(found.label, safe='')}"
        return f"pkcs11:{names};type={_URI_TYPES[found.attributes[Attribute.CLASS]]}"
