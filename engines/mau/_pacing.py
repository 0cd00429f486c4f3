"""Pacing: the wall clock drives the machine, so that real calls last as long as modelled ones.

The pacer has no thread. Each caller computes its result, sleeps until its call's next event, and
then runs all events that are due. So computing adds no time unless it outlasts the modelled call.
"""

import threading
from collections.abc import Callable
from math import inf
from time import perf_counter
from typing import TypeVar

import simpy

import cryptoframe as cf
from cryptoframe._concurrency import Lock, Wakeup, reset_after_fork

from ._model.cost import Job
from ._model.machine import QUEUE_FULL, Call, Machine
from ._model.profile import Profile

T = TypeVar("T")

# A sleep overruns by about as long as a short call takes. So a caller that calls again at once is
# treated as having arrived when its last call should have ended, up to a limit.
_BACK_TO_BACK_SECONDS = 0.0001
_MAX_CREDIT_SECONDS = 0.005
# A queued caller also wakes by itself, in case the caller ahead of it was interrupted.
_MAX_SLEEP_SECONDS = 0.25


class _PacedCall(Call):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.wakeup = Wakeup()

    def notify(self) -> None:
        self.wakeup.wake()


class _LastCall(threading.local):
    due = returned = -1.0


class Pacer:
    def __init__(self, profile: Profile, failed_units: int) -> None:
        self._profile, self._failed_units = profile, failed_units
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = Lock()
        self._machine = Machine(self._profile, self._failed_units)
        self._interrupted = False
        self._epoch = perf_counter()
        self._last = _LastCall()

    def run(self, job: Job, compute: Callable[[], T]) -> T:
        last, arrived = self._last, self._now()
        if arrived - last.returned < _BACK_TO_BACK_SECONDS:
            arrived = max(last.due, arrived - _MAX_CREDIT_SECONDS)
        call = _PacedCall(job)
        with self._lock:
            self._advance(arrived, call)
            machine = self._machine
        try:
            result = compute()
        except cf.Error:  # Bad data takes as long as good data.
            self._wait(machine, call)
            raise
        self._wait(machine, call)
        return result

    def _wait(self, machine: Machine, call: _PacedCall) -> None:
        while True:
            with self._lock:
                if call.ended is None:
                    self._advance(self._now(), wanted=call)
                if call.ended is not None or machine is not self._machine:
                    break
                in_queue = call.busy_until <= machine.clock.now
                due = inf if in_queue else call.busy_until
            call.wakeup.wait(min(due - self._now(), _MAX_SLEEP_SECONDS))
        self._last.due, self._last.returned = call.ended or 0.0, self._now()
        if call.refused:
            raise cf.EngineUnavailable(QUEUE_FULL)

    def _advance(self, until: float, new: Call | None = None, wanted: Call | None = None) -> None:
        """Run the events up to `until`, when `new` arrives, or until `wanted` has ended."""
        if self._interrupted:  # Ctrl-C in the middle of an event may have left a unit taken.
            self._machine = Machine(self._profile, self._failed_units)
        self._interrupted = True
        clock = self._machine.clock
        if new:
            new.host_time_spent = max(0.0, clock.now - until)
            until = max(until, clock.now)
            process = clock.process(self._machine.serve(new, delay=until - clock.now))
            process.callbacks.append(_raise_failure)
        while clock.peek() <= until:
            if wanted and wanted.ended is not None and clock.peek() > clock.now:
                break  # Later events would move the clock past the caller's next arrival.
            clock.step()
        self._interrupted = False

    def _now(self) -> float:
        return perf_counter() - self._epoch


def _raise_failure(process: simpy.Event) -> None:
    """Raise the very exception that interrupted a process, where SimPy would raise a copy."""
    if isinstance(process.value, BaseException):
        raise process.value
