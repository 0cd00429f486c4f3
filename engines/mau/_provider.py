"""The engine's options, what the device takes, and loading keys into it."""

import os
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, Prediction, Provider, ProviderKey, Request, spec_of

from .._common import host_keys
from ._aes import AesKey
from ._cost import callers_to_fill
from ._device import Device
from ._dsa import DsaKey
from ._faults import Faults
from ._groups import GroupKey, openssl
from ._profile import CONSTANTS, as_text
from ._profile_file import load
from ._rsa import RsaKey
from ._work import Work, mode_of, require

_DEFAULT_DEVICE = "t1"


class MauProvider(Provider):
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
                f"mau has no option {unknown[0]}; its own are {', '.join(options)}, and a"
                f" profile's constants: {', '.join(CONSTANTS)}"
            )
        device = os.fspath(device)
        self._profile = profile = load(device).stating("overridden", overrides)
        self._pace = pace
        self._faults = Faults(
            profile.units,
            busy=busy,
            corrupt=corrupt,
            failed_units=failed_units,
            outage=outage,
            calls=str(fault_calls),
            seconds=str(fault_seconds),
            file=os.fspath(fault_file),
            seed=seed,
        )
        self._device = Device(profile, self._faults, pace)
        self.concurrency = callers_to_fill(profile)
        faults = {"busy": busy, "corrupt": corrupt, "failed_units": failed_units, "outage": outage}
        self.name = _name(
            device,
            {name: getattr(profile, name) for name in sorted(overrides)}
            | {name: value for name, value in faults.items() if value},
        )

    def check(self, request: Request) -> None:
        require(self._profile, _work(request))

    def predict(self, request: Request, size: int, threads: int) -> Prediction:
        from ._virtual_time import simulate  # SimPy is slow to import

        if request.operation in ("generate", "import"):
            raise cf.Unsupported("keys are made and loaded by the host, which is not modelled")
        work, failed_units = _work(request, size), self._faults.lasting().failed_units
        prediction = simulate(self._profile, work, threads, failed_units=failed_units)
        return replace(prediction, paced=self._pace)

    def generate_key(self, spec: cf.KeySpec, options: KeyOptions) -> ProviderKey:
        """As with the real devices, keys are made on the host."""
        if isinstance(spec, cf.AES):
            return self.import_secret(spec, os.urandom(spec.bits // 8), options)
        with openssl.shared():
            key = host_keys.generate(spec)
        return self.import_key(key, options)

    def import_key(self, key: Any, options: KeyOptions) -> ProviderKey:
        spec = spec_of(key)
        if isinstance(spec, cf.RSA):
            return RsaKey(self._device, key, options)
        return (DsaKey if isinstance(spec, cf.DSA) else GroupKey)(self._device, key, options)

    def import_secret(self, spec: cf.KeySpec, raw: bytes, options: KeyOptions) -> ProviderKey:
        return AesKey(self._device, spec, raw, options)


def _work(request: Request, size: int = 0) -> Work:
    mode = mode_of(request.mechanism)
    return Work(request.spec, request.operation, mode, size, init=not request.streamed)


def _name(device: str, changes: dict[str, object]) -> str:
    """A spec that says what differs from the default device."""
    options = [f"{name}={as_text(value)}" for name, value in changes.items()]
    if device != _DEFAULT_DEVICE:
        options.insert(0, f"device={quote(os.fsencode(device))}")
    return f"mau:{';'.join(options)}" if options else "mau"
