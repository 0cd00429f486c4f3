"""How long a call takes on an idle machine, and the cost of modular arithmetic."""

from dataclasses import dataclass
from math import ceil
from typing import Self

from .profile import Profile


@dataclass(frozen=True)
class Job:
    """The seconds that a call needs at each stage."""

    host: float
    round_trip: float
    unit: float
    cipher: bool = False
    """Whether it needs a cipher unit, which works in parallel with the arithmetic one."""

    @classmethod
    def of_cycles(cls, profile: Profile, host: float, unit: float, cipher: bool = False) -> Self:
        hertz = profile.clock_mhz * 1e6
        host_hertz = max(profile.host_clock_mhz * 1e6, 1) if profile.host_clock_mhz else hertz
        unit = max(unit, 1)  # Time must pass even if the profile gives the unit no cost.
        return cls(host / host_hertz, profile.round_trip_cycles / hertz, unit / hertz, cipher)

    @property
    def seconds(self) -> float:
        return self.host + self.round_trip + self.unit


def exponentiation_cycles(profile: Profile, bits: float, exponent_bits: float) -> float:
    """Return the cycles of square-and-multiply, with half of the exponent's bits set."""
    return montgomery_cycles(profile, bits, squares=exponent_bits, multiplies=exponent_bits / 2)


def montgomery_cycles(profile: Profile, bits: float, *, squares: float, multiplies: float) -> float:
    """Return the cycles of Montgomery operations on one modulus, which is loaded once."""
    words = ceil(bits / profile.word_bits)
    reduction = words**2 + words
    products = multiplies * (words**2 + reduction) + squares * (words * (words + 1) / 2 + reduction)
    # An operand wider than the multiplier is cut into slices, and each pair of slices takes a pass.
    passes = (squares + multiplies) * words * ceil(bits / profile.multiplier_bits) ** 2
    return profile.setup_cycles + products * profile.product_cycles + passes * profile.word_cycles
