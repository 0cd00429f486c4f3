"""The options that say what else to show and where results go, and sending them there."""

import argparse
import io
import os
import sys
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from rich.console import Console

from .._importing import Unreadable, read_file
from .._results import Finding, Result
from . import _files, _findings, _table
from ._host import describe_host
from ._study import Study

_FORMATS = {"json": "JSON", "csv": "CSV", "html": "a report with charts"}


def add_output_options(parser: argparse.ArgumentParser) -> None:
    for name, what in _FORMATS.items():
        help = f"also write {what}; - is standard output"
        parser.add_argument(f"--{name}", type=_output, metavar="FILE", help=help)
    parser.add_argument(
        "--compare",
        action="append",
        default=[],
        metavar="FILE",
        help="add earlier JSON or CSV, or saved output of openssl speed; - is standard input",
    )


def check_output_options(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    """Also reads the files to compare into `options.sources`, so that a bad one wastes no run."""
    places = {name: _place(where) for name in _FORMATS if (where := getattr(options, name))}
    for one, other in combinations(places, 2):
        if places[one] == places[other]:
            parser.error(f"--{one} and --{other} cannot both go to the same place")
    paths = {_place(path): path for path in options.compare}
    for name, place in places.items():
        if place in paths and place != _files.STANDARD_OUTPUT:
            parser.error(f"--{name} would overwrite {paths[place]}, which is given to --compare")
    alike = Counter(Path(path).name for path in paths.values())
    options.sources = []
    for path in paths.values():
        try:
            name = Path(path).name
            options.sources.append(read_file(path, name if alike[name] == 1 else path))
        except Unreadable as error:
            parser.error(f"cannot compare with {path}: {error}")


def publish(
    results: Sequence[Result],
    options: argparse.Namespace,
    findings: Sequence[Finding] = (),
    *,
    interrupted: bool = False,
    baseline: str | None = None,
) -> bool:
    """Whether every file was written. They come first: the table's reader may hang up.

    `findings` are added to those that are drawn from the rows, which compare engines with the
    one named `baseline`, or else with the first.
    """
    host = describe_host()
    imported = [row for source in options.sources for row in source.results]
    study = Study([*results, *imported], host["cores"] or 1, baseline)
    extra = [*findings, *(each for source in options.sources for each in source.findings)]
    if interrupted:
        extra.append(Finding("The run was interrupted, so rows are missing.", warning=True))
    topics = _findings.draw(study, extra)
    drawn = [each for answers in topics.values() for each in answers]

    def as_html() -> str:
        from ._page import render  # Jinja is slow to import, and every worker imports this

        return render(study, topics, host, options.sources)

    files = {
        options.json: lambda: _files.as_json(study.rows, drawn, host, interrupted),
        options.csv: lambda: _files.as_csv(study.rows),
        options.html: as_html,
    }
    written = True
    for destination, text in files.items():
        try:
            if destination:
                _files.write(destination, text())
        except OSError as error:
            print(f"error: cannot write {destination}: {error.strerror}", file=sys.stderr)
            written = False
    stream = sys.stderr if _files.STANDARD_OUTPUT in files else sys.stdout
    if isinstance(stream, io.TextIOWrapper):  # a name may be more than the locale can spell
        stream.reconfigure(errors="backslashreplace")
    plain = Console(file=stream, force_terminal=False, width=1000)
    _table.show(study, topics, Console(file=stream) if stream.isatty() else plain)
    return written


def _output(text: str) -> str:
    if problem := _files.why_unwritable(text):
        raise argparse.ArgumentTypeError(f"cannot write {text}: {problem}")
    return text


def _place(destination: str) -> str:
    return destination if destination == _files.STANDARD_OUTPUT else os.path.realpath(destination)
