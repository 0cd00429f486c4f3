"""The command: from options to a run to its reports and its exit status."""

import argparse
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

import cryptoframe as cf

from .._common.softhsm import throwaway_token
from . import _catalogue, _options
from ._measuring import Crew, Failed, Referee, Run
from ._reporting import publish
from ._results import Finding, Result

_DEFAULT_RUN_SECONDS = 28.0
_DEFAULT_ROW_SECONDS = 1.0
_UNCONFIGURED_TOKEN = ("pkcs11", "pkcs11:")
_FAILED, _INTERRUPTED = 1, 130


def main(arguments: Sequence[str] | None = None) -> int:
    options = _options.parse(arguments)
    algorithms = _catalogue.expand(options.algorithms or _catalogue.DEFAULT)
    run = Run([list(_catalogue.cases(each, options.bytes)) for each in algorithms], options.threads)
    for name in (signal.SIGTERM, signal.SIGHUP):  # so that a throwaway token is still removed
        if signal.getsignal(name) == signal.SIG_DFL:
            signal.signal(name, signal.default_int_handler)
    interrupted = False
    try:
        _execute(run, options)
    except KeyboardInterrupt:
        interrupted = True
        _say("Interrupted." + (" These rows were measured:" if run.rows else ""))
    except (cf.Error, Failed) as error:
        _say(f"error: {error}")
        return _FAILED
    rows = run.rows
    reported = not rows or publish(rows, options, list(_unchecked(rows)), interrupted=interrupted)
    if interrupted:
        return _INTERRUPTED
    return 0 if reported and all(row.status != "error" for row in rows) else _FAILED


def _execute(run: Run, options: argparse.Namespace) -> None:
    budgeted = not options.algorithms and options.seconds is None
    finish_by = time.monotonic() + _DEFAULT_RUN_SECONDS if budgeted else None
    with ExitStack() as resources:
        specs = dict.fromkeys(options.engine or [None])
        crews = [_start_crew(spec, options.multi, resources) for spec in specs]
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
            options.seconds or _DEFAULT_ROW_SECONDS,
            finish_by,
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


def _unchecked(rows: list[Result]) -> Iterator[Finding]:
    causes = {
        "Without SoftHSM, no second engine could check": [
            row.algorithm for row in rows if row.checked_by == row.engine
        ],
        "Not checked, as the key could be known nowhere else": [
            row.algorithm for row in rows if row.ops and not row.checked_by
        ],
    }
    for cause, algorithms in causes.items():
        if algorithms:
            yield Finding(f"{cause}: {', '.join(dict.fromkeys(algorithms))}.", warning=True)


def _say(message: str) -> None:
    print(message, file=sys.stderr)
