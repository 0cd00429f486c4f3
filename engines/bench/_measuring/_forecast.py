"""What simulated devices would do: rows of their own, and a yardstick for their measured rows."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import cryptoframe as cf

from .._catalogue import Case
from .._results import ERROR, MODEL, OK, Result
from ._crew import Crew, Failed

_KEPT_UP = 0.9
_NOTABLE = 0.1  # a share of the calls; the policy "fastest" gives every member a few
_A_DEVICE_EACH = "each process simulates a device of its own, where the model shares one among them"


class Forecast:
    def __init__(self) -> None:
        self._rows: list[Result] = []
        self._devices: dict[str, str] = {}
        self._members_devices: dict[str, str] = {}
        self._paces: dict[tuple[str, Case, int], float] = {}

    @property
    def rows(self) -> list[Result]:
        """Any engine may refuse a case, but only a simulator's refusal is a row."""
        return [row for row in self._rows if row.engine in self._devices]

    @property
    def errors(self) -> list[Result]:
        return [row for row in self._rows if row.status == ERROR]

    def add(self, crew: Crew, case: Case, thread_counts: Sequence[int]) -> None:
        for threads in thread_counts:
            row = Result(
                engine=crew.name, **asdict(case), threads=threads, processes=crew.size, clock=MODEL
            )
            try:
                whole = crew.ask_one("predict", case, row.callers)
                if whole is None:
                    self._members_devices |= crew.ask_one("simulators", case)
                    return
                one_process = whole if crew.size == 1 else crew.ask_one("predict", case, threads)
            except Failed as failed:
                status, reason = failed.failure.status, failed.failure.reason
                errors = int(status == ERROR)
                self._rows.append(replace(row, status=status, reason=reason, errors=errors))
                continue
            self._devices[crew.name] = whole.device
            self._rows.append(_modelled(row, whole))
            if whole.paced:
                rate = crew.size * one_process.ops / one_process.seconds
                self._paces[crew.name, case, threads] = rate

    def judge(self, case: Case, row: Result) -> Result:
        """A measured row, with what its engine's model says about it."""
        if row.status != OK:
            return row
        if row.engine not in self._devices:  # but a metaslot's member may simulate one
            servers = [name for name, share in (row.served_by or {}).items() if share >= _NOTABLE]
            devices = filter(None, map(self._members_devices.get, servers))
            return replace(row, device=next(devices, None))
        pace = self._paces.get((row.engine, case, row.threads))
        return replace(
            row,
            device=self._devices[row.engine],
            kept_up=(row.ops_per_second or 0) >= _KEPT_UP * pace if pace else None,
            notes=[_A_DEVICE_EACH] if pace and row.processes > 1 else [],
        )


def _modelled(row: Result, prediction: cf.Prediction) -> Result:
    return replace(
        row,
        ops=prediction.ops,
        seconds=prediction.seconds,
        ops_per_second=prediction.ops / prediction.seconds,
        cpu_seconds=prediction.cpu_seconds,
        latency=prediction.latency,
        device=prediction.device,
        queue_wait=prediction.queue_wait,
        unit_utilisation=prediction.unit_utilisation,
        cpu_utilisation=prediction.cpu_utilisation,
    )
