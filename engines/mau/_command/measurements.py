"""The rates that a profile is fitted to, read from the benchmark's JSON."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cryptoframe as cf
from cryptoframe.provider import read_text

from .._model.profile_file import as_name
from .._model.work import Work

MAX_CALLERS = 1024

_MAX_RATES = 32
_FORMAT = 1
_MAX_BYTES = 32 << 20
_SLOWEST, _FASTEST = 0.01, 1e8
_KNOWN = {"clock": ("wall", "model", "imported"), "status": ("ok", "unsupported", "error")}
# A profile describes one device under one load, so the rows must agree in all of these.
_FILTERS = ("engine", "algorithm", "operation", "bytes", "variant")


@dataclass(frozen=True)
class Rate:
    callers: int
    per_second: float
    cpu_seconds: float | None = None
    """The CPU time of one operation."""

    def __post_init__(self) -> None:
        if type(self.callers) is not int or not 1 <= self.callers <= MAX_CALLERS:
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
        return _from_report(json.loads(text), wanted)
    except cf.InvalidInput as error:
        raise cf.InvalidInput(f"{path}: {error}") from None
    except KeyError as error:
        raise cf.InvalidInput(f"{path} is not the benchmark's JSON: it lacks {error}") from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise cf.InvalidInput(f"{path} is not the benchmark's JSON: {error}") from None


def _from_report(report: Any, wanted: Mapping[str, object]) -> Measurements:
    if (version := report["format"]) > _FORMAT:
        raise cf.InvalidInput(f"it is of format {version}, and this release reads {_FORMAT}")
    rows = [row for row in report["results"] if _is_measurement(row)]
    if not rows:
        raise cf.InvalidInput("none of its rows is a device's rate, measured over elapsed time")
    for field in _FILTERS:
        rows = _filtered(rows, field, wanted[field])
    # Rows from --compare are of another day or machine, however the engine is named.
    rows = [row for row in rows if row["clock"] == "wall"] or rows
    if len({row.get("source") for row in rows}) > 1:
        raise cf.InvalidInput("its rows were imported from several files; fit one of those")
    first, cores = rows[0], (report.get("host") or {}).get("cores") or 0
    algorithm, init = first["algorithm"], first.get("variant") != "init-once"
    work = Work.named(algorithm, first["operation"], first.get("bytes") or 0, init)
    rates, simulated = list(map(_rate, rows)), as_name(first.get("device") or "", default="")
    return Measurements(str(first["engine"]), work, rates, max(0, int(cores)), simulated)


def _is_measurement(row: Any) -> bool:
    for field, known in _KNOWN.items():
        if row[field] not in known:
            raise ValueError(f"a row's {field} is {row[field]!r}, not one of {', '.join(known)}")
    clock = row.get("source_clock") if row["clock"] == "imported" else row["clock"]
    # A simulator that fell behind its model measured the host.
    of_device = row.get("kept_up") is not False and row.get("variant") != "batch"
    at_capacity = row.get("offered_rate") is None  # an open loop does only what it is offered
    return bool(clock == "wall" and row["status"] == "ok" and of_device and at_capacity)


def _filtered(rows: list[Any], field: str, wanted: object) -> list[Any]:
    values = list(dict.fromkeys(row.get(field) for row in rows))
    listed = ", ".join(map(repr, values))
    if wanted is None:
        if len(values) > 1 and not (field == "operation" and "sign" in values):
            raise cf.InvalidInput(f"choose one with --{field}: it has {listed}")
        wanted = "sign" if len(values) > 1 else values[0]
    elif wanted not in values:
        raise cf.InvalidInput(f"no measured row has the {field} {wanted!r}; there is {listed}")
    return [row for row in rows if row.get(field) == wanted]


def _rate(row: Any) -> Rate:
    # An imported row's CPU was that of another machine, whose cores are not known.
    cpu, ops = row.get("cpu_seconds") if row["clock"] == "wall" else None, row.get("ops")
    cpu_each = cpu / ops if cpu and ops and cpu > 0 and ops > 0 else None
    callers = row["threads"] * row.get("processes", 1)
    return Rate(callers if callers % 1 else int(callers), row["ops_per_second"], cpu_each)
