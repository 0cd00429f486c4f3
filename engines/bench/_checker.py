"""Checking outputs on an engine other than the one that made them."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property

import cryptoframe as cf

from .._common.results import Failure, Finding, Result, engine_kind
from .._common.softhsm import environment, throwaway_token
from ._cases import INIT_ONCE, Case
from ._workloads import CHECKED_UPDATES, Evidence, message

_BLOCK = 16


class OutputChecker(ExitStack):
    def check(self, servers: Iterable[str], case: Case, evidence: Iterable[Evidence]) -> str:
        """Return the kind of engine that confirmed what `servers` made, or raise `Failure`."""
        for engine in self._candidates(set(map(engine_kind, servers))):
            with suppress(cf.Unsupported):
                if not all(is_correct(engine, case, each) for each in evidence):
                    raise Failure(f"the output is wrong, according to {engine_kind(engine.name)}")
                return engine_kind(engine.name)
        raise Failure("no engine could check the output")

    def _candidates(self, measured: set[str]) -> Iterator[cf.Engine]:
        yield from (each for each in self._in_process if each.name not in measured)
        if self._softhsm:
            yield self._softhsm
        yield self._in_process[0]  # Software checks itself at worst, and a finding says so.

    @cached_property
    def _in_process(self) -> list[cf.Engine]:
        specs = "software", "mau:pace=false"
        return [self.enter_context(cf.open(spec, allow_weak=True)) for spec in specs]

    @cached_property
    def _softhsm(self) -> cf.Engine | None:
        with suppress(cf.Error):
            token = self.enter_context(throwaway_token("checker"))
            with environment(token.environment):
                return self.enter_context(cf.open(token.spec, allow_weak=True))
        return None


def is_correct(engine: cf.Engine, case: Case, evidence: Evidence) -> bool:
    """Check one output on `engine`, which raises `Unsupported` if it cannot tell."""
    spec, mechanism, output = case.spec, case.mechanism, evidence.output
    data = message(case, evidence.position)
    if evidence.expected:
        if engine.name != "software":
            raise cf.Unsupported("the worker encapsulated on the software engine")
        return output == evidence.expected
    if isinstance(spec, str):
        return engine.digest(data, spec) == output
    if isinstance(spec, cf.AES | cf.HMACKey):
        key = engine.import_secret(spec, evidence.key)
        if case.variant != INIT_ONCE:
            return (key.sign if case.operation == "sign" else key.encrypt)(
                data, mechanism
            ) == output
        whole = key.encrypt(data * CHECKED_UPDATES, mechanism) == output
        return whole and _tail_is_correct(key, mechanism, data, evidence)
    public = engine.import_key(evidence.key)
    if case.operation == "exchange":
        return bool(engine.import_key(evidence.peer).exchange(public) == output)
    try:
        public.verify(output, data, mechanism)
    except cf.InvalidSignature:
        return False
    return True


def _tail_is_correct(key: cf.SecretKey, mode: object, data: bytes, evidence: Evidence) -> bool:
    """Whether the last update's output belongs at the end of its stream, give or take a block."""
    tail, end = evidence.tail, evidence.updates * len(data)
    if len(tail) <= len(data) - _BLOCK:
        return False
    first_block = max(0, (end - len(tail)) // _BLOCK - 1)
    start = first_block * _BLOCK
    plaintext = (data * (2 + (end - start) // len(data)))[start % len(data) :][: end - start]
    if isinstance(mode, cf.CBC):  # Each block of ciphertext is the next one's IV.
        iv, rest = tail[:_BLOCK], tail[_BLOCK:]
        if len(tail) % _BLOCK:
            return False
        return not rest or key.decrypt(rest, cf.CBC(iv, padding=False)) in plaintext
    # The nonce and the counter block are zeros, and GCM is CTR that counts from 2.
    counter = first_block + (2 if isinstance(mode, cf.GCM) else 0)
    return tail in key.encrypt(plaintext, cf.CTR(counter.to_bytes(_BLOCK)))


def unchecked(rows: Iterable[Result]) -> Iterator[Finding]:
    """Warn of the rows that an engine served and no second engine confirmed."""
    servers = [(row, set(map(engine_kind, row.served_by))) for row in rows if row.served_by]
    causes = {
        "The software engine checked itself, as no second engine could check": [
            row.algorithm for row, kinds in servers if row.checked_by in kinds & {"software"}
        ],
        "Not checked, as the key could be known nowhere else": [
            row.algorithm for row, _ in servers if not row.checked_by
        ],
    }
    for cause, algorithms in causes.items():
        if algorithms:
            yield Finding(f"{cause}: {', '.join(dict.fromkeys(algorithms))}.", warning=True)
