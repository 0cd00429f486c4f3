"""The running device. Every call is first subject to the faults, and then paced."""

from collections.abc import Callable
from typing import TypeVar

import gmpy2

from .._model.cost import Job
from .._model.profile import Profile
from .faults import Faults

T = TypeVar("T")


class Device:
    def __init__(self, profile: Profile, faults: Faults, pace: bool) -> None:
        self.profile, self._faults = profile, faults
        self._pacers = {}
        if pace:
            from .pacing import Pacer  # SimPy is slow to import

            failures = {0, faults.failed_units} - {profile.units}
            self._pacers = {failed: Pacer(profile, failed) for failed in failures}

    def run(self, job: Job, compute: Callable[[bool], T]) -> T:
        """Return `compute(corrupt)`. Where a result is checked, `corrupt` flips a bit of it."""
        effect = self._faults.next_call()

        def without_the_gil() -> T:
            with gmpy2.context(allow_release_gil=True):  # the setting is per thread
                return compute(effect.corrupt)

        if not self._pacers:
            return without_the_gil()
        return self._pacers[effect.failed_units].run(job, without_the_gil)
