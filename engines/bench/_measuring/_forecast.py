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
        self._simulators: dict[tuple[str, Case], dict[int, dict[str, cf.Prediction]]] = {}
        """By threads: what each simulator that may serve a case would do, in one process."""

    @property
    def rows(self) -> list[Result]:
        """Any engine may refuse a case, but only a simulator's refusal is a row."""
        return [row for row in self._rows if row.engine in self._devices]

    @property
    def errors(self) -> list[Result]:
        return [row for row in self._rows if row.status == ERROR]

    def add(self, crew: Crew, case: Case, thread_counts: Sequence[int]) -> None:
        simulators = self._simulators.setdefault((crew.name, case), {})
        for threads in thread_counts:
            row = Result(
                engine=crew.name, **asdict(case), threads=threads, processes=crew.size, clock=MODEL
            )
            try:
                whole = crew.ask_one("predict", case, row.callers)
                if whole is None:
                    simulators[threads] = crew.ask_one("simulators", case, threads)
                    continue
                one_process = whole if crew.size == 1 else crew.ask_one("predict", case, threads)
            except Failed as failed:
                status, reason = failed.failure.status, failed.failure.reason
                errors = int(status == ERROR)
                self._rows.append(replace(row, status=status, reason=reason, errors=errors))
                continue
            self._devices[crew.name] = whole.device
            self._rows.append(_modelled(row, whole))
            simulators[threads] = {crew.name: one_process}

    def judge(self, case: Case, row: Result) -> Result:
        """A measured row, with what its engine's model says about it."""
        row = replace(row, device=self._devices.get(row.engine))
        if row.status != OK:
            return row
        # No model speaks for a batch, but that of its signatures tells which device it was.
        one_by_one = replace(case, variant=None, batch=None) if case.batch else case
        by_threads = self._simulators.get((row.engine, one_by_one), {})
        simulators = by_threads.get(min(by_threads, default=1) if case.batch else row.threads, {})
        shares = {row.engine: 1.0} if row.device else row.served_by or {}
        for name, share in shares.items():  # the busiest first
            if share >= _NOTABLE and (model := simulators.get(name)):
                row = replace(row, device=model.device)
                if case.batch or not model.paced or share <= 1 - _NOTABLE:
                    break
                pace = row.processes * model.ops / model.seconds
                notes = [_A_DEVICE_EACH] if row.processes > 1 else []
                kept_up = (row.ops_per_second or 0) >= _KEPT_UP * pace
                return replace(row, kept_up=kept_up, notes=notes)
        return row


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
