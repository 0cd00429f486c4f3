"""Measuring the sites in turn, and proving who signed."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cryptoframe as cf

from .._results import ERROR, UNSUPPORTED, Finding, Result, percentiles, spread
from ._load import Burst
from ._programs import Failed
from ._sites import Identity, Site

ALGORITHMS: dict[str, cf.KeySpec] = {
    **{f"rsa{bits}": cf.RSA(bits) for bits in (2048, 3072, 4096)},
    **{f"ecdsap{bits}": cf.EC(f"P-{bits}") for bits in (256, 384)},
}
_REPEATS = 10
_WARM_UP_PER_CLIENT = 3


@dataclass(frozen=True)
class Entrant:
    name: str
    start: Callable[[Path, int], AbstractContextManager[Site]]
    refusals: dict[str, str] = field(default_factory=dict)
    """By algorithm, why it cannot take part."""
    device: str | None = None


@dataclass(frozen=True)
class Plan:
    tls_versions: Sequence[str]
    clients: Sequence[int]
    requests: int
    workers: int


@dataclass
class _Lane:
    """An entrant in one race: its blank row, its site while that is sound, and what it did."""

    row: Result
    site: Site | None = None
    bursts: list[Burst] = field(default_factory=list)
    signed: Counter[tuple[str, str | None]] = field(default_factory=Counter)

    def attempt(self, step: Callable[..., None], *arguments: Any) -> None:
        try:
            if self.site:
                step(self, self.site, *arguments)
        except Failed as failure:
            self.site, self.row = (
                None,
                replace(self.row, status=ERROR, reason=str(failure), errors=1),
            )


class Contest:
    def __init__(self, entrants: Sequence[Entrant], plan: Plan) -> None:
        self._entrants, self._plan = entrants, plan
        self.rows: list[Result] = []
        self.findings = [
            Finding(
                f"Each nginx had worker_processes {plan.workers}.",
                evidence="A worker waits for its signature, so no engine saw more callers at once.",
            )
        ]

    def run(self, algorithm: str) -> None:
        identity = Identity(ALGORITHMS[algorithm])
        with ExitStack() as stack:
            lanes = [self._enter(each, algorithm, identity, stack) for each in self._entrants]
            for tls in self._plan.tls_versions:
                for clients in self._plan.clients:
                    shape: dict[str, Any] = {"variant": f"tls{tls}", "threads": clients}
                    racing = [_Lane(replace(each.row, **shape), each.site) for each in lanes]
                    self._race(racing, tls, clients)

    def _enter(
        self, entrant: Entrant, algorithm: str, identity: Identity, stack: ExitStack
    ) -> _Lane:
        row = Result(
            engine=entrant.name,
            algorithm=algorithm,
            operation="handshake",
            cpu_seconds=None,
            device=entrant.device,
        )
        if reason := entrant.refusals.get(algorithm):
            return _Lane(replace(row, status=UNSUPPORTED, reason=reason))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cryptoframe-")))
        identity.write(folder)
        try:
            return _Lane(row, stack.enter_context(entrant.start(folder, self._plan.workers)))
        except Failed as failure:
            return _Lane(replace(row, status=ERROR, reason=str(failure), errors=1))

    def _race(self, lanes: list[_Lane], tls: str, clients: int) -> None:
        """In short turns, so that whatever else the machine does falls on all alike."""
        requests = self._plan.requests
        repeats = max(1, min(_REPEATS, requests // (50 * clients)))
        for lane in lanes:
            lane.attempt(_warm_up, tls, clients)
        for repeat in range(repeats):
            share = requests // repeats + (repeat < requests % repeats)
            for lane in lanes[:: -1 if repeat % 2 else 1]:
                lane.attempt(_measure, tls, clients, share)
        for lane in lanes:
            lane.attempt(_prove)
            self.rows.append(_result(lane))
            self.findings += _findings(lane)


def _warm_up(lane: _Lane, site: Site, tls: str, clients: int) -> None:
    site.load(tls, clients, _WARM_UP_PER_CLIENT * clients)
    lane.signed.subtract(_signed(site))


def _measure(lane: _Lane, site: Site, tls: str, clients: int, requests: int) -> None:
    lane.bursts.append(site.load(tls, clients, requests))


def _prove(lane: _Lane, site: Site) -> None:
    lane.signed = +Counter({who: count + lane.signed[who] for who, count in _signed(site).items()})
    handshakes = sum(each.handshakes for each in lane.bursts)
    if site.socket and lane.signed.total() != handshakes:
        raise Failed(
            f"the offload is not proved: nginx made {handshakes:,} full handshakes, but the engine"
            f" made {lane.signed.total():,} signatures"
        )


def _signed(site: Site) -> Counter[tuple[str, str | None]]:
    """Signatures so far, by who made them and why it fell to them."""
    signed: Counter[tuple[str, str | None]] = Counter()
    for row in site.signatures() if site.socket else ():
        signed[row["engine"], row["fallback_reason"]] += row["count"] - row["errors"]
    return signed


def _by_engine(lane: _Lane) -> Counter[str]:
    return sum((Counter({engine: count}) for (engine, _), count in lane.signed.items()), Counter())


def _reasons(lane: _Lane) -> list[str]:
    return list(dict.fromkeys(reason for _, reason in lane.signed if reason))


def _result(lane: _Lane) -> Result:
    if not lane.site:
        return lane.row
    handshakes = sum(each.handshakes for each in lane.bursts)
    seconds = sum(each.seconds for each in lane.bursts)
    rates = [each.handshakes / each.seconds for each in lane.bursts]
    return replace(
        lane.row,
        ops=handshakes,
        seconds=seconds,
        ops_per_second=handshakes / seconds,
        latency=percentiles([latency for each in lane.bursts for latency in each.latencies]),
        repeats=rates,
        spread=spread(rates),
        checked_by="ab",
        served_by={name: count / handshakes for name, count in _by_engine(lane).items()} or None,
        fallback_reason="; ".join(_reasons(lane)) or None,
    )


def _findings(lane: _Lane) -> Iterator[Finding]:
    if not (lane.site and lane.site.socket):
        return
    row, signers, total = lane.row, _by_engine(lane), lane.signed.total()
    race = f"{row.algorithm} {row.variant} on {row.engine}, {row.threads} at once"
    counts = " and ".join(f"{name} made {count:,}" for name, count in signers.items())
    yield Finding(
        f"{race}: every handshake was signed through cryptoframe serve.",
        evidence=f"nginx logged {total:,} full handshakes, and {counts} signatures.",
    )
    for reason in _reasons(lane):
        passed_over, _, why = reason.partition(": ")
        served = f"only {signers[passed_over]:,}" if signers[passed_over] else "none"
        text = f"{race}: {passed_over} served {served} of the {total:,} handshakes, because {why}."
        yield Finding(text, warning=True)
