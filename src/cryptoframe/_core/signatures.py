"""The host's checks on a device's signatures and verdicts, which make all engines agree."""

import logging
from collections.abc import Callable
from itertools import compress
from typing import Any

from .._algorithms.pyca_signatures import is_valid_signature, with_any_salt
from .._algorithms.rsa import PSS
from .._errors import EngineUnavailable, InvalidSignature, Unsupported
from ..provider import Provider, Request
from .key_state import KeyState

SignedMessage = tuple[bytes, bytes]
"""A signature and its message."""

log = logging.getLogger("cryptoframe")


class HostCheck:
    """Checks one key's signatures under one mechanism. Each method takes the device's function.

    The host verifies the first signature that the device makes or accepts, and each that it
    refuses. It trusts the others, unless the device has once been wrong on this route.
    """

    def __init__(
        self, provider: Provider, key: KeyState, request: Request, count_error: Callable[[], None]
    ) -> None:
        self._key, self._prehashed, self._count_error = key, request.prehashed, count_error
        self._is_well_formed = key.family.input_check(key.spec, key.public)
        self._is_needed = self._checks_next = key.public is not None and not provider.uses_pyca
        # Tokens and services may accept any salt, whose length only a whole verification shows.
        verifies_pss = request.operation == "verify" and isinstance(request.mechanism, PSS)
        self._checks_all = verifies_pss and provider.holds_keys

    def sign(self, sign: Callable[[bytes, Any], bytes], data: bytes, mechanism: Any) -> bytes:
        signature = sign(data, mechanism)
        if self._checks_next:
            self._require_valid(signature, data, mechanism)
        return signature

    def sign_batch(
        self, sign: Callable[[list[bytes], Any], list[bytes]], messages: list[bytes], mechanism: Any
    ) -> list[bytes]:
        signatures = sign(messages, mechanism)
        for signature, message in zip(signatures, messages, strict=False):
            if not self._checks_next:
                break
            self._require_valid(signature, message, mechanism)
        return signatures

    def verify(self, verify: Callable[..., None], pair: SignedMessage, mechanism: Any) -> None:
        if not self._is_well_formed(pair[0]):
            raise InvalidSignature
        try:
            verify(pair, mechanism)
        except InvalidSignature:
            if not self._verdict(False, *pair, mechanism):
                raise
        else:
            if self._checks_next and not self._verdict(True, *pair, mechanism):
                raise InvalidSignature

    def verify_batch(
        self, verify: Callable[..., list[bool]], pairs: list[SignedMessage], mechanism: Any
    ) -> list[bool]:
        verdicts = [self._is_well_formed(signature) for signature, _ in pairs]
        answers = verify(list(compress(pairs, verdicts)), mechanism) if any(verdicts) else []
        if len(answers) == sum(verdicts) and all(answers) and not self._checks_next:
            return verdicts
        asked = list(compress(range(len(pairs)), verdicts))
        for index, accepted in zip(asked, answers, strict=True):
            is_settled = accepted and not self._checks_next
            verdicts[index] = is_settled or self._verdict(accepted, *pairs[index], mechanism)
        return verdicts

    def _require_valid(self, signature: bytes, data: bytes, mechanism: Any) -> None:
        if self._host_agrees(True, signature, data, mechanism):
            return
        # Some cards choose the salt's length themselves, whatever they were asked for.
        if isinstance(mechanism, PSS) and is_valid_signature(
            self._key.public, signature, data, with_any_salt(mechanism), self._prehashed
        ):
            raise Unsupported(f"it does not sign with a salt of {mechanism.salt_length} bytes")
        raise EngineUnavailable(f"it made a wrong signature with {self._key}, which was withheld")

    def _verdict(self, accepted: bool, signature: bytes, data: bytes, mechanism: Any) -> bool:
        """Return whether a signature is valid, given the device's answer."""
        if not self._is_needed or self._host_agrees(accepted, signature, data, mechanism):
            return accepted
        if not accepted:
            self._count_error()
            log.warning("a valid signature of %s was refused by its engine", self._key)
        return not accepted

    def _host_agrees(self, valid: bool, signature: bytes, data: bytes, mechanism: Any) -> bool:
        agrees = valid == (
            self._is_well_formed(signature)
            and is_valid_signature(self._key.public, signature, data, mechanism, self._prehashed)
        )
        if not agrees:
            self._checks_all = True
        if valid or not agrees:
            self._checks_next = self._checks_all
        return agrees
