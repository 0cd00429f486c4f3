"""Parse the arguments, run the command, and turn its outcome into an exit status."""

import io
import os
import sys
import warnings
from argparse import ArgumentParser, Namespace, _SubParsersAction
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from importlib.metadata import version

import shtab

import cryptoframe as cf
from cryptoframe_engines._common.terminal import Parser

from ._interrupts import INTERRUPTED, interruptible
from ._options import command, completed_uri
from ._output import message_of, report, warn, write

_FAILED, _USAGE = 1, 2

# To add a command, write a module with an `add_commands` function, and name the module here.
_COMMAND_MODULES = (
    "_listing",
    "_health",
    "_audit",
    "_tokens",
    "_keys",
    "_rings",
    "_wrapping",
    "_backup",
    "_certificates.command",
    "_file_commands",
    "serve.command",
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command that the arguments name, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    with warnings.catch_warnings():
        if not sys.warnoptions:  # pyca's warnings are addressed to programmers
            warnings.simplefilter("ignore", UserWarning)
        if arguments[:1] == ["bench"]:  # the benchmark has a parser of its own
            from cryptoframe_engines.bench import command as bench  # slow to import

            return bench.main(arguments[1:], prog="cryptoframe bench")
        return _run(_parser(), arguments)


def _parser() -> Parser:
    parser = Parser(
        prog="cryptoframe",
        description="Manage tokens, keys and certificates, and sign and encrypt files.",
        epilog='No token yet? For example, this makes one: eval "$(cryptoframe token dev)"',
    )
    parser.add_argument("--version", action="version", version=version("cryptoframe"))
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in _COMMAND_MODULES:
        import_module(f"{__package__}.{name}").add_commands(commands)
    commands.add_parser("bench", help="Time engines and compare them.")
    example = "completion bash > ~/.local/share/bash-completion/completions/cryptoframe"
    completion = command(commands, example, _completion, engine=False, json=False)
    completion.add_argument("shell", choices=shtab.SUPPORTED_SHELLS)
    return parser


def _completion(options: Namespace) -> None:
    """Print a shell's completion script."""
    _mark_files(parser := _parser())
    write(shtab.complete(parser, options.shell))


def _mark_files(parser: ArgumentParser) -> None:
    """Tell shtab which arguments are the names of files."""
    for action in parser._actions:
        if action.metavar in ("FILE", "FOLDER", "PATH", "REQUEST"):
            vars(action)["complete"] = shtab.FILE
        for subcommand in action.choices.values() if isinstance(action, _SubParsersAction) else ():
            _mark_files(subcommand)


def _run(parser: Parser, arguments: list[str]) -> int:
    _prepare_streams()
    options = parser.parse_args(arguments)
    if not hasattr(options, "run"):
        parser.exit(_USAGE, parser.format_help())
    if getattr(options, "engine", None):
        options.engine = completed_uri(options)
    try:
        with interruptible():
            status: int = options.run(options) or 0
        write("")
    except (cf.Error, OSError) as error:
        warn(message := message_of(error))
        if getattr(options, "json", False):
            with suppress(cf.Error):
                report(options, {"error": type(error).__name__, "message": message})
        return _FAILED
    except KeyboardInterrupt:
        warn("interrupted")
        return INTERRUPTED
    finally:
        _drop_unwritable_output()
    return status


def _prepare_streams() -> None:
    """Stand in for a closed stream, so that writing to it fails like any other write."""
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may not fit the locale's encoding
        sys.stdout.reconfigure(errors="backslashreplace")


def _drop_unwritable_output() -> None:
    """Discard output that cannot be written, or Python would retry at exit and fail again."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
