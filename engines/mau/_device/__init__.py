"""The running device. Every call is first subject to the faults, and then paced."""

from collections.abc import Callable
from typing import TypeVar

import cryptoframe as cf

from .._model.cost import job
from .._model.profile import Profile
from .._model.work import Work
from .faults import Faults

T = TypeVar("T")


class Device:
    def __init__(self, profile: Profile, faults: Faults, pace: bool) -> None:
        self._profile, self._faults, self._pacers = profile, faults, {}
        if pace:
            from .pacing import Pacer  # SimPy is slow to import.

            failures = {0, faults.failed_units} - {profile.units}
            self._pacers = {failed: Pacer(profile, failed) for failed in failures}

    def run(self, work: Work, compute: Callable[[], T]) -> T:
        """Return the result of `compute` when the work would have ended on the real device."""
        failed_units, corrupt = self._faults.next_call()
        if self._pacers:
            result = self._pacers[failed_units].run(job(self._profile, work), compute)
        else:
            result = compute()
        if corrupt and work.operation in ("sign", "decrypt") and not work.mode:
            raise cf.EngineUnavailable(
                "the device computed a wrong result, which was withheld (an injected fault)"
            )
        return result
