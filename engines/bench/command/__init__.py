"""`python -m engines.bench`: from the options to a run, its reports and its exit status."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import ExitStack

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

from ..._common.results import MODEL, WALL, Failure, Finding, Result
from .._cases import DEFAULT, cases
from .._checker import unchecked
from .._driver import Benchmark, Plan
from .._pool import WorkerPool
from .._worker import Worker
from ..compare import OpenSSL
from ..report import Report
from ._options import PROGRAM, parse
from .shared import BILLED, FAILED, THROWAWAY_SPEC, distinct, publish, resolve, run, say

_DEFAULT_RUN_SECONDS = 27.0
_ONLY_SOFTHSM = Finding(
    "The throwaway pkcs11 token is SoftHSM, which runs on this host's CPU.",
    evidence="It shows what going through PKCS#11 costs, not what a hardware HSM does.",
)


def main(arguments: Sequence[str] | None = None, prog: str = PROGRAM) -> int:
    options = parse(arguments, prog)
    rows: list[Result] = []
    status = run(lambda resources: _measure(options, rows, resources))
    if status == FAILED:
        return status
    if not rows and not any(source.results for source in options.sources):
        who = "no engine has a model of" if options.engine else "the files to compare have none of"
        if not status:
            say(f"error: {who} these algorithms")
        return status or FAILED
    findings = list(unchecked(rows))
    if options.clock != MODEL and any(THROWAWAY_SPEC.fullmatch(s or "") for s in options.engine):
        findings.append(_ONLY_SOFTHSM)
    engines = {row.engine for row in rows}
    openssl = [name for name in engines if name.startswith("openssl ")]
    baseline = openssl[0] if openssl and "software" not in engines else "software"
    report = Report(rows, findings, options.sources, baseline, options.goals, bool(status))
    return publish(report, options, status, brief=options.default_run)


def _measure(options: argparse.Namespace, rows: list[Result], resources: ExitStack) -> None:
    """Run the benchmark, and add its rows to `rows` even if it is interrupted."""
    threads = options.threads or ([] if options.default_run else [1])
    openssl = OpenSSL([each * options.multi for each in threads]) if options.openssl else None
    pools = _open(options.engine, options, resources)
    if options.default_run and all(pool.name != "software" for pool in pools):
        pools += _open(["software"], options, resources)
    if options.default_run:  # The ratios in the files are to the first engine.
        pools.sort(key=lambda pool: pool.name != "software")
    names = _stored_algorithms(pools, options) if options.label else options.algorithms or DEFAULT
    timed = [cases(name, options.bytes, options.batch, options.padding) for name in names]
    if options.label or not options.algorithms:
        timed = [[case for case in some if case.operation != "keygen"] for some in timed]
    chosen = options.algorithms or options.seconds or options.rate or options.max_p99
    plan = Plan(
        cases=timed,
        threads=threads,
        clocks=[options.clock] if options.clock else [WALL, MODEL],
        seconds=options.seconds or 1.0,
        budget=None if chosen else _DEFAULT_RUN_SECONDS,
        rates=options.rate,
        max_p99=options.goals.max_p99,
        baseline=pools[0] if options.default_run and pools[1:] else None,
        openssl=openssl.time if openssl else None,
    )
    benchmark = Benchmark(plan)
    columns = "{task.description:12}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    console = Console(stderr=True)
    bar = Progress(*columns, console=console, transient=True, disable=not sys.stderr.isatty())
    task = resources.enter_context(bar).add_task("starting", total=1)
    try:
        benchmark.run(pools, lambda name, done: bar.update(task, description=name, completed=done))
    finally:
        everything = benchmark.rows + (openssl.rows if openssl else [])
        rows += sorted(everything, key=lambda row: row.clock == MODEL)


def _open(
    specs: Sequence[str | None], options: argparse.Namespace, resources: ExitStack
) -> list[WorkerPool]:
    """Start each engine's workers, and refuse a billed engine that would need new keys."""
    pools = [WorkerPool(*resolve(spec, resources), options.multi, options.label) for spec in specs]
    for pool in pools:
        resources.callback(pool.close)
        pool.start()
    for pool in pools:
        pool.open()
    for pool, name in zip(pools, distinct([pool.name for pool in pools]), strict=True):
        pool.name = name
        if pool.billed and not options.label:
            raise Failure(f"{name} {BILLED}; time a key that is already there with --label")
        if pool.billed:
            say(f"Every request to {name} is billed, and the benchmark makes thousands.")
    return pools


def _stored_algorithms(pools: list[WorkerPool], options: argparse.Namespace) -> list[str]:
    """Return what the key with the label can do, out of the algorithms that were named, if any."""
    found = {pool.name: pool.call(Worker.stored_algorithms)[0] for pool in pools}
    if all(each is None for each in found.values()):
        raise Failure(f"no key on {' or '.join(found)} has the label {options.label!r}")
    possible = list(dict.fromkeys(name for some in found.values() for name in some or ()))
    if not (names := [name for name in options.algorithms or possible if name in possible]):
        can = f"only {', '.join(possible)}" if possible else "nothing that the benchmark times"
        raise Failure(f"the key with the label {options.label!r} can do {can}")
    for engine in (engine for engine, some in found.items() if some is None):
        say(f"{engine} has no key with the label {options.label!r}: using a temporary one there.")
    return names
