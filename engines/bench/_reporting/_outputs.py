"""The options that say where results go, and sending them there."""

import argparse
import os
import sys
from collections.abc import Sequence
from itertools import combinations

from rich.console import Console

from .._results import Finding, Result
from . import _files, _table

_FORMATS = ("json", "csv")


def add_output_options(parser: argparse.ArgumentParser) -> None:
    for name in _FORMATS:
        help = f"also write {name.upper()}; - is standard output"
        parser.add_argument(f"--{name}", type=_output, metavar="FILE", help=help)


def check_output_options(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    places = {name: _place(where) for name in _FORMATS if (where := getattr(options, name))}
    for one, other in combinations(places, 2):
        if places[one] == places[other]:
            parser.error(f"--{one} and --{other} cannot both go to the same place")


def publish(
    results: Sequence[Result],
    options: argparse.Namespace,
    findings: Sequence[Finding] = (),
    *,
    interrupted: bool = False,
) -> bool:
    """Whether every file was written. They come first: the table's reader may hang up.

    `findings` are added to those that are drawn from the rows.
    """
    written = True
    files = {
        options.json: _files.as_json(results, interrupted),
        options.csv: _files.as_csv(results),
    }
    for destination, text in files.items():
        try:
            if destination:
                _files.write(destination, text)
        except OSError as error:
            print(f"error: cannot write {destination}: {error.strerror}", file=sys.stderr)
            written = False
    stream = sys.stderr if _files.STANDARD_OUTPUT in files else sys.stdout
    plain = Console(file=stream, force_terminal=False, width=1000)
    _table.show(results, findings, Console(file=stream) if stream.isatty() else plain)
    return written


def _output(text: str) -> str:
    if problem := _files.why_unwritable(text):
        raise argparse.ArgumentTypeError(f"cannot write {text}: {problem}")
    return text


def _place(destination: str) -> str:
    return destination if destination == _files.STANDARD_OUTPUT else os.path.realpath(destination)
