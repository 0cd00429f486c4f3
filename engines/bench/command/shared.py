"""What both commands do: parse the output options, run until interrupted, and write reports."""

import argparse
import io
import os
import re
import signal
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import TextIO

from rich.console import Console

import cryptoframe as cf
from cryptoframe.provider import atomic_write

from ..._common.results import IMPORTED, Failure, Finding, Source
from ..._common.softhsm import throwaway_token
from ..compare import read_file
from ..report import Report

FAILED, GOAL_MISSED, INTERRUPTED = 1, 3, 130
THROWAWAY_SPEC = re.compile(r"pkcs11(?::\??(call[-_]timeout=[^;&]*)?)?")
BILLED = "is billed for each key, so the benchmark creates none there"
_FORMATS = {"json": "JSON", "csv": "CSV", "html": "a report with charts"}


def add_output_options(parser: argparse.ArgumentParser) -> None:
    for name, what in _FORMATS.items():
        help = f"also write {what}; - is standard output"
        parser.add_argument(f"--{name}", type=_writable, metavar="FILE", help=help)
    help = "add earlier JSON or CSV, or saved output of openssl speed; - is standard input"
    parser.add_argument("--compare", action="append", default=[], metavar="FILE", help=help)


def read_sources(
    parser: argparse.ArgumentParser, options: argparse.Namespace, algorithms: Sequence[str] = ()
) -> list[Source]:
    """Check the output options and read the files to compare, before any time is spent on a run."""
    outputs = {name: _real_path(path) for name in _FORMATS if (path := getattr(options, name))}
    for one, other in combinations(outputs, 2):
        if outputs[one] == outputs[other]:
            parser.error(f"--{one} and --{other} cannot both go to the same place")
    inputs = {_real_path(path): path for path in options.compare}
    for name, place in outputs.items():
        if place in inputs and place != "-":
            parser.error(f"--{name} would overwrite {inputs[place]}, which is given to --compare")
    sources, alike = [], Counter(Path(path).name for path in inputs.values())
    for path in inputs.values():
        try:
            source = read_file(path, Path(path).name if alike[Path(path).name] == 1 else path)
        except cf.InvalidInput as error:
            reason = str(error).removeprefix(f"cannot read {Path(path)}: ")
            parser.error(f"cannot compare with {path}: {reason}")
        kept = [row for row in source.results if not algorithms or row.algorithm in algorithms]
        none = Finding(f"{source.name} has none of these algorithms.", IMPORTED, warning=True)
        sources.append(replace(source, results=kept, findings=source.findings if kept else [none]))
    return sources


def resolve(spec: str | None, resources: ExitStack) -> tuple[str | None, dict[str, str]]:
    """Return the spec to open and its environment. Plain `pkcs11` gets a throwaway token."""
    if not (plain := THROWAWAY_SPEC.fullmatch(spec or "")):
        return spec, {}
    token = resources.enter_context(throwaway_token())
    say("No token was named: using a throwaway SoftHSM token, removed afterwards.")
    return "&".join(filter(None, [token.spec, plain[1]])), token.environment


def distinct(names: Sequence[str]) -> list[str]:
    """Number repeated names, since specs with different options can give engines of one name."""
    counts = [names[:at].count(name) for at, name in enumerate(names)]
    return [f"{name}#{n + 1}" if n else name for name, n in zip(names, counts, strict=True)]


def run(measure: Callable[[ExitStack], None]) -> int:
    """Call `measure`, release its resources however it ends, and return an exit status."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        with ExitStack() as resources:
            measure(resources)
    except KeyboardInterrupt:
        say("Interrupted.")
        return INTERRUPTED
    except (cf.Error, Failure, OSError) as error:
        say(f"error: {error}")
        return FAILED
    return 0


def publish(
    report: Report, options: argparse.Namespace, status: int, *, brief: bool = False
) -> int:
    """Write the files and then the tables, whose reader may hang up. Return the exit status."""
    files = {options.json: report.json, options.csv: report.csv, options.html: report.html}
    written = [_write(path, render()) for path, render in files.items() if path]
    stream = sys.stderr if "-" in files or not sys.stdout else sys.stdout
    plain = Console(file=io.StringIO(), force_terminal=False, width=1000)
    text = report.text(Console(file=stream) if stream.isatty() else plain, brief=brief)
    written.append(_write("-", text, stream))
    failed = report.has_errors or not all(written)
    return status or (FAILED if failed else GOAL_MISSED if report.missed_goal else 0)


def say(message: str) -> None:
    print(message, file=sys.stderr)


def _write(path: str, text: str, stream: TextIO | None = None) -> bool:
    """Write a file in UTF-8, or else to `stream` in its encoding. Return whether that worked."""
    content = text.encode(stream.encoding if stream else "utf-8", "backslashreplace")
    try:
        if path == "-" or _is_device(Path(path)):
            # Python's own stream would keep what it could not write, and fail again at exit.
            target = (stream or sys.stdout).fileno() if path == "-" else path
            with open(target, "wb", closefd=path != "-") as file:
                file.write(content)
        else:
            with atomic_write(Path(path), overwrite=True) as output:
                output.write(content)
        return True
    except BrokenPipeError:
        pass  # The reader has seen enough.
    except OSError as error:
        say(f"error: cannot write {'the output' if path == '-' else path}: {error.strerror}")
    except cf.Error as error:
        say(f"error: {error}")
    return False


def _is_device(path: Path) -> bool:
    """A pipe or a device, such as /dev/null, is written to. A file is replaced whole."""
    return path.exists() and not path.is_file()


def _writable(text: str) -> str:
    path = Path(text)
    folder = Path(os.path.realpath(path)).parent
    needed = [path] * path.exists() + [folder] * (not _is_device(path))
    if text == "-":
        return text
    if path.is_dir() or text.endswith("/"):
        raise argparse.ArgumentTypeError(f"cannot write {text}: it is a folder")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"cannot write {text}: there is no folder {path.parent}")
    if denied := [each for each in needed if not os.access(each, os.W_OK)]:
        raise argparse.ArgumentTypeError(f"cannot write {text}: no permission for {denied[0]}")
    return text


def _real_path(path: str) -> str:
    return path if path == "-" else os.path.realpath(path)
