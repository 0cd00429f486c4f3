"""The engine: its options, what it accepts, and loading keys into the device."""

import os
from dataclasses import replace
from math import ceil
from typing import Any
from urllib.parse import quote

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, Prediction, Provider, ProviderKey, Request

from ..software import SoftwareProvider
from ._device import Device, DeviceKey
from ._faults import Faults
from ._model.cost import SIZE_LIMITS, accepts, job
from ._model.profile import CONSTANTS, Profile, as_text
from ._model.profile_file import load
from ._model.work import OPERATIONS, Spec, Work

_CREATION = ("generate", "import")
_MAX_CONCURRENCY = 1024
_TYPICAL_KEYS = cf.RSA(1024), cf.RSA(512), cf.EC("P-256"), cf.DSA(1024), cf.DSA(512)
_DEFAULT_DEVICE = "t1"


class MauProvider(Provider):
    holds_keys = False
    uses_pyca = True
    path_options = ("fault_file",)

    def __init__(
        self,
        *,
        device: str | os.PathLike[str] = _DEFAULT_DEVICE,
        pace: bool = True,
        busy: float = 0.0,
        corrupt: float = 0.0,
        failed_units: int = 0,
        outage: bool = False,
        fault_calls: str = "",
        fault_seconds: str = "",
        fault_file: str | os.PathLike[str] = "",
        seed: int = 0,
        **overrides: object,
    ) -> None:
        if unknown := [name for name in overrides if name not in CONSTANTS]:
            options = MauProvider.__init__.__kwdefaults__ or ()
            raise cf.InvalidInput(
                f"mau has no option {unknown[0]}; its options are {', '.join(options)}, and a"
                f" profile's constants: {', '.join(CONSTANTS)}"
            )
        device = os.fspath(device)
        original = load(device)
        self._profile = profile = original.with_constants("overridden", overrides)
        self._measured = original.measured if profile == original else ()
        self._pace, self._software = pace, SoftwareProvider()
        when = str(fault_calls), str(fault_seconds), os.fspath(fault_file)
        self._faults = Faults(profile.units, busy, corrupt, failed_units, outage, *when, seed)
        self._device = Device(profile, self._faults, pace)
        self.concurrency = callers_to_fill(profile)
        changes = {name: getattr(profile, name) for name in sorted(overrides)}
        self.name = _name(device, changes | self._faults.chosen)

    def check(self, request: Request) -> None:
        self._work(request)

    def predict(self, request: Request, size: int, threads: int) -> Prediction:
        from ._model.simulation import simulate  # SimPy is slow to import.

        if request.operation in _CREATION:
            raise cf.Unsupported("keys are made and loaded by the host, which is not modelled")
        work, failed_units = self._work(request, size), self._faults.permanently_failed_units()
        prediction = simulate(self._profile, work, threads, failed_units=failed_units)
        measured = work in self._measured and not failed_units
        return replace(prediction, paced=self._pace, extrapolated=not measured)

    def generate_key(self, spec: cf.KeySpec, options: KeyOptions) -> ProviderKey:
        """Make the key on the host, as the real devices' drivers do."""
        return DeviceKey(self._device, self._software.generate_key(spec, options))

    def import_key(self, key: Any, options: KeyOptions) -> ProviderKey:
        return DeviceKey(self._device, self._software.import_key(key, options))

    def import_secret(self, spec: cf.KeySpec, raw: bytes, options: KeyOptions) -> ProviderKey:
        return DeviceKey(self._device, self._software.import_secret(spec, raw, options))

    def _work(self, request: Request, size: int = 0) -> Work:
        """Return the work that a request stands for, or raise `Unsupported`."""
        profile, spec, operation = self._profile, request.spec, request.operation
        work = Work.of(spec, operation, request.mechanism, size, init=not request.streamed)
        if not (isinstance(spec, Spec) and accepts(profile, work)):
            raise cf.Unsupported(f"the {profile.name} does {_abilities(profile)}")
        if operation not in (*_CREATION, *OPERATIONS[work.prefix]):
            raise cf.Unsupported(f"the {profile.name} does not {operation} with {spec} keys")
        self._software.check(request)
        return work


def _abilities(profile: Profile) -> str:
    limits = {kind.__name__: getattr(profile, limit) for kind, limit in SIZE_LIMITS.items()}
    offers = [f"{name} up to {bits} bits" for name, bits in limits.items() if bits]
    offers += [f"AES-{mode.upper()}" for mode in profile.aes_modes]
    return f"only {', '.join(offers)}" if offers else "nothing: its profile names no algorithm"


def callers_to_fill(profile: Profile) -> int:
    """Return how many callers keep every unit busy. On a chip, that is its hardware threads."""
    callers = profile.hardware_threads
    if not (profile.on_chip or profile.polls):
        signing = [Work(spec, "sign") for spec in _TYPICAL_KEYS]
        typical = job(profile, max(signing, key=lambda work: accepts(profile, work)))
        callers = profile.units * ceil(typical.seconds / typical.unit)
    return min(callers, profile.units * (1 + profile.queue_length), _MAX_CONCURRENCY)


def _name(device: str, changes: dict[str, object]) -> str:
    """Return a spec that says what differs from the default device."""
    options = [f"{name}={as_text(value)}" for name, value in changes.items()]
    if device != _DEFAULT_DEVICE:
        options.insert(0, f"device={quote(os.fsencode(device))}")
    return f"mau:{';'.join(options)}" if options else "mau"
