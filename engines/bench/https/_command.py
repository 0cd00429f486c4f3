"""The command: from options to a contest to its reports and its exit status."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import cryptoframe as cf

from ..._common.softhsm import environment, throwaway_token
from ..._common.terminal import Parser
from .._arguments import count, list_of
from .._reporting import add_output_options, check_output_options, publish
from .._results import ERROR
from . import _sites
from ._contest import ALGORITHMS, Contest, Entrant, Plan
from ._programs import CLIENT, LIBP11, require

_MOST_CLIENTS, _MOST_WORKERS, _MOST_REQUESTS = 256, 256, 1_000_000
_FAILED, _INTERRUPTED = 1, 130


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    for name in (signal.SIGTERM, signal.SIGHUP):  # so that every server is still stopped
        if signal.getsignal(name) == signal.SIG_DFL:
            signal.signal(name, signal.default_int_handler)
    entrants: list[Entrant] = []
    plan = Plan(options.tls, options.clients, options.requests, options.workers)
    contest, interrupted = Contest(entrants, plan), False
    try:
        with ExitStack() as resources:
            entrants += _entrants(options, resources)
            for algorithm in options.algorithms:
                contest.run(algorithm)
    except KeyboardInterrupt:
        interrupted = True
        print("Interrupted.", file=sys.stderr)
    except (cf.Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return _FAILED
    rows = contest.rows
    written = not rows or publish(rows, options, contest.findings, interrupted=interrupted)
    if interrupted:
        return _INTERRUPTED
    return 0 if written and all(row.status != ERROR for row in rows) else _FAILED


def _entrants(options: argparse.Namespace, resources: ExitStack) -> list[Entrant]:
    require("nginx", "ab", LIBP11, CLIENT, *["p11-kit"] * options.p11_kit)
    entrants = [Entrant("nginx key file", _sites.with_key_file)]
    for spec in dict.fromkeys(options.engine or [None]):
        entrant = _engine_entrant(spec, options.algorithms, resources)
        if earlier := sum(each.name.partition("#")[0] == entrant.name for each in entrants):
            entrant = replace(entrant, name=f"{entrant.name}#{earlier + 1}")
        entrants.append(entrant)
    if options.p11_kit:
        entrants.append(Entrant("p11-kit server on SoftHSM", _sites.behind_p11_kit))
    return entrants


def _engine_entrant(spec: str | None, algorithms: list[str], resources: ExitStack) -> Entrant:
    variables, refusals, device = {}, {}, None
    if spec in ("pkcs11", "pkcs11:"):
        token = resources.enter_context(throwaway_token())
        spec, variables = token.spec, token.environment
    with environment(variables), cf.open(spec) as engine:
        for algorithm in algorithms:
            try:
                prediction = engine.predict(ALGORITHMS[algorithm], operation="sign_digest")
                device = prediction.device if prediction else device
            except cf.Unsupported as refusal:
                refusals[algorithm] = str(refusal)
        return Entrant(engine.name, partial(_sites.behind_serve, spec, variables), refusals, device)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = Parser(
        prog="python -m engines.bench.https",
        description="Time nginx's TLS handshakes with its key on an engine, and prove who signed.",
    )
    add = parser.add_argument
    add(
        "algorithms",
        nargs="*",
        type=str.lower,
        metavar="ALGORITHM",
        help=f"the key: {', '.join(ALGORITHMS)} (default rsa2048)",
    )
    add(
        "--engine",
        action="append",
        metavar="SPEC",
        help="repeat to compare engines; plain pkcs11 is a throwaway SoftHSM token",
    )
    add("--p11-kit", action="store_true", help="also time p11-kit's own server, on SoftHSM")
    add("--tls", action="append", choices=("1.2", "1.3"), help="repeat for both (default 1.3)")
    add(
        "--clients",
        type=list_of(count(_MOST_CLIENTS)),
        default=[8],
        metavar="N,...",
        help="connections at once, a row for each number (default 8)",
    )
    add(
        "--requests",
        type=count(_MOST_REQUESTS),
        default=4000,
        metavar="N",
        help="timed for each row, each on a new connection (default %(default)s)",
    )
    add(
        "--workers",
        type=count(_MOST_WORKERS),
        default=min(_cores(), _MOST_WORKERS),
        metavar="N",
        help="of nginx; each waits for one signature at a time (default: one a core)",
    )
    add_output_options(parser)
    options = parser.parse_intermixed_args(arguments)
    check_output_options(parser, options)
    options.algorithms = list(dict.fromkeys(options.algorithms or ["rsa2048"]))
    options.tls = list(dict.fromkeys(options.tls or ["1.3"]))
    for name in options.algorithms:
        if name not in ALGORITHMS:
            parser.error(f"there is no algorithm {name!r} here; use {', '.join(ALGORITHMS)}")
    if options.requests < 2 * max(options.clients):  # ab gives no percentiles of one request
        parser.error("--requests must be at least twice --clients")
    return options
