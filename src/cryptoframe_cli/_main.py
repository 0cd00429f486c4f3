"""Parse the arguments, run the command, and turn its outcome into an exit status."""

import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

import cryptoframe as cf
from cryptoframe_engines._common.terminal import Parser

from . import (
    _backup,
    _certificates,
    _doctor,
    _encryption,
    _keys,
    _listing,
    _signatures,
    _tokens,
    serve,
)
from ._interrupts import INTERRUPTED, interruptible
from ._output import complain, warn, write
from ._token_access import completed_uri

_FAILED, _USAGE = 1, 2
_GROUPS = _listing, _doctor, _tokens, _keys, _backup, _certificates, _signatures, _encryption, serve


def main(arguments: Sequence[str] | None = None) -> int:
    parser = Parser(
        prog="cryptoframe",
        description="Manage tokens, keys and certificates, and sign and encrypt files.",
        epilog="No token yet? `cryptoframe token dev` makes one."
        " To time an engine: python -m engines.bench",
    )
    parser.add_argument("--version", action="version", version=version("cryptoframe"))
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for group in _GROUPS:
        group.add_commands(commands)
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
    """Python would try again at exit, print a second error, and change the exit status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
