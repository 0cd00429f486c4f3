"""Fitting a profile to a user's own device, from its rates at a few numbers of callers."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any

from ..._common.tables import table
from .._model.cost import SIZE_LIMITS, job
from .._model.profile import Profile
from .._model.simulation import simulate
from .._model.work import Work
from .least_squares import fit
from .measurements import MAX_CALLERS, Measurements

# With a clock of 1000 MHz, a cycle is a nanosecond.
_HERTZ = 1e9
_BUSY_SHARE = 0.8
_STILL_RISING = 1.1
_MIN_IMPROVEMENT = 0.03
_POOR_FIT = 0.2
_MAX_GUESSES = 3
_SHORT_CALL_SECONDS = 0.0002
_HEADINGS = "callers", "measured/s", "modelled/s", "error", "mean ms", "queued ms", "units busy"


def fit_profile(data: Measurements, name: str, units: int | None = None) -> Profile:
    """Return the simplest device that explains the rates about as well as any."""
    work = data.work
    limit = (
        {"aes_modes": [work.mode]} if work.mode else {SIZE_LIMITS[type(work.spec)]: work.spec.bits}
    )
    base = Profile(name=name, measured=(work,))
    base = base.with_constants("assumed", {"clock_mhz": _HERTZ / 1e6, **limit})
    chosen, least_error = base, inf
    for candidate, sharing in _candidates(base, data, units):
        profile = _with_times(candidate, data, sharing)
        if (error := _worst_error(profile, data)) < least_error - _MIN_IMPROVEMENT:
            chosen, least_error = profile, error
        if least_error <= _MIN_IMPROVEMENT:
            break
    return chosen


def predictions(profile: Profile, data: Measurements, threads: list[int]) -> list[str]:
    """Return the lines of a Markdown table of the model's rates, beside those measured."""
    rows = []
    for callers in sorted({*threads, *data.callers}):
        model = simulate(profile, data.work, callers)
        rate = model.ops / model.seconds
        times = callers / rate, model.queue_wait
        modelled = [*(f"{each * 1e3:,.3f}" for each in times), f"{model.unit_utilisation:.0%}"]
        measured = [each.per_second for each in data.rates if each.callers == callers]
        compared = [(f"{each:,.1f}", f"{rate / each - 1:+z.1%}") for each in measured] or [("", "")]
        rows += [[callers, each, f"{rate:,.1f}", error, *modelled] for each, error in compared]
    return table(_HEADINGS, rows, right=_HEADINGS, markdown=True)


def caveats(profile: Profile, data: Measurements) -> Iterator[str]:
    """Yield a sentence about each thing that the measurements could not determine."""
    yield f"Fitted to {data.work}. Any other work is extrapolated."
    if data.simulated:
        yield f"The rates are those of a simulator ({data.simulated}), not of a real device."
    if profile.polls:
        yield f"The callers kept their CPUs busy, so the units are {profile.units} host cores."
        yield "If there is a device, and its driver polls, give --units."
        if _latency(data) < _SHORT_CALL_SECONDS:
            yield "Calls this short contend for the GIL: more callers than cores will do less."
    elif not _levels_off(data):
        yield "The measurements do not show the rate levelling off."
        yield "The device may do more than is modelled: measure with more callers."
    if (error := _worst_error(profile, data)) > _POOR_FIT:
        yield f"The model is {error:.0%} off one of the rates, so do not rely on this profile."


def _candidates(base: Profile, data: Measurements, units: int | None) -> list[tuple[Profile, bool]]:
    """Return the machines to try, simplest first, and whether their units slow each other."""
    if units is None and _runs_on_host(data):
        on_host = {"units": min(data.cores, MAX_CALLERS), "polls": True}
        return [(base.with_constants("assumed", on_host), True)]
    card = _with_host(base, data)
    if units is not None:
        card = card.with_constants("documented", {"units": units})
        return [(card, False), (card, True)]
    fewest = max(1, min(data.best.callers, int(data.best.per_second * _device_seconds(card, data))))
    guesses = [(fewest, False)]
    if len(data.callers) > 2:
        more = [callers for callers in data.callers if callers > fewest]
        guesses += [(count, True) for count in more[:_MAX_GUESSES]]
    origin = "fitted" if _levels_off(data) else "assumed"
    return [(card.with_constants(origin, {"units": count}), sharing) for count, sharing in guesses]


