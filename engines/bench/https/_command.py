"""The command: from the options to a run, its reports and its exit status."""

import argparse
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import cryptoframe as cf
from cryptoframe._concurrency import host_cpus

from ..._common.results import Failure
from ..._common.softhsm import environment
from ..._common.terminal import Parser, list_of, whole_number
from ..command import shared
from ..report import Report
from . import _sites
from ._benchmark import ALGORITHMS, HandshakeBenchmark, Target
from ._programs import CLIENT, LIBP11, require


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    benchmark = HandshakeBenchmark(options.tls, options.clients, options.requests, options.workers)

    def measure(resources: ExitStack) -> None:
        targets = _targets(options, resources)
        for algorithm in options.algorithms:
            benchmark.run(targets, algorithm)

    status = shared.run(measure)
    if status == shared.FAILED or not benchmark.rows:
        return status
    report = Report(benchmark.rows, benchmark.findings, options.sources, interrupted=bool(status))
    return shared.publish(report, options, status)


def _targets(options: argparse.Namespace, resources: ExitStack) -> list[Target]:
    require("nginx", "ab", LIBP11, CLIENT, *["p11-kit"] * options.p11_kit)
    targets = [Target("nginx key file", _sites.with_key_file)]
    for spec in dict.fromkeys(options.engine or [None]):
        targets.append(_engine_target(*shared.resolve(spec, resources), options.algorithms))
    if options.p11_kit:
        targets.append(Target("p11-kit server on SoftHSM", _sites.behind_p11_kit))
    names = shared.distinct([target.name for target in targets])
    return [replace(target, name=name) for target, name in zip(targets, names, strict=True)]


def _engine_target(spec: str | None, variables: dict[str, str], algorithms: list[str]) -> Target:
    refusals, device = {}, None
    with environment(variables), cf.open(spec) as engine:
        if engine.billed:
            raise Failure(f"{engine.name} {shared.BILLED}")
        for algorithm in algorithms:
            try:
                prediction = engine.predict(ALGORITHMS[algorithm], operation="sign_digest")
                device = prediction.device if prediction else device
            except cf.Unsupported as refusal:
                refusals[algorithm] = str(refusal)
        start = partial(_sites.behind_serve, spec, variables)
        return Target(engine.name, start, refusals, device, engine.device_info() or None)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = Parser(
        prog="python -m engines.bench.https",
        description="Time nginx's TLS handshakes with its key on an engine, and prove who signed.",
    )
    add, count = parser.add_argument, partial(whole_number, 1)
    help = f"the key: {', '.join(ALGORITHMS)} (default rsa2048)"
    add("algorithms", nargs="*", type=str.lower, metavar="ALGORITHM", help=help)
    help = "repeat to compare engines; plain pkcs11 is a throwaway SoftHSM token"
    add("--engine", action="append", metavar="SPEC", help=help)
    add("--p11-kit", action="store_true", help="also time p11-kit's own server, on SoftHSM")
    add("--tls", action="append", choices=("1.2", "1.3"), help="repeat for both (default 1.3)")
    help = "connections at once, a row for each number (default 8)"
    add("--clients", type=list_of(count(256)), default=[8], metavar="N,...", help=help)
    help = "timed for each row, each on a new connection (default 4000)"
    add("--requests", type=count(1_000_000), default=4000, metavar="N", help=help)
    help = "of nginx; each waits for one signature at a time (default: one a core)"
    add("--workers", type=count(256), default=min(host_cpus(), 256), metavar="N", help=help)
    shared.add_output_options(parser)
    options = parser.parse_intermixed_args(arguments)
    options.sources = shared.read_sources(parser, options)
    options.algorithms = list(dict.fromkeys(options.algorithms or ["rsa2048"]))
    options.tls = list(dict.fromkeys(options.tls or ["1.3"]))
    for name in options.algorithms:
        if name not in ALGORITHMS:
            parser.error(f"there is no algorithm {name!r} here; use {', '.join(ALGORITHMS)}")
    if options.requests < 2 * max(options.clients):  # ab gives no percentiles of one request
        parser.error("--requests must be at least twice --clients")
    return options
