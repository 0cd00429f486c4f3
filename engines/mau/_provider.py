"""What the device takes, and loading keys into it."""

from typing import Any

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, Provider, ProviderKey, Request, spec_of

from .._common import host_keys
from ._device import PROFILES, Device
from ._dsa import DsaKey
from ._rsa import RsaKey


class MauProvider(Provider):
    def __init__(self, *, device: str = "t1") -> None:
        if device not in PROFILES:
            raise cf.InvalidInput(f"there is no device {device!r}; there is {', '.join(PROFILES)}")
        self._device = Device(PROFILES[device])

    def check(self, request: Request) -> None:
        profile = self._device.profile
        match request.spec:
            case cf.RSA(bits) if bits <= profile.max_rsa_bits:
                return
            case cf.DSA(bits) if bits <= profile.max_dsa_bits:
                return
        raise cf.Unsupported(
            f"the {profile.description} does only RSA up to {profile.max_rsa_bits} bits"
            f" and DSA up to {profile.max_dsa_bits}"
        )

    def generate_key(self, spec: cf.KeySpec, options: KeyOptions) -> ProviderKey:
        """The device only exponentiates: as on the real one, keys are made on the host."""
        return self.import_key(host_keys.generate(spec), options)

    def import_key(self, key: Any, options: KeyOptions) -> ProviderKey:
        kind = RsaKey if isinstance(spec_of(key), cf.RSA) else DsaKey
        return kind(self._device, key, options)
