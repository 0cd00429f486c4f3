"""The simulated device, as a key sees it: every call meets the faults, then the pacing."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import gmpy2

from ._cost import job
from ._faults import Faults
from ._profile import Profile
from ._work import Work

T = TypeVar("T")


class Device:
    def __init__(self, profile: Profile, faults: Faults, pace: bool) -> None:
        self._profile, self._faults = profile, faults
        self._pacers = {}
        if pace:
            from ._real_time import Pacer  # SimPy is slow to import

            failures = {0, faults.failed_units} - {profile.units}
            self._pacers = {failed: Pacer(profile, failed) for failed in failures}

    def run(self, work: Work, compute: Callable[[], T]) -> T:
        return self.run_checked(work, lambda _flipped_bit: compute())

    def run_checked(self, work: Work, compute: Callable[[int], T]) -> T:
        """For a result that is checked before release. `compute` XORs it with its argument."""
        harm = self._faults.next_call()
        compute_now = partial(_without_the_gil, compute, int(harm.corrupt))
        if not self._pacers:
            return compute_now()
        return self._pacers[harm.failed_units].run(job(self._profile, work), compute_now)


def _without_the_gil(compute: Callable[[int], T], flipped_bit: int) -> T:
    with gmpy2.context(allow_release_gil=True):  # the setting is per thread
        return compute(flipped_bit)
