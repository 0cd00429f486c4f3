"""PINs: where they come from, and how they are kept from locking a token."""

from __future__ import annotations

import hmac
import os
from collections.abc import Callable, Hashable
from pathlib import Path

import cryptoframe as cf
from cryptoframe.provider import read_secret
from pkcs11 import PKCS11Error, TokenFlag

from . import _address
from ._binding import return_code
from ._connection import Session
from ._errors import refusal
from ._module import log

Pin = str | bytes | Callable[[], str | bytes]
Ask = Callable[[str], str | bytes | None]

_WRONG_PIN_CODES = ("PIN_INCORRECT", "PIN_INVALID", "PIN_LEN_RANGE")
_PEPPER = os.urandom(32)

# For the life of the process, so that a program that opens the engine in a loop locks nothing.
_rejected: set[tuple[Hashable, bytes]] = set()


class Credentials:
    """One engine's way to get its PIN. A file or a callback is asked anew at each login."""

    def __init__(
        self,
        pin: Pin | None,
        source: _address.Location | None,
        final_try: bool,
        ask: Ask | None = None,
    ) -> None:
        if not (pin is None or isinstance(pin, str | bytes | bytearray) or callable(pin)):
            raise TypeError(f"pin must be str, bytes or a function, not {type(pin).__name__}")
        self._pin = pin
        self._file = None if source is None else _pin_file(source)
        self._ask = ask
        self.allow_final_try = final_try
        self.token_label = ""

    def pin(self, flags: TokenFlag) -> bytes | None:
        """None for a PIN pad. This can run the application's code: call it outside every gate."""
        pin = read_secret(self._file, "pin-source") if self._file else self._pin
        if callable(pin):
            try:
                pin = pin()
            except Exception as error:
                raise cf.AuthenticationFailed(
                    f"the PIN callback raised {type(error).__name__}"
                ) from error
            if not isinstance(pin, str | bytes | bytearray):
                raise TypeError(f"the PIN callback returned {type(pin).__name__}, not str or bytes")
        if pin is None and flags & TokenFlag.PROTECTED_AUTHENTICATION_PATH:
            return None
        if pin is None and self._ask:  # once: nobody may be there when the token reconnects
            pin = self._pin = self._ask(f"the PIN of the token {self.token_label!r}")
        if not pin:
            raise cf.AuthenticationFailed(
                f"the token needs a PIN, and {'none was given' if pin is None else 'it is empty'};"
                " give pin-source=FILE in the URI, or pin="
            )
        try:
            return pin.encode(errors="surrogateescape") if isinstance(pin, str) else bytes(pin)
        except UnicodeEncodeError:
            raise cf.InvalidInput("the PIN is not valid Unicode text") from None


class Login:
    """One token's login, which the whole process shares."""

    def __init__(self, token: Hashable) -> None:
        self._token = token
        self._accepted: bytes | None = None

    def perform(
        self,
        session: Session,
        pin: bytes | None,
        allow_final_try: bool,
        *,
        for_one_use: bool = False,
    ) -> None:
        """Call inside the module's gate, from one thread at a time."""
        self._refuse_if_rejected(pin)
        flags = session.connection.device.slot.get_token().flags
        if flags & TokenFlag.USER_PIN_LOCKED:
            raise cf.AuthenticationFailed("the PIN is locked; the security officer can reset it")
        if flags & TokenFlag.USER_PIN_FINAL_TRY and not allow_final_try:
            raise cf.AuthenticationFailed(
                "one more wrong PIN would lock the token, so none was sent;"
                " check the PIN, then open the engine with allow_final_try=True"
            )
        try:
            session.functions.login(session.handle, pin, for_one_use=for_one_use)
        except PKCS11Error as error:
            code = return_code(error)
            if code == "USER_ALREADY_LOGGED_IN":
                self._join_others(pin)
                return
            if code in _WRONG_PIN_CODES and pin is not None:
                _rejected.add((self._token, _fingerprint(pin)))
            if isinstance(failure := refusal("C_Login", code), cf.AuthenticationFailed):
                raise failure from None
            raise
        if not for_one_use:
            self._accepted = None if pin is None else _fingerprint(pin)

    def vouch_for(self, pin: bytes | None) -> None:
        """A token that is logged in takes any PIN, so a later engine's is checked here."""
        self._refuse_if_rejected(pin)
        if self._accepted and not hmac.compare_digest(self._accepted, _fingerprint(pin or b"")):
            raise cf.AuthenticationFailed(
                "the PIN is wrong: it is not the one that this process logged in with"
            )

    def _join_others(self, pin: bytes | None) -> None:
        self.vouch_for(pin)
        if self._accepted is None:
            log.warning("other code in this process has logged in, so the PIN was not checked")

    def _refuse_if_rejected(self, pin: bytes | None) -> None:
        if pin is not None and (self._token, _fingerprint(pin)) in _rejected:
            raise cf.AuthenticationFailed(
                "the PIN is wrong: the token has rejected it before, so it was not sent again"
            )


def _fingerprint(pin: bytes) -> bytes:
    return hmac.digest(_PEPPER, pin, "sha256")


def _pin_file(source: str | os.PathLike[str]) -> Path:
    if isinstance(source, str):
        if source.startswith("|"):
            raise cf.InvalidInput("pin-source does not run commands; pass a function as pin=")
        if source.startswith("file://"):
            source = "/" + source.removeprefix("file://").partition("/")[2]
        source = source.removeprefix("file:")
    return _address.absolute(source, "pin-source")
