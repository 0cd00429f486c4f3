"""Comparing the built-in profiles with what was published about their devices."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import log10
from typing import Any, NamedTuple

import cryptoframe as cf

from ..._common.published import Figure, figures
from .._model.cost import accepts
from .._model.profile import Profile
from .._model.profile_file import BUILT_IN, load
from .._model.simulation import rate, simulate
from .._model.work import Work
from .._provider import callers_to_fill
from .least_squares import fit

_AES_BYTES = 8192
_INIT_ONCE = Work.named("aes-128-cbc", "encrypt", _AES_BYTES, init=False)
_INIT_PER_OP = replace(_INIT_ONCE, init=True)
_RSA_1024 = Work.named("rsa1024")
_EXPECTED_OF_BCM5820 = 800
_TOLERANCES = {"t1": 0.1, "t2": 0.15, "bcm5820": 0.2, "sca4000": 0.1}


@dataclass(frozen=True)
class Comparison:
    """A published figure, the load that produced it, and how far the model is from it."""

    figure: Figure
    work: Work
    callers: int
    rate: float
    machine: Mapping[str, Any]
    """The constants in which the measured machine differed from the profile."""
    error: float | None = None
    """None if the profile declines the work."""
    left_out_error: float | None = None
    """The error of a profile fitted to the device's other figures, if there are enough of them."""

    def error_of(self, profile: Profile) -> float:
        machine = replace(profile, **self.machine)
        return rate(machine, self.work, self.callers, rough=True) / self.rate - 1

    @property
    def tolerance(self) -> float:
        return _TOLERANCES[self.figure.device]

    @property
    def holds(self) -> bool:
        return self.error is not None and abs(self.error) <= self.tolerance

    @property
    def unmodelled(self) -> bool:
        """Whether the figure is for RSA-4096, which the real drivers left to the host."""
        return self.error is None and self.work.spec == cf.RSA(4096)


class Claim(NamedTuple):
    text: str
    modelled: str
    holds: bool


def comparisons() -> Iterator[Comparison]:
    for device in BUILT_IN:
        profile = load(device)
        published = [_load_of(profile, each) for each in figures() if each.device == device]
        usable = [each for each in published if accepts(profile, each.work)]
        for one in published:
            if one in usable:
                one = replace(one, error=one.error_of(profile))
                if len(usable) > len(profile.names_from("fitted")):
                    # The same load at another clock would give the answer away.
                    others = [c for c in usable if (c.work, c.callers) != (one.work, one.callers)]
                    one = replace(one, left_out_error=one.error_of(refit(profile, others)))
            yield one


def refit(profile: Profile, rows: list[Comparison]) -> Profile:
    """Fit the profile again, starting from powers of ten so that its values give no hint."""
    start: dict[str, Any] = {
        name: 10.0 ** round(log10(getattr(profile, name))) for name in profile.names_from("fitted")
    }
    return fit(replace(profile, **start), start, lambda trial: [c.error_of(trial) for c in rows])


def claims() -> Iterator[Claim]:
    """Check what the sources say in words, or with no figure for this exact machine."""
    t1, t2, bcm5820 = load("t1"), load("t2"), load("bcm5820")
    share = rate(t1, _RSA_1024, 8) / rate(t1, _RSA_1024, 32)
    text = "t1, RSA-1024: 8 callers sign at most 70% as fast as 32"
    yield Claim(text, f"{share:.0%}", share <= 0.7)

    lead = min(rate(t2, _INIT_ONCE, n) / rate(t2, _INIT_PER_OP, n) for n in (1, 8, 16, 32, 64))
    text = "t2: Init-once beats Init-per-op, 1 to 64 callers"
    yield Claim(text, f"{lead:.2f}x or more", lead > 1)
    peak, eight = rate(t2, _INIT_ONCE, callers_to_fill(t2)), rate(t2, _INIT_ONCE, 8)
    text = "t2: 8 floating callers get over half the peak"
    yield Claim(text, f"{eight / peak:.0%}", eight > peak / 2)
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
    card = rate(bcm5820, Work.named("rsa2048"), 1)
    yield Claim(f"bcm5820: under its host's {host:g} RSA-2048 signs/s", f"{card:.1f}", card < host)


def bcm5820_gap() -> Iterator[tuple[Profile, int, float, float]]:
    """Yield each variant of the card, its callers, its rate, and the share of the gap closed."""
    card, measured = load("bcm5820"), _published("bcm5820", "rsa1024")
    many = callers_to_fill(card)
    for units, callers in (card.units, 1), (1, many), (card.units, many):
        for crt in False, True:
            variant = replace(card, units=units, crt=crt)
            signs = rate(variant, _RSA_1024, callers)
            yield variant, callers, signs, (signs - measured) / (_EXPECTED_OF_BCM5820 - measured)


def _load_of(profile: Profile, figure: Figure) -> Comparison:
    machine: dict[str, Any] = {}
    if figure.clock_mhz:
        machine["clock_mhz" if profile.on_chip else "host_clock_mhz"] = figure.clock_mhz
    if figure.unit == "bytes/s":  # This was measured on two sockets, with under half their threads.
        machine["units"] = 2 * profile.units
        callers = machine["units"] * (profile.threads_per_core // 2 - 1)
        return Comparison(figure, _INIT_ONCE, callers, figure.value / _AES_BYTES, machine)
    work = Work.named(figure.algorithm, figure.operation)
    callers = figure.threads or callers_to_fill(profile)
    return Comparison(figure, work, callers, figure.value, machine)


def _published(device: str, algorithm: str, system: str = "") -> float:
    """Return the published rate of signing, or of encrypting."""
    [value] = [
        each.value
        for each in figures()
        if (each.device, each.algorithm) == (device, algorithm)
        and each.operation != "verify"
        and system in ("", each.system)
    ]
    return value
