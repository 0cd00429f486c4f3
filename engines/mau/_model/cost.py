"""Which work a device accepts, and how long that work takes on an idle machine."""

from dataclasses import dataclass
from math import ceil

import cryptoframe as cf

from .profile import Profile
from .work import Work

_AES_BLOCK_BYTES = 16
_CURVES = cf.EC("P-256"), cf.EC("P-384"), cf.EC("P-521")
# RFC 7919, appendix A: the shortest private exponent advised for each group.
_DH_EXPONENT_BITS = {2048: 225, 3072: 275, 4096: 325}
SIZE_LIMITS = {
    cf.RSA: "max_rsa_bits",
    cf.DSA: "max_dsa_bits",
    cf.DH: "max_dh_bits",
    cf.EC: "max_ec_bits",
}
"""For each family of key pairs, the constant that gives a device's largest key."""


@dataclass(frozen=True)
class Job:
    """The seconds that a call needs at each stage."""

    host: float
    round_trip: float
    unit: float
    cipher: bool = False
    """Whether it needs a cipher unit, which works in parallel with the arithmetic one."""

    @property
    def seconds(self) -> float:
        return self.host + self.round_trip + self.unit


def accepts(profile: Profile, work: Work) -> bool:
    if isinstance(work.spec, cf.AES):
        return work.mode in profile.aes_modes if work.mode else bool(profile.aes_modes)
    if isinstance(work.spec, cf.EC) and work.spec not in _CURVES:
        return False
    return bool(work.spec.bits <= getattr(profile, SIZE_LIMITS[type(work.spec)]))


def job(profile: Profile, work: Work) -> Job:
    if cipher := isinstance(work.spec, cf.AES):
        host, unit = _aes_cycles(profile, work)
    else:
        words = ceil(work.spec.bits / profile.word_bits)
        host = profile.call_cycles + profile.operand_cycles * words**2
        unit = _arithmetic_cycles(profile, work)
    hertz = profile.clock_mhz * 1e6
    host_hertz = max(profile.host_clock_mhz * 1e6, 1) if profile.host_clock_mhz else hertz
    unit = max(unit, 1)  # Time must pass even if the profile gives the unit no cost.
    return Job(host / host_hertz, profile.round_trip_cycles / hertz, unit / hertz, cipher)


def _aes_cycles(profile: Profile, work: Work) -> tuple[float, float]:
    """Return the cycles on the host and those on a cipher unit."""
    blocks = ceil(work.size / _AES_BLOCK_BYTES)
    rounds = blocks * (work.spec.bits // 32 + 6)
    host = profile.cipher_call_cycles + work.init * profile.init_cycles
    if work.mode == "gcm":
        host += blocks * profile.ghash_cycles
    return host, rounds * profile.round_cycles + work.init * profile.key_cycles


def _arithmetic_cycles(profile: Profile, work: Work) -> float:
    """Return the cycles that a public-key operation takes on an arithmetic unit."""
    bits, powers = work.spec.bits, 2 if work.operation == "verify" else 1
    match work.spec:
        case cf.RSA() if work.operation in ("verify", "encrypt"):  # The exponent is 2**16 + 1.
            return _montgomery(profile, bits, squares=16, multiplies=1)
        case cf.RSA():
            parts = 2 if profile.crt else 1
            return parts * _exponentiation(profile, bits / parts, bits / parts)
        case cf.DSA():
            return powers * _exponentiation(profile, bits, 160 if bits <= 1024 else 256)
        case cf.DH():
            return _exponentiation(profile, bits, _DH_EXPONENT_BITS[bits])
    # On a curve, double (4S + 4M) and add (3S + 8M) in Jacobian form, then invert by a power.
    squares, multiplies = bits * (4 + 3 / 2 + 1), bits * (4 + 8 / 2 + 1 / 2)
    return powers * _montgomery(profile, bits, squares=squares, multiplies=multiplies)


def _exponentiation(profile: Profile, bits: float, exponent_bits: float) -> float:
    """Return the cycles of square-and-multiply, with half of the exponent's bits set."""
    return _montgomery(profile, bits, squares=exponent_bits, multiplies=exponent_bits / 2)


def _montgomery(profile: Profile, bits: float, *, squares: float, multiplies: float) -> float:
    """Return the cycles of Montgomery operations on one modulus, which is loaded once."""
    words = ceil(bits / profile.word_bits)
    reduction = words**2 + words
    products = multiplies * (words**2 + reduction) + squares * (words * (words + 1) / 2 + reduction)
    # An operand wider than the multiplier is cut into slices, and each pair of slices takes a pass.
    passes = (squares + multiplies) * words * ceil(bits / profile.multiplier_bits) ** 2
    return profile.setup_cycles + products * profile.product_cycles + passes * profile.word_cycles
