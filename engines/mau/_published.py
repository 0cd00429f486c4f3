"""The built-in profiles against what was published about their devices, in virtual time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import log10
from operator import attrgetter
from typing import Any

from .._common.published import Figure, figures
from ._cost import callers_to_fill
from ._least_squares import fit
from ._profile import Profile
from ._profile_file import BUILT_IN, load
from ._virtual_time import rate, simulate
from ._work import Work, takes

_AES_BYTES = 8192
_INIT_ONCE = Work.named("aes-128-cbc", "encrypt", _AES_BYTES, init=False)
_INIT_PER_OP = replace(_INIT_ONCE, init=True)
_EXPECTED_OF_BCM5820 = 800
_TOLERANCES = {"t1": 0.1, "t2": 0.15, "bcm5820": 0.2, "sca4000": 0.1}
_T1_RSA512_TOLERANCE = 0.2


@dataclass(frozen=True)
class Observation:
    work: Work
    threads: int
    rate: float
    machine: Mapping[str, Any]
    """The constants in which the machine that was seen differed from the profile."""

    def error(self, profile: Profile) -> float:
        """The model's, as a share of what was seen."""
        machine = replace(profile, **self.machine)
        return rate(machine, self.work, self.threads, rough=True) / self.rate - 1


@dataclass(frozen=True)
class Comparison:
    figure: Figure
    callers: int
    error: float | None
    """None if the device declines the work."""
    left_out_error: float | None
    """That of a profile fitted to the device's other figures, if there are enough of them."""

    @property
    def tolerance(self) -> float:
        small = (self.figure.device, self.figure.algorithm) == ("t1", "rsa512")
        return _T1_RSA512_TOLERANCE if small else _TOLERANCES[self.figure.device]

    @property
    def holds(self) -> bool:
        return self.error is None or abs(self.error) <= self.tolerance


@dataclass(frozen=True)
class Claim:
    text: str
    modelled: str
    holds: bool


def comparisons() -> Iterator[Comparison]:
    for device in BUILT_IN:
        profile = load(device)
        seen = observations(device)
        usable = [each for each in seen.values() if takes(profile, each.work)]
        for figure, one in seen.items():
            error = left_out_error = None
            if one in usable:
                error = one.error(profile)
                if len(usable) > len(profile.stated_as("fitted")):
                    # The same load at another clock would give the answer away.
                    load_of = attrgetter("work", "threads")
                    others = [each for each in usable if load_of(each) != load_of(one)]
                    left_out_error = one.error(refit(profile, others))
            yield Comparison(figure, one.threads, error, left_out_error)


def observations(device: str) -> dict[Figure, Observation]:
    profile = load(device)
    return {each: _observation(profile, each) for each in figures() if each.device == device}


def refit(profile: Profile, seen: list[Observation]) -> Profile:
    """From powers of ten, or a constant that `seen` does not settle would keep its answer."""
    start: dict[str, Any] = {
        name: 10.0 ** round(log10(getattr(profile, name))) for name in profile.stated_as("fitted")
    }
    return fit(replace(profile, **start), start, lambda trial: [one.error(trial) for one in seen])


def claims() -> Iterator[Claim]:
    """What the sources say in words, or with no figure for this very machine."""
    t1, t2, bcm5820 = load("t1"), load("t2"), load("bcm5820")
    share = rate(t1, _signing("rsa1024"), 8) / rate(t1, _signing("rsa1024"), 32)
    yield Claim(
        "t1, RSA-1024: 8 callers sign at most 70% as fast as 32", f"{share:.0%}", share <= 0.7
    )

    lead = min(rate(t2, _INIT_ONCE, n) / rate(t2, _INIT_PER_OP, n) for n in (1, 8, 16, 32, 64))
    yield Claim(
        "t2: Init-once beats Init-per-op, 1 to 64 callers", f"{lead:.2f}x or more", lead > 1
    )
    peak, eight = rate(t2, _INIT_ONCE, callers_to_fill(t2)), rate(t2, _INIT_ONCE, 8)
    yield Claim(
        "t2: 8 floating callers get over half the peak", f"{eight / peak:.0%}", eight > peak / 2
    )
    cpu = simulate(t2, _INIT_ONCE, 8).cpu_utilisation
    yield Claim("t2: they take at most 12.5% of the CPU", f"{cpu:.1%}", cpu <= 0.125)
    others, flow = _published("", "cipher"), eight * _AES_BYTES
    text = f"t2: they beat the {others / 1e9:g} GB/s of other machines"
    yield Claim(text, f"{flow / 1e9:.2f} GB/s", flow > others)
    worth = rate(replace(t2, placement="bound"), _INIT_ONCE, 8) / (peak / t2.units)
    yield Claim("t2: 8 bound callers get one unit's worth", f"{worth:.2f}", abs(worth - 1) <= 0.1)
    half, flow = _published("t2", "cipher") / 2, peak * _AES_BYTES
    text = f"t2: the peak is within 15% of {half / 1e9:g} GB/s, half that of two sockets"
    yield Claim(text, f"{flow / 1e9:.2f} GB/s", abs(flow / half - 1) <= 0.15)

    host = _published("", "rsa2048", system="Pentium III")
    card = rate(bcm5820, _signing("rsa2048"), 1)
    yield Claim(f"bcm5820: under its host's {host:g} RSA-2048 signs/s", f"{card:.1f}", card < host)


def bcm5820_gap() -> Iterator[tuple[Profile, int, float, float]]:
    """A card and its callers, their RSA-1024 signs/s, and the share of the gap that this closes."""
    card, measured = load("bcm5820"), _published("bcm5820", "rsa1024")
    many = callers_to_fill(card)
    for units, callers in (card.units, 1), (1, many), (card.units, many):
        for crt in False, True:
            variant = replace(card, units=units, crt=crt)
            signs = rate(variant, _signing("rsa1024"), callers)
            yield variant, callers, signs, (signs - measured) / (_EXPECTED_OF_BCM5820 - measured)


def _observation(profile: Profile, figure: Figure) -> Observation:
    machine: dict[str, Any] = {}
    if figure.clock_mhz:
        machine["clock_mhz" if profile.on_chip else "host_clock_mhz"] = figure.clock_mhz
    if figure.unit == "bytes/s":  # of two sockets, which took under half their threads
        machine["units"] = 2 * profile.units
        callers = machine["units"] * (profile.threads_per_core // 2 - 1)
        return Observation(_INIT_ONCE, callers, figure.value / _AES_BYTES, machine)
    work = Work.named(figure.algorithm, figure.operation, 0, init=True)
    return Observation(work, figure.threads or callers_to_fill(profile), figure.value, machine)


def _signing(algorithm: str) -> Work:
    return Work.named(algorithm, "sign", 0, init=True)


def _published(device: str, algorithm: str, system: str = "") -> float:
    """The rate of signing, or of encrypting."""
    [value] = [
        each.value
        for each in figures()
        if (each.device, each.algorithm) == (device, algorithm)
        and each.operation != "verify"
        and system in ("", each.system)
    ]
    return value
