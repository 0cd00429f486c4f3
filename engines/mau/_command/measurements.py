"""The rates that a profile is fitted to, read from the benchmark's JSON."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cryptoframe as cf
from cryptoframe.provider import read_text

from ..._common.results import IMPORTED, OK, WALL, Result
from ..._common.saved_results import parse_report, result_of
from .._model.profile_file import as_name
from .._model.work import Work

MAX_CALLERS = 1024

_MAX_RATES = 32
_MAX_BYTES = 32 << 20
_SLOWEST, _FASTEST = 0.01, 1e8
# A profile describes one device under one load, so the rows must agree in all of these.
_FILTERS = ("engine", "algorithm", "operation", "bytes", "variant")


@dataclass(frozen=True)
class Rate:
    callers: int
    per_second: float
    cpu_seconds: float | None = None
    """The CPU time of one operation."""

    def __post_init__(self) -> None:
        if not 1 <= self.callers <= MAX_CALLERS:
            raise cf.InvalidInput(f"a fit takes 1 to {MAX_CALLERS} callers, not {self.callers}")
        if not _SLOWEST <= self.per_second <= _FASTEST:
            limits = f"{_SLOWEST} to {_FASTEST:,.0f} operations a second"
            raise cf.InvalidInput(f"a rate is {limits}, not {self.per_second}")


@dataclass
class Measurements:
    engine: str
    work: Work
    rates: list[Rate]
    cores: int = 0
    """The cores of the machine that measured, or 0 if they are not known."""
    simulated: str = ""
    """The device, if the rates are a simulator's."""

    def __post_init__(self) -> None:
        if len(self.rates) > _MAX_RATES:
            raise cf.InvalidInput(f"a fit takes at most {_MAX_RATES} rates")
        self.rates.sort(key=lambda each: each.callers)
        self.callers = sorted({each.callers for each in self.rates})
        self.best = max(self.rates, key=lambda each: each.per_second)


def from_benchmark(path: Path, wanted: Mapping[str, object]) -> Measurements:
    """Read the rows that match `wanted`, which has a value or None for each of `_FILTERS`."""
    text = read_text(path, _MAX_BYTES, errors="replace")
    try:
        return _from_report(parse_report(text.lstrip()), wanted)
    except (ValueError, TypeError, OverflowError) as error:
        raise cf.InvalidInput(f"{path}: {error}") from None


def _from_report(report: Mapping[str, Any], wanted: Mapping[str, object]) -> Measurements:
    results = (result_of(row, f"result {n}") for n, row in enumerate(report["results"], 1))
    rows = list(filter(_is_measurement, results))
    if not rows:
        raise cf.InvalidInput("none of its rows is a device's rate, measured over elapsed time")
    for field in _FILTERS:
        rows = _filtered(rows, field, wanted[field])
    # Rows from --compare are of another day or machine, however the engine is named.
    rows = [row for row in rows if row.clock == WALL] or rows
    if len({row.source for row in rows}) > 1:
        raise cf.InvalidInput("its rows were imported from several files; fit one of those")
    first, cores = rows[0], max(0, int(report["host"].get("cores") or 0))
    init = first.variant != "init-once"
    work = Work.named(first.algorithm, first.operation, first.bytes or 0, init)
    # An imported row's CPU time is that of another machine, whose cores are not known.
    rates = [Rate(r.callers, r.rate, r.cpu_per_op if r.clock == WALL else None) for r in rows]
    return Measurements(first.engine, work, rates, cores, as_name(first.device or "", default=""))


def _is_measurement(row: Result) -> bool:
    clock = row.source_clock if row.clock == IMPORTED else row.clock
    # A simulator that fell behind its model measured the host.
    of_device = row.kept_up is not False and row.variant != "batch"
    at_capacity = row.offered_rate is None  # An open loop does only what it is offered.
    return clock == WALL and row.status == OK and of_device and at_capacity


def _filtered(rows: list[Result], field: str, wanted: object) -> list[Result]:
    values = list(dict.fromkeys(getattr(row, field) for row in rows))
    listed = ", ".join(map(repr, values))
    if wanted is None:
        if len(values) > 1 and not (field == "operation" and "sign" in values):
            raise cf.InvalidInput(f"choose one with --{field}: it has {listed}")
        wanted = "sign" if len(values) > 1 else values[0]
    elif wanted not in values:
        raise cf.InvalidInput(f"no measured row has the {field} {wanted!r}; there is {listed}")
    return [row for row in rows if getattr(row, field) == wanted]
