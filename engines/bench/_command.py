"""The command: from options to a run to its reports and its exit status."""

import argparse
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

import cryptoframe as cf

from .._common.softhsm import throwaway_token
from . import _catalogue, _options
from ._measuring import Crew, Failed, OpenSSL, Plan, Referee, Run, unchecked
from ._reporting import publish
from ._results import ERROR, IMPORTED, MODEL, WALL, Finding, Source

_DEFAULT_RUN_SECONDS = 28.0
_DEFAULT_ROW_SECONDS = 1.0
_UNCONFIGURED_TOKEN = ("pkcs11", "pkcs11:")
_ONLY_SOFTHSM = Finding(
    "The throwaway pkcs11 token is SoftHSM, which runs on this host's CPU.",
    evidence="It shows what going through PKCS#11 costs, not what a hardware HSM does.",
)
_FAILED, _INTERRUPTED = 1, 130


def main(arguments: Sequence[str] | None = None) -> int:
    options = _options.parse(arguments)
    if options.algorithms:
        wanted = _catalogue.expand(options.algorithms)
        options.sources = [_narrowed(source, wanted) for source in options.sources]
    # Files to compare are enough by themselves.
    specs = options.engine or ([] if options.sources else [None])
    run = Run(_plan(options))
    for name in (signal.SIGTERM, signal.SIGHUP):  # so that a throwaway token is still removed
        if signal.getsignal(name) == signal.SIG_DFL:
            signal.signal(name, signal.default_int_handler)
    interrupted = False
    try:
        if specs or options.openssl:
            _execute(run, specs, options)
    except KeyboardInterrupt:
        interrupted = True
        _say("Interrupted." + (" These rows were measured:" if run.rows else ""))
    except (cf.Error, Failed) as error:
        _say(f"error: {error}")
        return _FAILED
    rows = run.rows
    if not rows and not any(source.results for source in options.sources):
        if not interrupted:
            lack = "no engine has a model of" if specs else "the files to compare have none of"
            _say(f"error: {lack} these algorithms")
        return _INTERRUPTED if interrupted else _FAILED
    findings = list(unchecked(rows))
    if options.clock != MODEL and set(specs) & set(_UNCONFIGURED_TOKEN):
        findings.append(_ONLY_SOFTHSM)
    engines = {row.engine for row in rows}
    openssl = [name for name in engines if name.startswith("openssl ")]
    baseline = openssl[0] if openssl and "software" not in engines else "software"
    reported = publish(rows, options, findings, interrupted=interrupted, baseline=baseline)
    if interrupted:
        return _INTERRUPTED
    return 0 if reported and all(row.status != ERROR for row in rows) else _FAILED


def _plan(options: argparse.Namespace) -> Plan:
    algorithms = _catalogue.expand(options.algorithms or _catalogue.DEFAULT)
    budgeted = not options.algorithms and options.seconds is None
    return Plan(
        cases=[list(_catalogue.cases(each, options.bytes, options.batch)) for each in algorithms],
        threads=options.threads,
        processes=options.multi,
        clocks=[options.clock] if options.clock else [WALL, MODEL],
        seconds=options.seconds or _DEFAULT_ROW_SECONDS,
        budget=_DEFAULT_RUN_SECONDS if budgeted else None,
    )


def _narrowed(source: Source, algorithms: list[str]) -> Source:
    kept = [row for row in source.results if row.algorithm in algorithms]
    if kept:
        return replace(source, results=kept)
    finding = Finding(f"{source.name} has none of these algorithms.", IMPORTED, warning=True)
    return replace(source, results=[], findings=[finding])


def _execute(run: Run, specs: list[str | None], options: argparse.Namespace) -> None:
    openssl = OpenSSL() if options.openssl else None
    with ExitStack() as resources:
        crews = [_start_crew(spec, options.multi, resources) for spec in dict.fromkeys(specs)]
        for crew in crews:
            crew.open()
        _tell_apart(crews)
        referee = Referee(resources)
        columns = "{task.description:12}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
        console = Console(stderr=True)
        bar = Progress(*columns, console=console, transient=True, disable=not sys.stderr.isatty())
        task = resources.enter_context(bar).add_task("starting", total=1)
        run.execute(
            crews,
            referee,
            openssl,
            lambda name, done: bar.update(task, description=name, completed=done),
        )


def _start_crew(spec: str | None, size: int, resources: ExitStack) -> Crew:
    variables = {}
    if spec in _UNCONFIGURED_TOKEN:
        token = resources.enter_context(throwaway_token())
        spec, variables = token.spec, token.environment
        _say("No token was named: using a throwaway SoftHSM token, removed afterwards.")
    crew = Crew(spec, variables, size)
    resources.callback(crew.close)
    crew.start()
    return crew


def _tell_apart(crews: list[Crew]) -> None:
    """Two specs can open engines of one name, with different options."""
    names = [crew.name for crew in crews]
    for number, crew in enumerate(crews):
        if earlier := names[:number].count(names[number]):
            crew.name += f"#{earlier + 1}"


def _say(message: str) -> None:
    print(message, file=sys.stderr)
