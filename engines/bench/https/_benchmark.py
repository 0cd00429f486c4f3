"""Measuring the sites in turn, and proving who signed."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

import cryptoframe as cf

from ..._common.results import UNSUPPORTED, Failure, Finding, Result
from .._cases import Case
from .._measurement import Measurement, by_engine
from ..pairing import in_turn
from ._load import split
from ._sites import Site, new_identity

ALGORITHMS: dict[str, cf.KeySpec] = {
    **{f"rsa{bits}": cf.RSA(bits) for bits in (2048, 3072, 4096)},
    **{f"ecdsap{bits}": cf.EC(f"P-{bits}") for bits in (256, 384)},
}
_MAX_REPEATS = 10
_WARM_UP_PER_CLIENT = 3


@dataclass(frozen=True)
class Target:
    """A way of holding nginx's key. `refusals` says why it cannot use some algorithms."""

    name: str
    start: Callable[[Path, int], AbstractContextManager[Site]]
    refusals: dict[str, str] = field(default_factory=dict)
    device: str | None = None
    device_info: dict[str, str] | None = None


class HandshakeBenchmark:
    def __init__(self, tls: Sequence[str], clients: Sequence[int], requests: int, workers: int):
        self._tls, self._clients, self._requests, self._workers = tls, clients, requests, workers
        self.rows: list[Result] = []
        why = "A worker waits for its signature, so no engine saw more callers at once."
        self.findings = [Finding(f"Each nginx had worker_processes {workers}.", evidence=why)]

    def run(self, targets: Sequence[Target], algorithm: str) -> None:
        files = new_identity(ALGORITHMS[algorithm])
        with ExitStack() as stack:
            sites = [(each, self._start(each, algorithm, files, stack)) for each in targets]
            for tls, clients in product(self._tls, self._clients):
                case = Case(algorithm, "handshake", f"tls{tls}")
                running, measurements = [], []
                for target, site in sites:
                    row = replace(case.row(target.name, clients), cpu_seconds=None)
                    row = replace(row, device=target.device, device_info=target.device_info)
                    measurements.append(measurement := Measurement(row))
                    if isinstance(site, Failure):
                        measurement.failure = site
                    else:
                        running.append((site, measurement))
                self._measure(running, tls, clients)
                self.rows += [each.result() for each in measurements]

    def _start(
        self, target: Target, algorithm: str, files: dict[str, bytes], stack: ExitStack
    ) -> Site | Failure:
        if reason := target.refusals.get(algorithm):
            return Failure(reason, UNSUPPORTED)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cryptoframe-")))
        for name, content in files.items():
            (folder / name).write_bytes(content)
        try:
            return stack.enter_context(target.start(folder, self._workers))
        except Failure as failure:
            return failure

    def _measure(self, sites: list[tuple[Site, Measurement]], tls: str, clients: int) -> None:
        """Load the sites in short turns, so that noise falls on all alike."""
        repeats = max(1, min(_MAX_REPEATS, self._requests // (50 * clients)))
        for site, measurement in sites:
            with measurement.recording_failure():
                site.load(tls, clients, _WARM_UP_PER_CLIENT * clients)
                measurement.served.subtract(site.signatures())
        for repeat, requests in enumerate(split(self._requests, repeats)):
            for site, measurement in in_turn(sites, repeat):
                if not measurement.failure:
                    with measurement.recording_failure():
                        measurement.add([site.load(tls, clients, requests)])
        for site, measurement in sites:
            if not measurement.failure:
                with measurement.recording_failure():
                    measurement.served += site.signatures()
                    self.findings += [_prove_offload(measurement)] if site.socket else []
                    measurement.row = replace(measurement.row, checked_by="ab")


def _prove_offload(measurement: Measurement) -> Finding:
    row, signers = measurement.row, by_engine(measurement.served)
    total = sum(each.ops for each in measurement.slices)
    if signers.total() != total:
        raise Failure(
            f"the offload is not proved: nginx made {total:,} full handshakes, but the engine"
            f" made {signers.total():,} signatures"
        )
    case = f"{row.algorithm} {row.variant} on {row.engine}, {row.threads} at once"
    counts = " and ".join(f"{name} made {count:,}" for name, count in signers.items())
    return Finding(
        f"{case}: every handshake was signed through cryptoframe serve.",
        evidence=f"nginx logged {total:,} full handshakes, and {counts} signatures.",
    )
