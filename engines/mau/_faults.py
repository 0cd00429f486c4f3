"""Faults on demand, for users' tests of what their programs do when a device misbehaves."""

import random
import re
from dataclasses import dataclass
from itertools import count
from math import inf
from pathlib import Path
from time import monotonic

import cryptoframe as cf

_SPAN = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(-\s*(\d+(?:\.\d+)?)?)?\s*")


@dataclass(frozen=True)
class Harm:
    """What befalls a call that the device takes."""

    failed_units: int = 0
    corrupt: bool = False


_NO_HARM = Harm()


class Faults:
    def __init__(
        self,
        units: int,
        *,
        busy: float,
        corrupt: float,
        failed_units: int,
        outage: bool,
        calls: str,
        seconds: str,
        file: str,
        seed: int,
    ) -> None:
        for name, share in ("busy", busy), ("corrupt", corrupt):
            if not 0 <= share <= 1:
                raise cf.InvalidInput(f"{name} is a share of the calls, from 0 to 1")
        if not isinstance(failed_units, int) or not 0 <= failed_units <= units:
            raise cf.InvalidInput(f"failed_units must be a whole number from 0 to {units}")
        self._any = bool(busy or corrupt or failed_units or outage)
        self._passing = bool(calls or seconds or file)
        if self._passing and not self._any:
            raise cf.InvalidInput(
                "fault_calls, fault_seconds and fault_file say when, but no fault is named;"
                " add busy, corrupt, failed_units or outage"
            )
        self.failed_units = failed_units
        self._busy, self._corrupt, self._down = busy, corrupt, outage or failed_units == units
        self._calls, self._seconds = _span("fault_calls", calls), _span("fault_seconds", seconds)
        if self._calls[1] < 1 or "." in calls:
            raise cf.InvalidInput("fault_calls counts whole calls, from 1")
        if self._seconds[0] == self._seconds[1]:
            raise cf.InvalidInput("fault_seconds must be a span, such as 2-5 or 2-")
        self._file = Path(file).absolute() if file else None
        self._numbers, self._opened, self._random = count(1), monotonic(), random.Random(seed)

    def lasting(self) -> Harm:
        """The steady state, in which a fault that passes has no part."""
        return _NO_HARM if self._passing else self._in_force()

    def next_call(self) -> Harm:
        """Raises if the device does not take the call."""
        if not (self._any and self._is_due(next(self._numbers))):
            return _NO_HARM
        failed_units = self._in_force().failed_units
        if self._random.random() < self._busy:
            raise cf.EngineUnavailable("the device is busy (an injected fault); try again")
        return Harm(failed_units, self._random.random() < self._corrupt)

    def _in_force(self) -> Harm:
        if self._down:
            raise cf.EngineUnavailable("the device does not answer (an injected fault)")
        return Harm(self.failed_units)

    def _is_due(self, number: int) -> bool:
        return (
            self._calls[0] <= number <= self._calls[1]
            and self._seconds[0] <= monotonic() - self._opened <= self._seconds[1]
            and (self._file is None or self._file.exists())
        )


def _span(option: str, text: str) -> tuple[float, float]:
    if not text:
        return 0, inf
    if match := _SPAN.fullmatch(text):
        first, dash, last = match.groups()
        span = float(first), float(last or (inf if dash else first))
        if span[0] <= span[1]:
            return span
    raise cf.InvalidInput(f"{option} is written FIRST-LAST or FIRST-, such as 2-5")
