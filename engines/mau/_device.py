"""The running device, which adds faults and time to the calls of the software engine's keys."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import cryptoframe as cf
from cryptoframe.provider import ProviderKey, ProviderStream

from ._faults import Faults
from ._model.cost import job
from ._model.profile import Profile
from ._model.work import Work

T = TypeVar("T")


class Device:
    def __init__(self, profile: Profile, faults: Faults, pace: bool) -> None:
        self._profile, self._faults, self._pacers = profile, faults, {}
        if pace:
            from ._pacing import Pacer  # SimPy is slow to import.

            failures = {0, faults.failed_units} - {profile.units}
            self._pacers = {failed: Pacer(profile, failed) for failed in failures}

    def run(self, work: Work, compute: Callable[[], T]) -> T:
        """Return the result of `compute` when the work would have ended on the real device."""
        failed_units, corrupt = self._faults.next_call()
        pacer = self._pacers.get(failed_units)
        result = pacer.run(job(self._profile, work), compute) if pacer else compute()
        if corrupt and work.operation in ("sign", "decrypt") and not work.mode:
            raise cf.EngineUnavailable(
                "the device computed a wrong result, which was withheld (an injected fault)"
            )
        return result


class DeviceKey(ProviderKey):
    def __init__(self, device: Device, key: ProviderKey) -> None:
        super().__init__(key.spec, key.options, key.public, public_only=key.public_only)
        self._device, self._key = device, key

    def sign_digest(self, digest: bytes, mechanism: Any) -> bytes:
        return self._run("sign", lambda: self._key.sign_digest(digest, mechanism))

    def verify_digest(self, signature: bytes, digest: bytes, mechanism: Any) -> None:
        self._run("verify", lambda: self._key.verify_digest(signature, digest, mechanism))

    def exchange(self, peer: Any) -> bytes:
        return self._run("exchange", lambda: self._key.exchange(peer))

    def encrypt(self, data: bytes, mechanism: Any) -> bytes:
        return self._run("encrypt", lambda: self._key.encrypt(data, mechanism), mechanism, data)

    def decrypt(self, data: bytes, mechanism: Any) -> bytes:
        return self._run("decrypt", lambda: self._key.decrypt(data, mechanism), mechanism, data)

    def encryptor(self, mechanism: Any) -> ProviderStream:
        cipher = self._run("encrypt", lambda: self._key.encryptor(mechanism), mechanism)
        return _Stream(self._device, Work.of(self.spec, "encrypt", mechanism), cipher)

    def decryptor(self, mechanism: Any) -> ProviderStream:
        cipher = self._run("decrypt", lambda: self._key.decryptor(mechanism), mechanism)
        return _Stream(self._device, Work.of(self.spec, "decrypt", mechanism), cipher)

    def export(self) -> Any:
        return self._key.export()

    host_copy = export

    def _run(
        self, operation: str, compute: Callable[[], T], mechanism: Any = None, data: bytes = b""
    ) -> T:
        return self._device.run(Work.of(self.spec, operation, mechanism, len(data)), compute)


@dataclass
class _Stream:
    device: Device
    init: Work
    cipher: ProviderStream

    def update(self, data: bytes) -> bytes:
        if not data:
            return b""
        work = replace(self.init, size=len(data), init=False)
        return self.device.run(work, lambda: self.cipher.update(data))

    def finalize(self) -> bytes:
        return self.cipher.finalize()
