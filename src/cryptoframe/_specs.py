"""Key specs: what kind of key, and how large."""

from dataclasses import astuple, dataclass
from functools import cache

from ._errors import InvalidInput
from ._util.arguments import of_type, one_of

CURVES = ("P-256", "P-384", "P-521")

# RFC 7919, appendix A: the least offset that makes each group's modulus a safe prime.
_FFDHE_OFFSETS = {"ffdhe2048": 560316, "ffdhe3072": 2625351, "ffdhe4096": 5736041}
GROUPS = tuple(_FFDHE_OFFSETS)


@dataclass(frozen=True, repr=False)
class KeySpec:
    """The base of all specs: frozen, hashable values."""

    def __init_subclass__(cls) -> None:
        if cls.__module__ != __name__:
            raise TypeError("specs cannot be subclassed: engines go by the exact type")

    def __post_init__(self) -> None:
        if type(self) is KeySpec:
            raise TypeError("KeySpec is only a base class; use RSA, EC, AES and so on")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, astuple(self)))})"


@dataclass(frozen=True, repr=False)
class RSA(KeySpec):
    """An RSA key of 512 to 16384 bits. New keys have the exponent 65537."""

    bits: int

    def __post_init__(self) -> None:
        _check_bits(self, range(512, 16385), "512 to 16384 bits")


@dataclass(frozen=True, repr=False)
class DSA(KeySpec):
    """A DSA key, by the size of its prime p."""

    bits: int

    def __post_init__(self) -> None:
        sizes = (*range(512, 1025, 64), 2048, 3072)
        _check_bits(self, sizes, "512 to 1024 bits in steps of 64, 2048 or 3072")


@dataclass(frozen=True, repr=False)
class EC(KeySpec):
    """A key on a NIST curve, for ECDSA and ECDH."""

    curve: str

    def __post_init__(self) -> None:
        one_of(self.curve, CURVES, "curve")

    @property
    def bits(self) -> int:
        return int(self.curve.removeprefix("P-"))


@dataclass(frozen=True, repr=False)
class Ed25519(KeySpec):
    """An Ed25519 key."""


@dataclass(frozen=True, repr=False)
class DH(KeySpec):
    """A finite-field Diffie-Hellman key in an RFC 7919 group."""

    group: str

    def __post_init__(self) -> None:
        one_of(self.group, GROUPS, "group")

    @property
    def bits(self) -> int:
        return int(self.group.removeprefix("ffdhe"))

    @property
    def prime(self) -> int:
        """The group's modulus. Its generator is 2."""
        return _ffdhe_prime(self.bits, _FFDHE_OFFSETS[self.group])


@dataclass(frozen=True, repr=False)
class AES(KeySpec):
    """An AES key."""

    bits: int

    def __post_init__(self) -> None:
        _check_bits(self, (128, 192, 256), "128, 192 or 256 bits")


@dataclass(frozen=True, repr=False)
class HMACKey(KeySpec):
    """An HMAC key, for any hash."""

    bits: int

    def __post_init__(self) -> None:
        _check_bits(self, range(8, 4097, 8), "8 to 4096 bits, in whole bytes")


def _check_bits(
    spec: RSA | DSA | AES | HMACKey, sizes: range | tuple[int, ...], described: str
) -> None:
    if of_type(spec.bits, int, "bits") not in sizes:
        raise InvalidInput(f"{type(spec).__name__} takes {described}, not {spec.bits}")


@cache
def _ffdhe_prime(bits: int, offset: int) -> int:
    """RFC 7919's definition: the binary digits of e, between two runs of 64 ones."""
    guard_bits = 64
    scaled_e, term, n = 0, 1 << (bits - 130 + guard_bits), 0
    while term:
        scaled_e += term
        n += 1
        term //= n
    return (1 << bits) - (1 << (bits - 64)) + (((scaled_e >> guard_bits) + offset) << 64) - 1
