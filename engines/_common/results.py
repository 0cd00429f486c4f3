"""The rows that a benchmark gives, however they were obtained, and the conclusions from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

FORMAT = 1
CLOCKS = WALL, MODEL, IMPORTED = "wall", "model", "imported"
STATUSES = OK, UNSUPPORTED, ERROR = "ok", "unsupported", "error"
PERCENTILES = ("p50", "p95", "p99")


class Failure(Exception):
    """The reason why a row has no rate."""

    def __init__(self, reason: str, status: str = ERROR) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True, kw_only=True)
class Result:
    """One row. These are its fields in JSON and CSV too, so add at the end and change none.

    docs/tools/benchmark-files.md describes each field.
    """

    engine: str
    algorithm: str
    operation: str
    variant: str | None = None
    bytes: int | None = None
    threads: int = 1
    processes: int = 1
    clock: str = WALL
    status: str = OK
    reason: str | None = None
    errors: int = 0
    ops: int | None = 0
    seconds: float | None = 0.0
    ops_per_second: float | None = None
    cpu_seconds: float | None = 0.0
    latency: Mapping[str, float] | None = None
    repeats: Sequence[float] = ()
    spread: float | None = None
    checked_by: str | None = None
    batch: int | None = None
    served_by: Mapping[str, float] | None = None
    fallback_reason: str | None = None
    device: str | None = None
    kept_up: bool | None = None
    queue_wait: float | None = None
    unit_utilisation: float | None = None
    cpu_utilisation: float | None = None
    source: str | None = None
    source_clock: str | None = None
    printed_ops_per_second: float | None = None
    notes: Sequence[str] = ()
    offered_rate: float | None = None
    extrapolated: bool | None = None
    padding: str | None = None
    device_info: Mapping[str, str] | None = None
    slices: Sequence[float] = ()
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    ratio_to: str | None = None

    @property
    def rate(self) -> float:
        return self.ops_per_second or 0.0

    @property
    def callers(self) -> int:
        return self.threads * self.processes

    @property
    def busy_cores(self) -> float | None:
        return self.cpu_seconds / self.seconds if self.cpu_seconds and self.seconds else None

    @property
    def cpu_per_op(self) -> float | None:
        return self.cpu_seconds / self.ops if self.cpu_seconds and self.ops else None

    @property
    def fell_behind(self) -> bool:
        """Whether an open loop's queue kept growing. A stall at the very end leaves p50 low."""
        waited = self.latency and self.latency["p50"] > 0.02 * (self.seconds or 0)
        return bool(waited) and self.rate < 0.95 * (self.offered_rate or 0)

    def holds(self, max_p99: float | None) -> bool:
        """Whether an open loop kept pace, within the limit on latency if there is one."""
        in_time = self.latency and (not max_p99 or self.latency["p99"] <= max_p99)
        return bool(in_time) and not self.fell_behind

    def failed(self, failure: Failure) -> Self:
        errors = int(failure.status == ERROR)
        return replace(self, status=failure.status, reason=str(failure), errors=errors)


@dataclass(frozen=True)
class Finding:
    """A conclusion in plain words. `clock` is that of the figures which `evidence` gives."""

    text: str
    clock: str = WALL
    warning: bool = False
    evidence: str = ""


@dataclass(frozen=True)
class Source:
    """A file of rows that were measured elsewhere or earlier."""

    name: str
    description: str
    results: Sequence[Result]
    findings: Sequence[Finding] = ()


def engine_kind(name: str) -> str:
    """Return `pkcs11` for `pkcs11:token=a` or `pkcs11#2`."""
    return name.partition(":")[0].partition("#")[0]
