"""The command: from options to a run to its reports and its exit status."""

import argparse
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

import cryptoframe as cf

from .._common.softhsm import throwaway_token
from . import _catalogue, _files, _options, _table
from ._crew import Crew, Failed
from ._referee import Referee
from ._rows import Row
from ._run import Run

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
    reported = not run.rows or _report(run.rows, options, interrupted)
    if interrupted:
        return _INTERRUPTED
    return 0 if reported and all(row.status != "error" for row in run.rows) else _FAILED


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


def _report(rows: list[Row], options: argparse.Namespace, interrupted: bool) -> bool:
    """Whether every file was written. They come first: the table's reader may hang up."""
    written = True
    files = {options.json: _files.as_json(rows, interrupted), options.csv: _files.as_csv(rows)}
    for destination, text in files.items():
        try:
            if destination:
                _files.write(destination, text)
        except OSError as error:
            _say(f"error: cannot write {destination}: {error.strerror}")
            written = False
    stream = sys.stderr if _files.STANDARD_OUTPUT in files else sys.stdout
    plain = Console(file=stream, force_terminal=False, width=1000)
    _table.show(rows, Console(file=stream) if stream.isatty() else plain)
    return written


def _say(message: str) -> None:
    print(message, file=sys.stderr)
