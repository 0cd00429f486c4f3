"""A profile for a user's own device, from its rates at a few numbers of callers."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any

import cryptoframe as cf

from ._cost import job
from ._least_squares import fit
from ._measurements import MOST_CALLERS, MOST_RATES, Measurements, Rate
from ._profile import Profile
from ._work import LIMITS, Work

# With a clock of 1000 MHz, a cycle is a nanosecond.
_HERTZ = 1e9
_BUSY_SHARE = 0.8
_STILL_RISING = 1.1
_AS_GOOD = 0.03
_POOR_FIT = 0.2
_MOST_GUESSES = 3
_SHORT_CALL_SECONDS = 0.0002


def fit_profile(seen: Measurements, name: str, units: int | None = None) -> Profile:
    """The simplest device that explains the rates about as well as any."""
    if len(seen.rates) > MOST_RATES:
        raise cf.InvalidInput(f"a fit takes at most {MOST_RATES} rates")
    work = seen.work
    limit = {"aes_modes": [work.mode]} if work.mode else {LIMITS[type(work.spec)]: work.spec.bits}
    blank = Profile(name=name).stating("assumed", {"clock_mhz": _HERTZ / 1e6, **limit})
    chosen, least_error = blank, inf
    for shape, sharing in _shapes(blank, seen, units):
        profile = _with_times(shape, seen, sharing)
        if (error := _worst_error(profile, seen)) < least_error - _AS_GOOD:
            chosen, least_error = profile, error
        if least_error <= _AS_GOOD:
            break
    return chosen


def caveats(profile: Profile, seen: Measurements) -> Iterator[str]:
    """What the measurements left open."""
    yield f"Fitted to {seen.algorithm} {seen.work.operation}. Any other work is extrapolated."
    if seen.simulated:
        yield f"The rates are those of a simulator ({seen.simulated}), not of a real device."
    if profile.polls:
        yield f"The callers kept their CPUs busy, so the units are {profile.units} host cores."
        yield "If there is a device, and its driver polls, give --units."
        if _latency(seen) < _SHORT_CALL_SECONDS:
            yield "Calls this short contend for the GIL: more callers than cores will do less."
    elif not _levels_off(seen):
        yield "The measurements do not show the rate levelling off."
        yield "The device may do more than is modelled: measure with more callers."
    if (error := _worst_error(profile, seen)) > _POOR_FIT:
        yield f"The model is {error:.0%} off one of the rates, so do not rely on this profile."


def _shapes(blank: Profile, seen: Measurements, units: int | None) -> list[tuple[Profile, bool]]:
    """Machines to try, simplest first, and whether their units may slow each other down."""
    if units is None and _runs_on_host(seen):
        on_host = {"units": min(seen.cores or 1, MOST_CALLERS), "polls": True}
        return [(blank.stating("assumed", on_host), True)]
    card = _with_host(blank, seen)
    if units is not None:
        return [(card.stating("documented", {"units": units}), each) for each in (False, True)]
    best = max(seen.rates, key=lambda each: each.per_second)
    fewest = max(1, min(best.callers, int(best.per_second * _device_seconds(card, seen))))
    guesses = [(fewest, False)]
    if _distinct(seen) > 2:
        more = sorted({each.callers for each in seen.rates if each.callers > fewest})
        guesses += [(count, True) for count in more[:_MOST_GUESSES]]
    origin = "fitted" if _levels_off(seen) else "assumed"
    return [(card.stating(origin, {"units": count}), sharing) for count, sharing in guesses]


def _worst_error(profile: Profile, seen: Measurements) -> float:
    return max(map(abs, _errors(profile, seen)))


def _runs_on_host(seen: Measurements) -> bool:
    """Whether callers kept their CPUs busy, as those of a token that is only a library do."""
    first = _first(seen)
    if not (seen.cores and first.cpu_seconds):
        return False
    return first.cpu_seconds * first.per_second >= _BUSY_SHARE * min(first.callers, seen.cores)


def _levels_off(seen: Measurements) -> bool:
    """Whether the most callers got little more than fewer did."""
    most = max(each.callers for each in seen.rates)
    with_fewer = max((each.per_second for each in seen.rates if each.callers < most), default=0)
    return max(each.per_second for each in seen.rates) < with_fewer * _STILL_RISING


def _errors(profile: Profile, seen: Measurements) -> list[float]:
    return [_rate(profile, seen.work, each.callers) / each.per_second - 1 for each in seen.rates]


def _rate(profile: Profile, work: Work, callers: int) -> float:
    """What simulating one of `_shapes` gives: its bottleneck's rate. Trials would take minutes."""
    alone = job(profile, work)
    unit = alone.unit * (1 + profile.unit_sharing * (min(callers, profile.units) - 1))
    call = alone.host + alone.round_trip + unit
    on_core = call if profile.polls else alone.host
    return 1 / max(call / callers, unit / profile.units, on_core / profile.cores)


def _with_host(profile: Profile, seen: Measurements) -> Profile:
    cpu = [each.cpu_seconds for each in seen.rates if each.cpu_seconds]
    if not (cpu and seen.cores):
        return profile.stating("assumed", {"host_cores": 1, _host_constant(seen.work): 0})
    cycles = round(min(*cpu, _BUSY_SHARE * _latency(seen)) * _HERTZ)
    host = profile.stating("documented", {"host_cores": min(seen.cores, MOST_CALLERS)})
    return host.stating("fitted", {_host_constant(seen.work): cycles})


def _with_times(profile: Profile, seen: Measurements, sharing: bool) -> Profile:
    """Start from what meets the first rate and the best exactly, then let every rate pull."""
    best = max(seen.rates, key=lambda each: each.per_second)
    seconds = _device_seconds(profile, seen)
    at_work = min(profile.units, max(each.callers for each in seen.rates))
    unit_seconds = min(seconds, at_work / best.per_second)
    slowed = at_work / (best.per_second * unit_seconds) - 1
    speed = "round_cycles" if seen.work.mode else "product_cycles"
    unit_at_one = job(profile.stating("fitted", {speed: 1}), seen.work).unit

    scales = {speed: unit_seconds / unit_at_one}
    start: dict[str, Any] = dict(scales)
    distinct = _distinct(seen)
    if not profile.polls and (unit_seconds < seconds or distinct > 1 + sharing):
        scales["round_trip_cycles"] = seconds * _HERTZ
        start["round_trip_cycles"] = (seconds - unit_seconds) * _HERTZ
    if sharing and at_work > 1 and distinct > len(scales):
        scales["unit_sharing"] = 1 / at_work
        start["unit_sharing"] = max(0.0, slowed) / (at_work - 1)
    fitted = fit(replace(profile, **start), scales, partial(_errors, seen=seen))
    return profile.stating("fitted", {name: f"{getattr(fitted, name):.4g}" for name in scales})


def _device_seconds(profile: Profile, seen: Measurements) -> float:
    return _latency(seen) - job(profile, seen.work).host


def _latency(seen: Measurements) -> float:
    """Of a call among the fewest callers. On the host, only a core's worth run at once."""
    first = _first(seen)
    running = min(first.callers, seen.cores or 1) if _runs_on_host(seen) else first.callers
    return running / first.per_second


def _first(seen: Measurements) -> Rate:
    return min(seen.rates, key=lambda each: each.callers)


def _distinct(seen: Measurements) -> int:
    return len({each.callers for each in seen.rates})


def _host_constant(work: Work) -> str:
    return "cipher_call_cycles" if work.mode else "call_cycles"
