"""Injected faults, with which users can test how their programs handle a failing device."""

import re
from dataclasses import dataclass
from itertools import count
from math import inf
from pathlib import Path
from random import Random
from time import monotonic

import cryptoframe as cf

_SPAN = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(-\s*(\d+(?:\.\d+)?)?)?\s*")


@dataclass
class Faults:
    units: int
    busy: float
    corrupt: float
    failed_units: int
    outage: bool
    calls: str
    seconds: str
    file: str
    seed: int

    def __post_init__(self) -> None:
        for name, share in ("busy", self.busy), ("corrupt", self.corrupt):
            if not 0 <= share <= 1:
                raise cf.InvalidInput(f"{name} is a share of the calls, from 0 to 1")
        if not isinstance(self.failed_units, int) or not 0 <= self.failed_units <= self.units:
            raise cf.InvalidInput(f"failed_units must be a whole number from 0 to {self.units}")
        kinds = "busy", "corrupt", "failed_units", "outage"
        self.chosen = {name: value for name in kinds if (value := getattr(self, name))}
        self._temporary = bool(self.calls or self.seconds or self.file)
        if self._temporary and not self.chosen:
            raise cf.InvalidInput(
                "fault_calls, fault_seconds and fault_file schedule a fault, but no fault is named;"
                " add busy, corrupt, failed_units or outage"
            )
        self._calls = _parse_span("fault_calls", self.calls)
        self._seconds = _parse_span("fault_seconds", self.seconds)
        if self._calls[1] < 1 or "." in self.calls:
            raise cf.InvalidInput("fault_calls counts whole calls, from 1")
        if self._seconds[0] == self._seconds[1]:
            raise cf.InvalidInput("fault_seconds must be a span, such as 2-5 or 2-")
        self._file = Path(self.file).absolute() if self.file else None
        self._numbers, self._opened, self._random = count(1), monotonic(), Random(self.seed)

    def permanently_failed_units(self) -> int:
        """Return the units that a prediction must do without. It ignores temporary faults."""
        return 0 if self._temporary else self._units_down()

    def next_call(self) -> tuple[int, bool]:
        """Return the next call's failed units and whether its result is wrong, or refuse it."""
        if not (self.chosen and self._is_scheduled(next(self._numbers))):
            return 0, False
        failed_units = self._units_down()
        if self._random.random() < self.busy:
            raise cf.EngineUnavailable("the device is busy (an injected fault); try again")
        return failed_units, self._random.random() < self.corrupt

    def _units_down(self) -> int:
        if self.outage or self.failed_units == self.units:
            raise cf.EngineUnavailable("the device does not answer (an injected fault)")
        return self.failed_units

    def _is_scheduled(self, number: int) -> bool:
        return (
            self._calls[0] <= number <= self._calls[1]
            and self._seconds[0] <= monotonic() - self._opened <= self._seconds[1]
            and (self._file is None or self._file.exists())
        )


def _parse_span(option: str, text: str) -> tuple[float, float]:
    if not text:
        return 0, inf
    if match := _SPAN.fullmatch(text):
        first, dash, last = match.groups()
        span = float(first), float(last or (inf if dash else first))
        if span[0] <= span[1]:
            return span
    raise cf.InvalidInput(f"{option} is written FIRST-LAST or FIRST-, such as 2-5")
