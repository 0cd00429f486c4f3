"""Checking outputs on an engine other than the one that made them."""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property

import cryptoframe as cf

from ..._common.softhsm import environment, throwaway_token
from .._catalogue import Case
from .._results import Finding, Result
from ._workloads import Evidence, WrongOutput, is_right


class Referee:
    def __init__(self, resources: ExitStack) -> None:
        self._resources = resources
        self._software, self._mau = (
            resources.enter_context(cf.open(spec, allow_weak=True))
            for spec in ("software", "mau:pace=false")
        )

    def check(self, servers: Iterable[str], case: Case, evidence: Iterable[Evidence]) -> str:
        """The kind of engine that agreed, or `WrongOutput`. `servers` made the outputs."""
        for referee in self._candidates(set(map(_kind, servers))):
            with suppress(cf.Unsupported):
                if not all(is_right(referee, case, each) for each in evidence):
                    raise WrongOutput(f"the output is wrong, according to {_kind(referee.name)}")
                return _kind(referee.name)
        raise WrongOutput("no engine could check the output")

    def _candidates(self, measured: set[str]) -> Iterator[cf.Engine]:
        yield from (each for each in (self._software, self._mau) if each.name not in measured)
        if self._softhsm:
            yield self._softhsm
        yield self._software  # as a last resort it checks itself, and the report says so

    @cached_property
    def _softhsm(self) -> cf.Engine | None:
        try:
            token = self._resources.enter_context(throwaway_token("referee"))
            with environment(token.environment):
                return self._resources.enter_context(cf.open(token.spec, allow_weak=True))
        except cf.Error:
            return None


def unchecked(rows: Iterable[Result]) -> Iterator[Finding]:
    """Of the rows that engines served here, those that no second engine vouches for."""
    served = [row for row in rows if row.served_by]
    causes = {
        "Without SoftHSM, no second engine could check": [
            row.algorithm
            for row in served
            if row.checked_by == "software" and "software" in map(_kind, row.served_by or ())
        ],
        "Not checked, as the key could be known nowhere else": [
            row.algorithm for row in served if not row.checked_by
        ],
    }
    for cause, algorithms in causes.items():
        if algorithms:
            yield Finding(f"{cause}: {', '.join(dict.fromkeys(algorithms))}.", warning=True)


def _kind(engine_name: str) -> str:
    return re.split("[:#]", engine_name)[0]
