"""Parse the arguments, run the command, and turn its outcome into an exit status."""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

import cryptoframe as cf
from cryptoframe_engines._common.terminal import Parser

from ._interrupts import INTERRUPTED, interruptible
from ._options import completed_uri
from ._output import complain, warn, write

_FAILED, _USAGE = 1, 2

# To add a command, write a module with an `add_commands` function, and name the module here.
_COMMAND_MODULES = (
    "_listing",
    "_doctor.command",
    "_tokens",
    "_keys",
    "_wrapping",
    "_certificates.command",
    "_signatures",
    "_encryption",
    "serve.command",
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command that the arguments name, and return its exit status."""
    parser = Parser(
        prog="cryptoframe",
        description="Manage tokens, keys and certificates, and sign and encrypt files.",
        epilog="No token yet? `cryptoframe token dev` makes one."
        " To time an engine: python -m engines.bench",
    )
    parser.add_argument("--version", action="version", version=version("cryptoframe"))
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in _COMMAND_MODULES:
        import_module(f"{__package__}.{name}").add_commands(commands)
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
        complain(options, error)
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
