"""Figures that others published: what the simulated devices are held to, and machines for scale."""

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class Figure:
    system: str
    device: str
    """The `mau` profile that models the system's accelerator; empty if the CPU did the work."""
    clock_mhz: int | None
    threads: int | None
    algorithm: str
    """As `openssl speed` spells it, or "cipher" where the source names none."""
    operation: str
    value: float
    unit: str
    """ops/s or bytes/s."""
    kind: str
    """measured, approximate, or rated by the maker."""
    source: str
    note: str


@cache
def figures() -> tuple[Figure, ...]:
    lines = Path(__file__).with_suffix(".csv").read_text(encoding="utf-8").splitlines()
    return tuple(
        Figure(
            clock_mhz=int(row.pop("clock_mhz") or 0) or None,
            threads=int(row.pop("threads") or 0) or None,
            value=float(row.pop("value")),
            **row,
        )
        for row in csv.DictReader(lines)
    )
