"""Comparing the built-in profiles with what was published about their devices."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import log10
from typing import Any

import cryptoframe as cf

from ..._common.published import Figure, figures
from ..._common.tables import table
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
_FIGURE_HEADINGS = "device|work|MHz|callers|published|modelled|error|allowed|left out"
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
    def holds(self) -> bool:
        return self.error is not None and abs(self.error) <= _TOLERANCES[self.figure.device]

    @property
    def unmodelled(self) -> bool:
        """Whether the figure is for RSA-4096, which the real drivers left to the host."""
        return self.error is None and self.work.spec == cf.RSA(4096)

    def row(self) -> list[object]:
        figure, error, left_out = self.figure, self.error, self.left_out_error
        scale, form = (1e9, "{:.2f} GB/s") if figure.unit == "bytes/s" else (1, "{:,.1f}")
        work, value = f"{figure.algorithm} {figure.operation}", figure.value / scale
        row = [figure.device, work, figure.clock_mhz, self.callers, form.format(value)]
        if error is None:
            return [*row, "declined", "", "" if self.unmodelled else "MISSED", ""]
        allowed = f"{_TOLERANCES[figure.device]:.0%}" + ("" if self.holds else " MISSED")
        errors = f"{error:+z.1%}", allowed, "too few" if left_out is None else f"{left_out:+z.1%}"
        return [*row, form.format(value * (1 + error)), *errors]


def report() -> bool:
    """Print the comparison as Markdown, and return whether every figure and claim holds."""
    rows, verdicts = list(comparisons()), list(claims())
    for headings, text_columns, cells in (
        (_FIGURE_HEADINGS, 2, [each.row() for each in rows]),
        ("claim|modelled|holds", 1, [[*claim, holds or "NO"] for *claim, holds in verdicts]),
        ("bcm5820's units|CRT|callers|modelled RSA-1024 signs/s|of the gap to 800", 0, _card_gap()),
    ):
        names = headings.split("|")
        print(*table(names, cells, right=names[text_columns:], markdown=True), "", sep="\n")
    print("Rates are per second. Left out: the error when the fit was made without that figure.")
    held, unmodelled = sum(each.holds for each in rows), sum(each.unmodelled for each in rows)
    print(f"Of {len(rows)} figures, {held} hold, and {unmodelled} are outside the model.")
    return held + unmodelled == len(rows) and all(holds for *_, holds in verdicts)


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


def claims() -> Iterator[tuple[str, str, bool]]:
    """Yield each thing that the sources say in words, the model's value, and whether it agrees."""
    t1, t2, bcm5820 = load("t1"), load("t2"), load("bcm5820")
    share = rate(t1, _RSA_1024, 8) / rate(t1, _RSA_1024, 32)
    yield "t1, RSA-1024: 8 callers sign at most 70% as fast as 32", f"{share:.0%}", share <= 0.7

    lead = min(rate(t2, _INIT_ONCE, n) / rate(t2, _INIT_PER_OP, n) for n in (1, 8, 16, 32, 64))
    yield "t2: Init-once beats Init-per-op, 1 to 64 callers", f"{lead:.2f}x or more", lead > 1
    peak, eight = rate(t2, _INIT_ONCE, callers_to_fill(t2)), rate(t2, _INIT_ONCE, 8)
    yield "t2: 8 floating callers get over half the peak", f"{eight / peak:.0%}", eight > peak / 2
    cpu = simulate(t2, _INIT_ONCE, 8).cpu_utilisation
    yield "t2: they take at most 12.5% of the CPU", f"{cpu:.1%}", cpu <= 0.125
    others, flow = _published("", "cipher") / 1e9, eight * _AES_BYTES / 1e9
    yield f"t2: they beat the {others:g} GB/s of other machines", f"{flow:.2f} GB/s", flow > others
    worth = rate(replace(t2, placement="bound"), _INIT_ONCE, 8) / (peak / t2.units)
    yield "t2: 8 bound callers get one unit's worth", f"{worth:.2f}", abs(worth - 1) <= 0.1
    half, flow = _published("t2", "cipher") / 2e9, peak * _AES_BYTES / 1e9
    text = f"t2: the peak is within 15% of {half:g} GB/s, half that of two sockets"
    yield text, f"{flow:.2f} GB/s", abs(flow / half - 1) <= 0.15

    host = _published("", "rsa2048", system="Pentium III")
    card = rate(bcm5820, Work.named("rsa2048"), 1)
    yield f"bcm5820: under its host's {host:g} RSA-2048 signs/s", f"{card:.1f}", card < host


def _card_gap() -> Iterator[list[object]]:
    """Yield a row for each variant of the BCM5820, with the share of its shortfall made up."""
    card, measured = load("bcm5820"), _published("bcm5820", "rsa1024")
    many = callers_to_fill(card)
    for units, callers in (card.units, 1), (1, many), (card.units, many):
        for crt in False, True:
            signs = rate(replace(card, units=units, crt=crt), _RSA_1024, callers)
            share = (signs - measured) / (_EXPECTED_OF_BCM5820 - measured)
            yield [units, "on" if crt else "off", callers, f"{signs:,.1f}", f"{share:.0%}"]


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
    of_work = (each for each in figures() if (each.device, each.algorithm) == (device, algorithm))
    return next(f.value for f in of_work if f.operation != "verify" and system in ("", f.system))
