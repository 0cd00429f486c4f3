"""What simulated devices would do: rows of their own, and a yardstick for the measured rows."""

import math
from dataclasses import replace

import cryptoframe as cf

from .._common.results import ERROR, MODEL, OK, Failure, Result
from ._cases import Case
from ._pool import WorkerPool
from ._worker import Worker

_KEPT_UP = 0.9
_NOTABLE_SHARE = 0.1  # The policy "fastest" gives every member of a metaslot a few calls.
_DEVICE_EACH = "each process simulates a device of its own, where the model shares one among them"


class Models:
    def __init__(self) -> None:
        self._rows: list[Result] = []
        self._devices: dict[str, str] = {}
        self._paces: dict[tuple[str, Case], dict[int, dict[str, cf.Prediction]]] = {}
        """By number of threads, what each simulator that may serve a case does in one process."""

    def rows(self, *, errors_of_all: bool) -> list[Result]:
        """Return the simulators' rows. If there are none, any engine's errors may stand in."""
        rows = [row for row in self._rows if row.engine in self._devices]
        return rows or [row for row in self._rows if errors_of_all and row.status == ERROR]

    def predict(self, pool: WorkerPool, case: Case, threads: int) -> float | None:
        """Add a simulator's modelled row, and return its rate. Any other engine has none."""
        row = replace(case.row(pool.name, threads, pool.size), clock=MODEL)
        paces = self._paces.setdefault((pool.name, case), {})
        try:
            paces[threads] = pool.call(Worker.predict, case, threads)[0]
            if not (model := paces[threads].get("")):
                return None
            if pool.size > 1:
                model = pool.call(Worker.predict, case, row.callers)[0][""]
        except Failure as failure:
            self._rows.append(row.failed(failure))
            return None
        self._devices[pool.name] = model.device
        figures = {name: value for name, value in vars(model).items() if hasattr(row, name)}
        self._rows.append(replace(row, ops_per_second=model.ops / model.seconds, **figures))
        return self._rows[-1].rate

    def annotate(self, case: Case, row: Result) -> Result:
        """Add to a measured row which device served it, and whether the host kept up with that."""
        row = replace(row, device=self._devices.get(row.engine))
        # A batch has no model, but that of single calls tells which device it was.
        single = replace(case, variant=None, batch=None) if case.batch else case
        paces = self._paces.get((row.engine, single), {})
        models = paces.get(min(paces, default=1) if case.batch else row.threads, {})
        shares = {"": 1.0} if row.device else row.served_by or {}
        for name, share in shares.items():  # The busiest comes first.
            if row.status == OK and share >= _NOTABLE_SHARE and (model := models.get(name)):
                row = replace(row, device=model.device)
                if case.batch or not model.paced or share <= 1 - _NOTABLE_SHARE:
                    return row
                pace = min(row.processes * model.ops / model.seconds, row.offered_rate or math.inf)
                kept_up = row.rate >= _KEPT_UP * pace
                row = replace(row, kept_up=kept_up, extrapolated=model.extrapolated)
                return replace(row, notes=[_DEVICE_EACH] * (row.processes > 1))
        return row
