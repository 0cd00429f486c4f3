"""The one road to a provider: every request is vetted, and every error put in order, here."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from . import _rules
from ._bulk import Workers
from ._errors import (
    Closed,
    DecryptionFailed,
    Error,
    InvalidSignature,
    Unsupported,
    decryption_failed,
    reworded,
)
from ._restrictions import Restrictions
from ._stats import Counter, Ledger, Referrals, reasons
from .provider import Provider, Request

T = TypeVar("T")


class Dispatcher:
    def __init__(self, provider: Provider, name: str, restrictions: Restrictions) -> None:
        self.provider = provider
        self.name = name
        self.restrictions = restrictions
        self.closed = False
        self.ledger = Ledger()
        self.workers = Workers(_count(provider.concurrency))
        self.batch_size = _count(provider.batch_size) or 1
        self._counters: dict[tuple[str, str, Referrals], Counter] = {}

    def require_open(self) -> None:
        if self.closed:
            raise Closed(f"{self.name} is closed; open the engine again")

    def check(self, request: Request) -> None:
        """Raise `Unsupported` unless the engine accepts the request."""
        self.call(_rules.action(request), self._check, request)

    def require(self, request: Request) -> None:
        """As `check`, but the error names what would work."""
        try:
            self.check(request)
        except Unsupported as refusal:
            working = [
                _rules.describe(other.mechanism)
                for other in _rules.alternatives(request)
                if other.mechanism and self._accepts(other)
            ]
            advice = f". These would work: {', '.join(working)}" if working else ""
            raise reworded(refusal, f"{refusal}{advice}") from None

    def _accepts(self, request: Request) -> bool:
        try:
            self.check(request)
        except Unsupported:
            return False
        return True

    def _check(self, request: Request) -> None:
        _rules.check_size(request)
        self.restrictions.check(request)
        self.provider.check(request)

    def call(self, action: str, function: Callable[..., T], *arguments: Any) -> T:
        """Call the provider about keys, which `stats` does not count."""
        self.require_open()
        try:
            return function(*arguments)
        except Exception as error:
            failure = self.translate(action, error)
        try:
            raise failure
        finally:
            del failure  # its traceback holds this frame, and so the callers' keys

    def translate(self, action: str, error: Exception) -> Error:
        """A provider's exception as the error that the caller gets."""
        if self.closed:
            return Closed(f"{self.name} was closed during the call; open the engine again")
        if isinstance(error, DecryptionFailed):
            return decryption_failed()
        if isinstance(error, InvalidSignature):
            return InvalidSignature(
                f"{self.name}: the signature does not match this key, message and mechanism"
            )
        if isinstance(error, Error):
            return reworded(error, f"cannot {action} on {self.name}: {error}")
        failure = Error(f"cannot {action} on {self.name}: {type(error).__name__}: {error}")
        failure.__cause__ = error
        return failure

    def counter(self, operation: str, algorithm: str, referrals: Referrals) -> Counter:
        name = operation, algorithm, referrals
        if name not in self._counters:
            new = Counter(operation, algorithm)
            if self._counters.setdefault(name, new) is new:
                self.ledger.enter(self.name, None, new)
                for depth, referral in enumerate(referrals):
                    referral.ledger.enter(referrals[-1].member, reasons(referrals[depth:]), new)
        return self._counters[name]


def _count(stated: object) -> int:
    """An engine may be older than these attributes, and use their names for its own things."""
    return stated if type(stated) is int and stated > 0 else 0
