"""What one call asks of a device, and the benchmark's names for it."""

import re
from dataclasses import dataclass
from typing import Any, Self

import cryptoframe as cf

_ALGORITHM = re.compile(r"(rsa|dsa|ecdsap|ecdhp|ffdh|aes-)(\d{3,5})(?:-(cbc|ctr|gcm))?")
OPERATIONS = {
    "rsa": ("sign", "verify", "encrypt", "decrypt"),
    "dsa": ("sign", "verify"),
    "ecdsap": ("sign", "verify"),
    "ecdhp": ("exchange",),
    "ffdh": ("exchange",),
    "aes-": ("encrypt", "decrypt"),
}
_MAX_BYTES = 1 << 30

Spec = cf.RSA | cf.DSA | cf.EC | cf.DH | cf.AES


@dataclass(frozen=True)
class Work:
    """An operation with a kind of key. The last three fields apply to AES alone."""

    spec: Spec
    operation: str
    mode: str = ""
    size: int = 0
    init: bool = True
    """False for an Update of a stream."""

    @classmethod
    def of(
        cls, spec: Any, operation: str, mechanism: Any = None, size: int = 0, init: bool = True
    ) -> Self:
        """Return the work of a call. Only with AES does it depend on the mechanism and the data."""
        if isinstance(spec, cf.AES) and mechanism:
            return cls(spec, operation, type(mechanism).__name__.lower(), size, init)
        return cls(spec, operation)

    @classmethod
    def named(
        cls, algorithm: str, operation: str | None = None, size: int = 0, init: bool = True
    ) -> Self:
        """Parse the benchmark's spelling. The operation defaults to the algorithm's first."""
        match = _ALGORITHM.fullmatch(algorithm)
        if not match or (match[1] == "aes-") != bool(match[3]):
            raise cf.InvalidInput(
                f"the model has no algorithm {algorithm!r:.40}; it has, for example, rsa2048,"
                " dsa1024, ecdsap256, ecdhp256, ffdh2048 and aes-128-cbc"
            )
        prefix, bits, mode = match[1], int(match[2]), match[3]
        operations = OPERATIONS[prefix]
        if (operation := operation or operations[0]) not in operations:
            raise cf.InvalidInput(f"the operation of {algorithm} is {' or '.join(operations)}")
        if mode:
            if not 1 <= size <= _MAX_BYTES:
                raise cf.InvalidInput(f"an AES operation is of 1 to {_MAX_BYTES:,} bytes")
            return cls(cf.AES(bits), operation, mode, size, init)
        if prefix.startswith("ec"):
            return cls(cf.EC(f"P-{bits}"), operation)
        if prefix == "ffdh":
            return cls(cf.DH(f"ffdhe{bits}"), operation)
        return cls(cf.RSA(bits) if prefix == "rsa" else cf.DSA(bits), operation)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read what `str` writes."""
        match text.split():
            case [algorithm, operation]:
                return cls.named(algorithm, operation)
            case [algorithm, operation, size, "init-per-op" | "init-once" as variant]:
                return cls.named(algorithm, operation, int(size), variant == "init-per-op")
        raise cf.InvalidInput(
            f"{text!r:.40} is not like 'rsa2048 sign' or 'aes-128-cbc encrypt 8192 init-once'"
        )

    @property
    def prefix(self) -> str:
        """The start of the benchmark's name for the algorithm."""
        if isinstance(self.spec, cf.EC):
            return "ecdhp" if self.operation == "exchange" else "ecdsap"
        return {cf.RSA: "rsa", cf.DSA: "dsa", cf.DH: "ffdh", cf.AES: "aes-"}[type(self.spec)]

    def __str__(self) -> str:
        if self.mode:
            variant = "init-per-op" if self.init else "init-once"
            return f"aes-{self.spec.bits}-{self.mode} {self.operation} {self.size} {variant}"
        return f"{self.prefix}{self.spec.bits} {self.operation}"
