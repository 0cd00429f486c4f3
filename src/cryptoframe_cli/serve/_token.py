"""What every client sees alike: the token's description, objects and mechanisms."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import cryptoframe as cf
from pkcs11 import MechanismFlag, SlotFlag, TokenFlag

from . import _limits
from ._codes import CKR, Refusal
from ._mechanisms import DIGEST_BYTES, SCHEMES, Scheme
from ._objects import TokenObject
from ._operations import Operation
from ._pin import Pin
from ._wire import WireMechanism, padded, ulongs

SLOT = 1
LABEL_BYTES = 32
MOST_PIN_BYTES = 255

_MAKER = "cryptoframe"
_CRYPTOKI_VERSION = bytes([2, 40])
_MOST_REMEMBERED = 1024  # clients choose salt lengths and labels
_UNAVAILABLE = (1 << 64) - 1
_CURVE_FLAGS = MechanismFlag.EC_F_P | MechanismFlag.EC_NAMEDCURVE | MechanismFlag.EC_UNCOMPRESS


class Token:
    def __init__(
        self, engine: cf.Engine, objects: Sequence[TokenObject], label: str, pin: Pin | None
    ) -> None:
        self.engine, self.label, self.pin = engine, label, pin
        self.objects = dict(enumerate(objects, start=1))
        self._version = bytes(int(part) for part in version("cryptoframe").split(".")[:2])
        self._agreed: dict[tuple[str, int, WireMechanism], tuple[Any, Scheme, Any]] = {}
        described = {number: self._describe(scheme) for number, scheme in SCHEMES.items()}
        self.mechanisms = {number: info for number, info in described.items() if info}

    def library_info(self) -> bytes:
        description = padded("cryptoframe serve", 32)
        return _CRYPTOKI_VERSION + padded(_MAKER, 32) + ulongs(0) + description + self._version

    def slot_info(self) -> bytes:
        names = padded(self.engine.name, 64) + padded(_MAKER, 32)
        return names + ulongs(SlotFlag.TOKEN_PRESENT) + 2 * self._version

    def info(self, sessions: int, read_write_sessions: int) -> bytes:
        flags = TokenFlag.TOKEN_INITIALIZED | TokenFlag.WRITE_PROTECTED | TokenFlag.RNG
        if self.pin:
            flags |= TokenFlag.LOGIN_REQUIRED | TokenFlag.USER_PIN_INITIALIZED
        serial = hashlib.sha256(self.label.encode()).hexdigest()  # so a full URI outlives a restart
        most = _limits.SESSIONS_PER_CLIENT
        return b"".join(
            [
                padded(self.label, LABEL_BYTES) + padded(_MAKER, 32),
                padded("serve", 16) + padded(serial, 16),
                ulongs(flags, most, sessions, most, read_write_sessions, MOST_PIN_BYTES, 1),
                ulongs(*[_UNAVAILABLE] * 4),  # its memory
                2 * self._version + padded("", 16),
            ]
        )

    def begin(self, use: str, handle: int, wanted: WireMechanism) -> Operation:
        """`use` is sign, verify or decrypt. Only a yes is remembered: a no may be an outage."""
        if (agreed := self._agreed.get((use, handle, wanted))) is None:
            agreed = self._agree(use, self.objects[handle].key, wanted)
            if len(self._agreed) >= _MOST_REMEMBERED:
                self._agreed.clear()  # or one client could fill it for good, and slow the rest
            self._agreed[use, handle, wanted] = agreed
        return Operation(*agreed)

    def random(self, size: int) -> bytes:
        """The engine's, or the operating system's if the engine has no generator."""
        try:
            return self.engine.random(size)
        except cf.Unsupported:
            return os.urandom(size)

    def _agree(self, use: str, key: Any, wanted: WireMechanism) -> tuple[Any, Scheme, Any]:
        scheme = SCHEMES.get(wanted.type)
        if scheme is None or use not in scheme.uses:
            raise Refusal(CKR.MECHANISM_INVALID)
        if not isinstance(key.spec, scheme.key):
            raise Refusal(CKR.KEY_TYPE_INCONSISTENT)
        if isinstance(key, cf.PublicKey) != (use == "verify"):
            raise Refusal(CKR.KEY_FUNCTION_NOT_PERMITTED)
        mechanism = scheme.mechanism(wanted.parameters)
        if mechanism and not self._supports(key.spec, mechanism, scheme.method(use)):
            raise Refusal(
                CKR.MECHANISM_PARAM_INVALID if wanted.parameters else CKR.MECHANISM_INVALID,
                f"{self.engine.name} does not {use} {key.spec} with that"
                f" {scheme.kind.__name__}({mechanism.hash!r})"
                + ("; SHA-1 signatures need --allow-weak" if _is_weak(use, mechanism) else ""),
            )
        return key, scheme, mechanism

    def _supports(self, spec: cf.KeySpec, mechanism: Any, method: str) -> bool:
        # A short key that a token already holds may be used, though its spec alone is refused.
        short = isinstance(spec, cf.RSA) and spec.bits < 2048 and not self.engine.supports(spec)
        return self.engine.supports(cf.RSA(2048) if short else spec, mechanism, operation=method)

    def _describe(self, scheme: Scheme) -> bytes | None:
        """CK_MECHANISM_INFO, of what the engine really does with the keys that are served."""
        specs = {each.key.spec for each in self.objects.values() if each.key}
        hashes = [scheme.hash] if scheme.hash else list(DIGEST_BYTES)
        sizes, flags = [], MechanismFlag(0)
        for spec in specs:
            for use in scheme.uses:
                if isinstance(spec, scheme.key) and any(
                    self._supports(spec, scheme.kind(hash), scheme.method(use)) for hash in hashes
                ):
                    sizes.append(spec.bits)
                    flags |= MechanismFlag[use.upper()]
        if scheme.key is cf.EC:
            flags |= _CURVE_FLAGS
        return ulongs(min(sizes), max(sizes), flags) if sizes else None


def _is_weak(use: str, mechanism: Any) -> bool:
    return use == "sign" and mechanism.hash == "sha1"
