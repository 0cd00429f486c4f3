"""What a call asks of a device, and whether the device's driver takes it."""

import re
from dataclasses import dataclass
from typing import Any, Self

import cryptoframe as cf

from ._profile import Profile

_ALGORITHM = re.compile(
    r"(?P<prefix>rsa|dsa|ecdsap|ecdhp|ffdh|aes-)(?P<bits>\d{3,5})(?:-(?P<mode>cbc|ctr|gcm))?"
)
_OPERATIONS = {
    "rsa": ("sign", "verify", "encrypt", "decrypt"),
    "dsa": ("sign", "verify"),
    "ecdsap": ("sign", "verify"),
    "ecdhp": ("exchange",),
    "ffdh": ("exchange",),
    "aes-": ("encrypt", "decrypt"),
}
_MOST_BYTES = 1 << 30
LIMITS: dict[type[cf.KeySpec], str] = {
    cf.RSA: "max_rsa_bits",
    cf.DSA: "max_dsa_bits",
    cf.DH: "max_dh_bits",
    cf.EC: "max_ec_bits",
}


@dataclass(frozen=True)
class Work:
    spec: Any
    operation: str
    mode: str = ""
    size: int = 0
    init: bool = True
    """False for an Update of a stream. Like `mode` and `size`, it matters to AES alone."""

    @classmethod
    def named(cls, algorithm: str, operation: str | None, size: int, init: bool) -> Self:
        """From the benchmark's spelling. The operation defaults to the algorithm's first."""
        match = _ALGORITHM.fullmatch(algorithm)
        if not match or (match["prefix"] == "aes-") != bool(match["mode"]):
            raise cf.InvalidInput(
                f"the model has no algorithm {algorithm!r:.40}; it has such as rsa2048, dsa1024,"
                " ecdsap256, ecdhp256, ffdh2048 and aes-128-cbc"
            )
        prefix, bits = match["prefix"], int(match["bits"])
        operations = _OPERATIONS[prefix]
        if operation not in (None, *operations):
            raise cf.InvalidInput(f"the operation of {algorithm} is {' or '.join(operations)}")
        if match["mode"] and not 1 <= size <= _MOST_BYTES:
            raise cf.InvalidInput(f"an AES operation is of 1 to {_MOST_BYTES:,} bytes")
        spec: cf.KeySpec
        if prefix.startswith("ec"):
            spec = cf.EC(f"P-{bits}")
        elif prefix == "ffdh":
            spec = cf.DH(f"ffdhe{bits}")
        else:
            spec = {"rsa": cf.RSA, "dsa": cf.DSA, "aes-": cf.AES}[prefix](bits)
        return cls(spec, operation or operations[0], match["mode"] or "", size, init)


def mode_of(mechanism: object) -> str:
    return type(mechanism).__name__.lower()


def takes(profile: Profile, work: Work) -> bool:
    if isinstance(work.spec, cf.AES):
        if work.operation in ("generate", "import"):
            return bool(profile.aes_modes)
        return work.mode in profile.aes_modes
    limit = LIMITS.get(type(work.spec))
    return limit is not None and work.spec.bits <= getattr(profile, limit)


def require(profile: Profile, work: Work) -> None:
    if takes(profile, work):
        return
    limits = {kind.__name__: getattr(profile, limit) for kind, limit in LIMITS.items()}
    offers = [f"{name} up to {bits}" for name, bits in limits.items() if bits]
    if offers:
        offers[0] += " bits"
    *others, last = [*offers, *(f"AES-{mode.upper()}" for mode in profile.aes_modes)] or [""]
    if not last:
        raise cf.Unsupported(f"the {profile.name} does nothing: its profile names no algorithm")
    listed = f"{', '.join(others)} and {last}" if others else last
    raise cf.Unsupported(f"the {profile.name} does only {listed}")
