"""Checking outputs on an engine other than the one that made them."""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property

import cryptoframe as cf

from ..._common.softhsm import environment, throwaway_token
from .._catalogue import Case
from ._workloads import Evidence, WrongOutput, is_right


class Referee:
    def __init__(self, resources: ExitStack) -> None:
        self._resources = resources
        self._software, self._mau = (
            resources.enter_context(cf.open(name, allow_weak=True)) for name in ("software", "mau")
        )

    def check(self, engine_name: str, case: Case, evidence: Iterable[Evidence]) -> str:
        """The kind of engine that agreed, or `WrongOutput`."""
        for referee in self._candidates(_kind(engine_name)):
            with suppress(cf.Unsupported):
                if not all(is_right(referee, case, each) for each in evidence):
                    raise WrongOutput(f"the output is wrong, according to {_kind(referee.name)}")
                return _kind(referee.name)
        raise WrongOutput("no engine could check the output")

    def _candidates(self, measured: str) -> Iterator[cf.Engine]:
        yield from (each for each in (self._software, self._mau) if each.name != measured)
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


def _kind(engine_name: str) -> str:
    return re.split("[:#]", engine_name)[0]
