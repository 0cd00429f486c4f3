"""A worker process, which opens one engine and does what its `WorkerPool` asks."""

import logging
from contextlib import ExitStack, nullcontext, suppress
from multiprocessing.connection import Connection

import cryptoframe as cf

from .._common.results import UNSUPPORTED, Failure
from ._callers import Schedule, time_calls
from ._cases import Case, algorithms_of
from ._measurement import Sample, Served, count_served
from ._workloads import MESSAGE_BYTES, Evidence, TimedKey, Workload, make_key, stored_key

_OPEN_ENGINES = ExitStack()


class Worker:
    _engine: cf.Engine

    def __init__(self, spec: str | None, label: str | None, index: int, processes: int) -> None:
        self._spec, self._label, self._index, self._processes = spec, label, index, processes
        self._stored: cf.Key | None = None
        self._keys: dict[str, TimedKey] = {}
        self._workloads: dict[Case, Workload] = {}

    def open(self) -> tuple[str, bool, dict[str, dict[str, str]]]:
        """Open the engine. Return its name, whether it is billed, and each member's device."""
        self._engine = _OPEN_ENGINES.enter_context(cf.open(self._spec, allow_weak=True))
        try:
            self._stored = self._engine.find_key(label=self._label) if self._label else None
        except cf.KeyNotFound:
            if self._engine.holds_keys:  # Any other engine may serve as a baseline.
                raise
        devices = {}
        for engine in _members(self._engine):
            with suppress(cf.Error):  # The rows will say what is wrong with a device that is away.
                devices[engine.name] = engine.device_info()
        return self._engine.name, self._engine.billed, devices

    def stored_algorithms(self) -> list[str] | None:
        """Return what the key with the label can do, or None if there is no such key."""
        if isinstance(self._stored, cf.PublicKey):
            raise Failure(f"{self._stored!r} is only a public key; was the PIN given?")
        return algorithms_of(self._stored) if self._stored else None

    def predict(self, case: Case, threads: int) -> dict[str, cf.Prediction]:
        """Say what a simulator would do, under "", or else each one in a metaslot, by its name."""
        predictions, size = {}, case.bytes or MESSAGE_BYTES
        if isinstance(spec := case.spec, str):
            return {}
        for engine in _members(self._engine):
            name = "" if engine is self._engine else engine.name
            with suppress(cf.Error) if name else nullcontext():
                predictions[name] = engine.predict(
                    spec, case.mechanism, operation=case.method, size=size, threads=threads
                )
        return {name: each for name, each in predictions.items() if each}

    def prepare(self, case: Case) -> None:
        if case.algorithm not in self._keys:
            self._workloads, self._keys = {}, {}  # This releases the last algorithm's key.
            if self._stored and case.algorithm not in algorithms_of(self._stored):
                raise cf.Unsupported(f"{self._stored!r} cannot do {case.algorithm}")
            key = stored_key(self._stored) if self._stored else make_key(self._engine, case.spec)
            self._keys[case.algorithm] = key
        self._workloads[case] = Workload(self._engine, self._keys[case.algorithm], case)

    def measure(
        self, case: Case, threads: int, seconds: float, rate: float | None, check: bool
    ) -> tuple[Sample, Served, set[Evidence]]:
        """Time a slice of a closed loop, or this process's share of an open loop at `rate`."""
        workload, schedule = self._workloads[case], None
        if rate:
            count = max(self._processes, round(rate * seconds))
            schedule = Schedule(range(self._index, count, self._processes), 1 / rate)
        before = count_served(self._engine.stats())
        with ExitStack() as streams:
            calls = [streams.enter_context(workload.caller()) for _ in range(threads)]
            sample, timings = time_calls(calls, seconds, schedule)
        served, evidence = count_served(self._engine.stats()) - before, set()
        for each in timings if check else ():
            evidence |= workload.evidence(len(each.ends), each.last_output)
        return sample, served, evidence


def serve(parent: Connection, worker: Worker) -> None:
    """Answer the parent's calls of `Worker`'s methods until it hangs up."""
    # A metaslot would log its fallbacks across the progress bar. The rows report them.
    logging.getLogger(cf.__name__).addHandler(logging.NullHandler())
    with suppress(EOFError, OSError):
        while True:
            method, arguments = parent.recv()
            try:
                reply = method(worker, *arguments)
            except Exception as error:
                reply = _as_failure(error)
            parent.send(reply)
    with suppress(cf.Error):  # The rows already say what is wrong with the engine.
        _OPEN_ENGINES.close()


def _as_failure(error: Exception) -> Failure:
    if isinstance(error, cf.Unsupported):
        if error.needs == "persistent":
            return Failure(f"{error.problem}; time a stored key with --label", UNSUPPORTED)
        return Failure(str(error), UNSUPPORTED)
    expected = isinstance(error, cf.Error | Failure)
    return Failure(str(error) if expected else f"{type(error).__name__}: {error}")


def _members(engine: cf.Engine) -> list[cf.Engine]:
    """Return the engines that do a metaslot's work, or else the engine itself."""
    if not isinstance(engine, cf.Metaslot):
        return [engine]
    return [each for member in engine.engines for each in _members(member)]
