"""Every error that the library raises, apart from `TypeError`."""

import functools
import signal
import traceback
from collections.abc import Sequence

from cryptography import exceptions


class Error(Exception):
    """The base of all the library's errors. No message holds a PIN or key material.

    Attributes:
        hint: Advice on what to do, if there is any. The message ends with it.
        needs: The name of the argument or option that would solve the problem, if one would.
    """

    hint: str | None = None
    needs: str | None = None
    _reason: str | None = None

    def __init__(self, *arguments: object, hint: str | None = None, needs: str | None = None):
        super().__init__(*([f"{arguments[0]}; {hint}"] if hint else arguments))
        self.hint, self.needs = hint, needs

    @property
    def problem(self) -> str:
        """The message without its hint."""
        return str(self).replace(f"; {self.hint}", "") if self.hint else str(self)


class EngineUnavailable(Error):
    """The engine cannot be reached, is too busy or is failing. Only this error is worth a retry."""


class Timeout(EngineUnavailable):
    """The engine did not answer within `call_timeout`. The call may yet take effect on it."""


class Unsupported(Error):
    """This engine does not do that, or does it only under `allow_weak`. Nothing was done."""


class AuthenticationFailed(Error):
    """A PIN or password is missing, wrong or locked."""


class PermissionDenied(Error):
    """The key or the token forbids this use."""


class KeyNotFound(Error):
    """The engine has no such key, or no longer has it."""


class AmbiguousKey(Error):
    """More than one key matches."""


class KeyExists(Error):
    """A persistent key already has this label or id."""


class InvalidSignature(Error, exceptions.InvalidSignature):
    """The signature or MAC is not this key's for this message."""

    indexes: Sequence[int] = ()
    """From `verify_many`: the position of every bad signature."""


class DecryptionFailed(Error):
    """Decryption or unwrapping failed. The cause is withheld, as it would be a padding oracle."""


class InvalidInput(Error, ValueError):
    """An argument is of the right type but cannot be used."""


class Closed(Error):
    """The engine or the stream has been closed."""


def decryption_failed() -> DecryptionFailed:
    return DecryptionFailed("decryption failed: wrong key or mechanism, or altered data")


def reason_of(error: Error) -> str:
    """Return the message as it was first raised, before the operation and the engine were added."""
    return error._reason or str(error)


def reworded(error: Error, message: str, needs: str | None = None) -> Error:
    """Return a copy with another message, since a provider may raise the same object again."""
    copy = type(error).__new__(type(error), message)  # a subclass may have its own constructor
    copy.__dict__.update(error.__dict__)
    copy._reason, copy.needs = reason_of(error), needs or error.needs
    copy.__cause__ = error.__cause__
    return copy.with_traceback(error.__traceback__)


def foreign_error(context: str, error: Exception) -> Exception:
    """Return what the caller gets for an exception that is not one of ours."""
    if raised_by_signal_handler(error):
        return error
    failure = Error(f"{context}: {type(error).__name__}: {error}")
    failure.__cause__ = error
    return failure


def raised_by_signal_handler(error: BaseException) -> bool:
    """Return whether a signal handler raised the exception. If so, it must be raised unchanged."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {_code_of(handler) for handler in handlers if callable(handler)}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def _code_of(handler: object) -> object:
    while isinstance(handler, functools.partial):
        handler = handler.func
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)
