"""Getting a PIN and logging in, without locking the token by repeating a wrong PIN."""

import hmac
import os
from collections.abc import Callable, Hashable
from enum import IntEnum
from pathlib import Path

import cryptoframe as cf
from cryptoframe._concurrency import Lock, reset_after_fork
from cryptoframe.provider import as_password, read_secret
from pkcs11 import TokenFlag

from ..cryptoki import CKR, CryptokiError, SessionHandle
from ..uri import Location, TokenIdentity, absolute
from .module import Module, log

Pin = str | bytes | Callable[[], str | bytes]
Ask = Callable[[str], str | bytes | None]

_NO_LOGIN_CODES = CKR.FUNCTION_NOT_SUPPORTED, CKR.USER_PIN_NOT_INITIALIZED, CKR.USER_TYPE_INVALID
_PEPPER = os.urandom(32)

# Rejected PINs are remembered for good, so that opening engines in a loop cannot lock a token.
_rejected: set[tuple[Hashable, bool, bytes]] = set()


class User(IntEnum):
    SECURITY_OFFICER = 0
    NORMAL = 1
    CONTEXT_SPECIFIC = 2


class Credentials:
    """One engine's way to get its PIN. A file or a callback is asked anew at each login."""

    def __init__(
        self, pin: Pin | None, source: Location | None, allow_final_try: bool, ask: Ask | None
    ) -> None:
        if not (pin is None or isinstance(pin, str | bytes | bytearray) or callable(pin)):
            raise TypeError(f"pin must be str, bytes or a function, not {type(pin).__name__}")
        self._pin, self._ask = pin, ask
        self._file = None if source is None else _pin_file(source)
        self.allow_final_try = allow_final_try

    @property
    def given(self) -> bool:
        return bool(self._pin or self._file)

    def pin(self, token_label: str, flags: TokenFlag) -> bytes | None:
        """Return the PIN, or None for a PIN pad. This can run the application's code."""
        pin = read_secret(self._file, "pin-source") if self._file else self._pin
        if callable(pin):
            try:
                pin = pin()
            except Exception as error:
                raise cf.AuthenticationFailed(
                    f"the PIN callback raised {type(error).__name__}"
                ) from error
        if pin is None and flags & TokenFlag.PROTECTED_AUTHENTICATION_PATH:
            return None
        if pin is None and self._ask:  # it is kept, since a reconnection may be unattended
            pin = self._pin = as_password(self._ask(f"the PIN of the token {token_label!r}"), "PIN")
        if not (pin := as_password(pin, "PIN")):
            raise cf.AuthenticationFailed(
                f"the token needs a PIN, and {'none was given' if pin is None else 'it is empty'}",
                hint="give pin-source=FILE in the URI, or pin=",
                needs="pin",
            )
        return pin


class Login:
    """One token's login, which the whole process shares."""

    def __init__(self, module: Module, identity: TokenIdentity) -> None:
        self._module, self._token = module, (module, module.init_args, identity)
        self._accepted: bytes | None = None
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = Lock()

    def perform(self, session: SessionHandle, user: User, pin: bytes | None, final: bool) -> None:
        """Log in, inside the module's lock. `final` allows a try that may lock the token."""
        cryptoki = self._module.cryptoki
        with self._lock:  # or several threads could each spend a try on one wrong PIN
            flags = cryptoki.token(session.slot).flags
            self.require_worth_sending(user, pin, flags, final)
            try:
                cryptoki.login(session, user, pin)
            except CryptokiError as error:
                if error.code is CKR.USER_ALREADY_LOGGED_IN and user is not User.SECURITY_OFFICER:
                    self.check_against_accepted(pin)
                    if self._accepted is None:
                        log.warning("other code has logged in, so the PIN was not checked")
                    return
                optional = user is User.NORMAL and not flags & TokenFlag.LOGIN_REQUIRED
                if optional and error.code in _NO_LOGIN_CODES:  # the token has no login
                    return
                if error.is_about_a_pin:
                    self.note_rejected(user, pin)
                if isinstance(failure := error.translated(), cf.AuthenticationFailed):
                    raise failure from None
                raise
            if user is User.NORMAL:
                self._accepted = None if pin is None else _fingerprint(pin)

    def require_worth_sending(
        self, user: User, pin: bytes | None, flags: TokenFlag, allow_final_try: bool
    ) -> None:
        """Refuse a PIN that was rejected before, or that might lock the token."""
        officer = user is User.SECURITY_OFFICER
        if pin is not None and self._entry(user, pin) in _rejected:
            raise cf.AuthenticationFailed(
                "the PIN is wrong: the token has rejected it before, so it was not sent again"
            )
        if officer and flags & TokenFlag.SO_PIN_LOCKED:
            raise cf.AuthenticationFailed("the security officer's PIN is locked")
        if not officer and flags & TokenFlag.USER_PIN_LOCKED:
            raise cf.AuthenticationFailed(
                "the PIN is locked", hint="the security officer can reset it"
            )
        final_try = TokenFlag.SO_PIN_FINAL_TRY if officer else TokenFlag.USER_PIN_FINAL_TRY
        if flags & final_try and not allow_final_try:
            raise cf.AuthenticationFailed(
                "one more wrong PIN would lock the token, so none was sent",
                hint="check the PIN, then open the engine with allow_final_try=True",
                needs="allow_final_try",
            )

    def check_against_accepted(self, pin: bytes | None) -> None:
        """Check a later engine's PIN here, since a token that is logged in does not check it."""
        self.require_worth_sending(User.NORMAL, pin, TokenFlag(0), allow_final_try=True)
        if self._accepted and not hmac.compare_digest(self._accepted, _fingerprint(pin or b"")):
            raise cf.AuthenticationFailed(
                "the PIN is wrong: it is not the one that this process logged in with"
            )

    def note_rejected(self, user: User, pin: bytes | None) -> None:
        if pin is not None:
            _rejected.add(self._entry(user, pin))

    def note_changed(self, user: User, pin: bytes) -> None:
        _rejected.discard(self._entry(user, pin))
        if user is User.NORMAL:
            self._accepted = _fingerprint(pin)

    def _entry(self, user: User, pin: bytes) -> tuple[Hashable, bool, bytes]:
        return self._token, user is User.SECURITY_OFFICER, _fingerprint(pin)


def _fingerprint(pin: bytes) -> bytes:
    return hmac.digest(_PEPPER, pin, "sha256")


def _pin_file(source: Location) -> Path:
    if isinstance(source, str):
        if source.startswith("|"):
            raise cf.InvalidInput("pin-source does not run commands; pass a function as pin=")
        if source[:7].lower() == "file://":
            source = "/" + source[7:].partition("/")[2]
        elif source[:5].lower() == "file:":
            source = source[5:]
    return absolute(source, "pin-source")