def _worst_error(profile: Profile, data: Measurements) -> float:
    return max(map(abs, _errors(profile, data)))


def _runs_on_host(data: Measurements) -> bool:
    """Return whether the callers kept their CPUs busy, as they do with a software token."""
    first = data.rates[0]
    if not (data.cores and first.cpu_seconds):
        return False
    return first.cpu_seconds * first.per_second >= _BUSY_SHARE * min(first.callers, data.cores)


def _levels_off(data: Measurements) -> bool:
    """Return whether the rate had stopped rising at the largest number of callers."""
    most = data.callers[-1]
    with_fewer = max((each.per_second for each in data.rates if each.callers < most), default=0)
    return data.best.per_second < with_fewer * _STILL_RISING


def _errors(profile: Profile, data: Measurements) -> list[float]:
    return [_rate(profile, data.work, each.callers) / each.per_second - 1 for each in data.rates]


def _rate(profile: Profile, work: Work, callers: int) -> float:
    """Return the bottleneck's rate. A simulation gives the same rate, but far more slowly."""
    alone = job(profile, work)
    unit = alone.unit * (1 + profile.unit_sharing * (min(callers, profile.units) - 1))
    call = alone.host + alone.round_trip + unit
    on_core = call if profile.polls else alone.host
    return 1 / max(call / callers, unit / profile.units, on_core / profile.cores)


def _with_host(profile: Profile, data: Measurements) -> Profile:
    per_call = "cipher_call_cycles" if data.work.mode else "call_cycles"
    cpu = [each.cpu_seconds for each in data.rates if each.cpu_seconds]
    if not (cpu and data.cores):
        return profile.with_constants("assumed", {"host_cores": 1, per_call: 0})
    cycles = round(min(*cpu, _BUSY_SHARE * _latency(data)) * _HERTZ)
    host = profile.with_constants("documented", {"host_cores": min(data.cores, MAX_CALLERS)})
    return host.with_constants("fitted", {per_call: cycles})


def _with_times(profile: Profile, data: Measurements, sharing: bool) -> Profile:
    """Start from times that meet the first and the best rate exactly, then fit to all rates."""
    seconds = _device_seconds(profile, data)
    at_work = min(profile.units, data.callers[-1])
    unit_seconds = min(seconds, at_work / data.best.per_second)
    slowed = at_work / (data.best.per_second * unit_seconds) - 1
    speed = "round_cycles" if data.work.mode else "product_cycles"
    unit_at_one = job(profile.with_constants("fitted", {speed: 1}), data.work).unit

    scales = {speed: unit_seconds / unit_at_one}
    start: dict[str, Any] = dict(scales)
    distinct = len(data.callers)
    if not profile.polls and (unit_seconds < seconds or distinct > 1 + sharing):
        scales["round_trip_cycles"] = seconds * _HERTZ
        start["round_trip_cycles"] = (seconds - unit_seconds) * _HERTZ
    if sharing and at_work > 1 and distinct > len(scales):
        scales["unit_sharing"] = 1 / at_work
        start["unit_sharing"] = max(0.0, slowed) / (at_work - 1)
    fitted = fit(replace(profile, **start), scales, partial(_errors, data=data))
    rounded = {name: f"{getattr(fitted, name):.4g}" for name in scales}
    return profile.with_constants("fitted", rounded)


def _device_seconds(profile: Profile, data: Measurements) -> float:
    return _latency(data) - job(profile, data.work).host


def _latency(data: Measurements) -> float:
    """Return a call's time with the fewest callers. On the host, one call runs on each core."""
    first = data.rates[0]
    running = min(first.callers, data.cores) if _runs_on_host(data) else first.callers
    return running / first.per_second
