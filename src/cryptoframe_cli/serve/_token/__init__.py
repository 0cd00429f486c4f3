"""What every client sees alike: the token's description, objects and mechanisms."""

import hashlib
import os
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from importlib.metadata import version
from itertools import product

import cryptoframe as cf
from cryptoframe._algorithms.values import HASHES, hash_of
from pkcs11 import MechanismFlag, SlotFlag, TokenFlag

from .. import _limits
from .._algorithms import MECHANISMS
from .._algorithms.base import Operation
from .._protocol.codes import CKR, CallError
from .._protocol.wire import WireMechanism, padded, ulongs
from .objects import TokenObject
from .pin import Pin

SLOT = 1
LABEL_BYTES = 32
MAX_PIN_BYTES = 255

_MANUFACTURER = "cryptoframe"
_CRYPTOKI_VERSION = bytes([2, 40])
_UNAVAILABLE = (1 << 64) - 1


class Token:
    def __init__(
        self, engine: cf.Engine, objects: Sequence[TokenObject], label: str, pin: Pin | None
    ) -> None:
        self.engine, self.label, self.pin = engine, label, pin
        self.objects = dict(enumerate(objects, start=1))
        self._version = bytes(int(part) for part in version("cryptoframe").split(".")[:2])
        self._prepared = lru_cache(1024)(
            self._prepare
        )  # a refusal is not kept: it may be an outage
        described = {number: self._describe(number) for number in MECHANISMS}
        self.mechanisms = {number: info for number, info in described.items() if info}

    def library_info(self) -> bytes:
        description = padded("cryptoframe serve", 32)
        return (
            _CRYPTOKI_VERSION + padded(_MANUFACTURER, 32) + ulongs(0) + description + self._version
        )

    def slot_info(self) -> bytes:
        names = padded(self.engine.name, 64) + padded(_MANUFACTURER, 32)
        return names + ulongs(SlotFlag.TOKEN_PRESENT) + 2 * self._version

    def info(self, sessions: int, read_write_sessions: int) -> bytes:
        flags = TokenFlag.TOKEN_INITIALIZED | TokenFlag.WRITE_PROTECTED | TokenFlag.RNG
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

    def begin(self, use: str, handle: int, wanted: WireMechanism) -> Operation:
        """Begin to sign, verify or decrypt."""
        return self._prepared(use, handle, wanted)()

    def random(self, size: int) -> bytes:
        """Use the engine's generator, or the operating system's if it has none."""
        try:
            return self.engine.random(size)
        except cf.Unsupported:
            return os.urandom(size)

    def _prepare(self, use: str, handle: int, wanted: WireMechanism) -> Callable[[], Operation]:
        key, family = self.objects[handle].key, MECHANISMS.get(wanted.type)
        if family is None or use not in family.mechanisms[wanted.type][0].uses:
            raise CallError(CKR.MECHANISM_INVALID)
        if key is None or not isinstance(key.spec, family.spec):
            raise CallError(CKR.KEY_TYPE_INCONSISTENT)
        if isinstance(key, cf.PublicKey) != (use == "verify"):
            raise CallError(CKR.KEY_FUNCTION_NOT_PERMITTED)
        operation, hash = family.mechanisms[wanted.type]
        mechanism = operation.parse(hash, wanted.parameters)
        if mechanism and not (answer := self._explain(key, use, hash, mechanism)):
            code = CKR.MECHANISM_PARAM_INVALID if wanted.parameters else CKR.MECHANISM_INVALID
            reason = f"cannot {use} {key.spec} on {self.engine.name}: {answer.fallback_reason}"
            if use == "sign" and hash_of(mechanism) == "sha1":
                reason += "; SHA-1 signatures need --allow-weak"
            raise CallError(code, reason)
        return partial(operation, key, hash, mechanism)

    def _explain(
        self, key: cf.Key, use: str, hash: str | None, mechanism: cf.Mechanism
    ) -> cf.Explanation:
        method = use if hash or use == "decrypt" else f"{use}_digest"
        return self.engine.explain(key, mechanism, operation=method)

    def _describe(self, number: int) -> bytes | None:
        """Return the CK_MECHANISM_INFO of what the engine really does with the served keys."""
        family = MECHANISMS[number]
        operation, hash = family.mechanisms[number]
        examples = [operation.kind(each) for each in ([hash] if hash else HASHES)]
        keys = {(key.spec, type(key)): key for each in self.objects.values() if (key := each.key)}
        sizes, flags = [], family.mechanism_flags
        for key, use in product(keys.values(), operation.uses):
            if isinstance(key.spec, family.spec) and any(
                self._explain(key, use, hash, each) for each in examples
            ):
                sizes.append(family.bits(key.spec))
                flags |= MechanismFlag[use.upper()]
        return ulongs(min(sizes), max(sizes), flags) if sizes else None
