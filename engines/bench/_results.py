"""What every benchmark hands to `_reporting`: plain values, however they were obtained."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from statistics import median

FORMAT = 1
WALL, MODEL, IMPORTED = "wall", "model", "imported"
OK, UNSUPPORTED, ERROR = "ok", "unsupported", "error"


@dataclass(frozen=True, kw_only=True)
class Result:
    """A row. These are its fields in JSON and CSV too, so add at the end and change none."""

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
    """None if it is not known."""
    latency: Mapping[str, float] | None = None
    repeats: Sequence[float] = ()
    spread: float | None = None
    checked_by: str | None = None
    batch: int | None = None
    served_by: Mapping[str, float] | None = None
    """Each engine's share of the calls."""
    fallback_reason: str | None = None
    device: str | None = None
    """What the engine simulates."""
    kept_up: bool | None = None
    """Whether a paced simulator reached its model's rate on this host."""
    queue_wait: float | None = None
    unit_utilisation: float | None = None
    cpu_utilisation: float | None = None
    source: str | None = None
    """The file that an imported row came from."""
    source_clock: str | None = None
    """Its clock there, or None if it may have been CPU time."""
    printed_ops_per_second: float | None = None
    """What `openssl speed` made of the same count, by dividing by CPU time."""
    notes: Sequence[str] = ()

    @property
    def callers(self) -> int:
        return self.threads * self.processes

    @property
    def cores(self) -> float | None:
        """How many were kept busy."""
        return self.cpu_seconds / self.seconds if self.cpu_seconds and self.seconds else None

    @property
    def cpu_per_op(self) -> float | None:
        return self.cpu_seconds / self.ops if self.cpu_seconds and self.ops else None


@dataclass(frozen=True)
class Finding:
    """A conclusion in plain words."""

    text: str
    clock: str = WALL
    """Of the figures that it is drawn from."""
    warning: bool = False
    evidence: str = ""
    """The figures that bear it out, or the reason."""


@dataclass(frozen=True)
class Source:
    """A file that was given to `--compare`."""

    name: str
    description: str
    results: Sequence[Result]
    findings: Sequence[Finding] = ()


def percentiles(latencies: Sequence[float]) -> dict[str, float] | None:
    """For `Result.latency`, by nearest rank."""
    if not (ordered := sorted(latencies)):
        return None
    return {f"p{rank}": ordered[ceil(len(ordered) * rank / 100) - 1] for rank in (50, 95, 99)}


def spread(rates: Sequence[float]) -> float | None:
    """For `Result.spread`: the range of the repeats' rates over their median."""
    return (max(rates) - min(rates)) / median(rates) if len(rates) > 1 else None
