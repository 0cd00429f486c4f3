"""The running device. Every call is first subject to the faults, and then paced."""

from collections.abc import Callable
from typing import TypeVar

import cryptoframe as cf

from .._model.cost import Job
from .._model.profile import Profile
from .faults import Faults

T = TypeVar("T")


class Device:
    def __init__(self, profile: Profile, faults: Faults, pace: bool) -> None:
        self.profile, self._faults = profile, faults
        self._pacers = {}
        if pace:
            from .pacing import Pacer  # SimPy is slow to import.

            failures = {0, faults.failed_units} - {profile.units}
            self._pacers = {failed: Pacer(profile, failed) for failed in failures}

    def run(self, job: Job, compute: Callable[[], T], *, corruptible: bool = False) -> T:
        """Return the result of `compute` when the job would have ended on the real device."""
        effect = self._faults.next_call()
        result = self._pacers[effect.failed_units].run(job, compute) if self._pacers else compute()
        if corruptible and effect.corrupt:
            raise cf.EngineUnavailable(
                "the device computed a wrong result, which was withheld (an injected fault)"
            )
        return result
