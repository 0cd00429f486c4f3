"""How long a call takes when it has the machine to itself, from the arithmetic that it needs."""

from dataclasses import dataclass
from math import ceil

import cryptoframe as cf

from ._profile import Profile
from ._work import Work, takes

# RFC 7919, appendix A: the shortest private exponent advised for each group.
_DH_EXPONENT_BITS = {2048: 225, 3072: 275, 4096: 325}
_BLOCK_BYTES = 16
_MOST_CONCURRENCY = 1024
_TYPICAL_KEYS = cf.RSA(1024), cf.RSA(512), cf.EC("P-256"), cf.DSA(1024), cf.DSA(512)


@dataclass(frozen=True)
class Job:
    """Seconds, at each of the places that a call passes through."""

    host: float
    round_trip: float
    unit: float
    cipher: bool
    """Whether it needs a cipher unit, which works in parallel with the arithmetic one."""

    @property
    def seconds(self) -> float:
        return self.host + self.round_trip + self.unit


def job(profile: Profile, work: Work) -> Job:
    cipher = isinstance(work.spec, cf.AES)
    host, unit = _cipher_cycles(profile, work) if cipher else _public_key_cycles(profile, work)
    hertz = profile.clock_mhz * 1e6
    host_hertz = max(profile.host_clock_mhz * 1e6, 1) if profile.host_clock_mhz else hertz
    # Nothing takes less than a cycle, so that time passes whatever a profile leaves out.
    return Job(host / host_hertz, profile.round_trip_cycles / hertz, max(unit, 1) / hertz, cipher)


def callers_to_fill(profile: Profile) -> int:
    """One for each hardware thread of a chip, or enough to keep a queue at each unit of a card."""
    signing = [Work(spec, "sign") for spec in _TYPICAL_KEYS]
    typical = job(profile, next((each for each in signing if takes(profile, each)), signing[0]))
    if profile.on_chip or profile.polls:
        callers = profile.hardware_threads
    else:
        callers = profile.units * ceil(typical.seconds / typical.unit)
    return min(callers, profile.units * (1 + profile.queue_length), _MOST_CONCURRENCY)


def _cipher_cycles(profile: Profile, work: Work) -> tuple[float, float]:
    blocks = ceil(work.size / _BLOCK_BYTES)
    rounds = blocks * (work.spec.bits // 32 + 6)
    host = profile.cipher_call_cycles + work.init * profile.init_cycles
    if work.mode == "gcm":
        host += blocks * profile.ghash_cycles
    return host, rounds * profile.round_cycles + work.init * profile.key_cycles


def _public_key_cycles(profile: Profile, work: Work) -> tuple[float, float]:
    bits = work.spec.bits
    times = 2 if work.operation == "verify" else 1  # DSA and ECDSA verify with two bases
    match work.spec:
        case cf.RSA() if work.operation in ("verify", "encrypt"):
            unit = _arithmetic(profile, bits, squares=16, multiplies=1)  # 65537 is 2**16 + 1
        case cf.RSA() if profile.crt:
            unit = 2 * _exponentiation(profile, bits / 2, bits / 2)
        case cf.RSA():
            unit = _exponentiation(profile, bits, bits)
        case cf.DSA():
            unit = times * _exponentiation(profile, bits, 160 if bits <= 1024 else 256)
        case cf.DH():
            unit = _exponentiation(profile, bits, _DH_EXPONENT_BITS[bits])
        case _:
            unit = times * _scalar_multiplication(profile, bits)
    words = ceil(bits / profile.word_bits)
    return profile.call_cycles + profile.operand_cycles * words**2, unit


def _exponentiation(profile: Profile, bits: float, exponent_bits: float) -> float:
    """Square and multiply. Half of a secret exponent's bits are ones."""
    return _arithmetic(profile, bits, squares=exponent_bits, multiplies=exponent_bits / 2)


def _scalar_multiplication(profile: Profile, bits: int) -> float:
    """Double (4S + 4M) and add (3S + 8M) in Jacobian form, then invert by exponentiation."""
    return _arithmetic(
        profile, bits, squares=bits * (4 + 3 / 2 + 1), multiplies=bits * (4 + 8 / 2 + 1 / 2)
    )


def _arithmetic(profile: Profile, bits: float, *, squares: float, multiplies: float) -> float:
    """A run of Montgomery operations on one modulus, for which the unit is loaded once."""
    words = ceil(bits / profile.word_bits)
    reduction = words**2 + words
    products = multiplies * (words**2 + reduction) + squares * (words * (words + 1) / 2 + reduction)
    # An operand wider than the multiplier is cut into slices, and each meets every other.
    passes = (squares + multiplies) * words * ceil(bits / profile.multiplier_bits) ** 2
    return profile.setup_cycles + products * profile.product_cycles + passes * profile.word_cycles
