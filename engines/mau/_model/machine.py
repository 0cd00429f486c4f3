"""The machine, in SimPy: cores and their hardware threads, units and their queues.

`simulation` drives it in virtual time, and `_device.pacing` by the wall clock.
"""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import simpy

from .cost import Job
from .profile import Profile

Steps = Generator[simpy.Event, Any, None]
QUEUE_FULL = "the device's queue is full; try again"


@dataclass
class Call:
    """A job on its way through the machine, and the seconds that it has spent at each stage."""

    job: Job
    host_time_spent: float = 0.0
    """The part of its time on the host that had passed before it reached the machine."""
    cpu: float = 0.0
    waited: float = 0.0
    served: float = 0.0
    refused: bool = False
    busy_until: float = 0.0
    ended: float | None = None

    def notify(self) -> None:
        """Wake any waiting thread, because the call has ended or has a new `busy_until`."""


class Machine:
    def __init__(self, profile: Profile, failed_units: int = 0) -> None:
        self.clock = clock = simpy.Environment()
        self._profile = profile
        self._calls_on = [0] * profile.cores
        self._cores = [simpy.Resource(clock, profile.threads_per_core) for _ in self._calls_on]
        self._working = working = profile.units - failed_units
        queues, units_each = (working, 1) if profile.on_chip else (1, working)
        self._units = {
            cipher: [simpy.Resource(clock, units_each) for _ in range(queues)]
            for cipher in (False, True)
        }

    def serve(self, call: Call, delay: float = 0.0) -> Steps:
        """Run a call on the host, then on the device. Polling holds the hardware thread."""
        if delay:
            yield self._spend(call, delay)
        profile, core = self._profile, self._choose_core()
        self._calls_on[core] += 1
        arrived = self.clock.now
        with self._cores[core].request() as hardware_thread:
            yield hardware_thread
            started = self.clock.now
            neighbours = min(self._calls_on[core], profile.threads_per_core) - 1
            host = call.job.host * (1 + profile.core_sharing * neighbours)
            yield self._spend(call, max(0.0, host - call.host_time_spent))
            if profile.polls:
                call.waited = started - arrived  # Earlier callers held every hardware thread.
                yield from self._use_device(call, core)
            call.cpu = self.clock.now - started
        if not profile.polls:
            yield from self._use_device(call, core)
        self._calls_on[core] -= 1
        call.ended = self.clock.now
        call.notify()

    def _choose_core(self) -> int:
        """Choose the emptiest core or, if callers are bound, the first core that is not full."""
        calls_on = self._calls_on
        if self._profile.placement == "bound":
            calls_on = [calls // self._profile.threads_per_core for calls in calls_on]
        return calls_on.index(min(calls_on))

    def _use_device(self, call: Call, core: int) -> Steps:
        profile, queues = self._profile, self._units[call.job.cipher]
        units = queues[core % len(queues)]
        if call.job.round_trip:
            yield self._spend(call, call.job.round_trip)
        if units.count + len(units.queue) >= units.capacity * (1 + profile.queue_length):
            call.refused = True
            return
        queued = self.clock.now
        with units.request() as unit:
            yield unit
            call.waited += self.clock.now - queued
            neighbours = min(sum(self._calls_on), self._working) - 1
            call.served = call.job.unit * (1 + profile.unit_sharing * neighbours)
            yield self._spend(call, call.served)

    def _spend(self, call: Call, seconds: float) -> simpy.Event:
        call.busy_until = self.clock.now + seconds
        call.notify()
        return self.clock.timeout(seconds)
