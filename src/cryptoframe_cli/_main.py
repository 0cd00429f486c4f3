"""Parse the arguments, run the command, and turn its outcome into an exit status."""

import os
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version

import cryptoframe as cf
from cryptoframe_engines._common.terminal import Parser

from . import _doctor, _encryption, _keys, _listing, _signatures, serve
from ._output import complain

_FAILED, _INTERRUPTED = 1, 130


def main(arguments: Sequence[str] | None = None) -> int:
    parser = Parser(
        prog="cryptoframe",
        description="Look at engines, manage their keys, and sign and encrypt files.",
        epilog="To time an engine: python -m engines.bench",
    )
    parser.add_argument("--version", action="version", version=version("cryptoframe"))
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for group in (_listing, _doctor, _keys, _signatures, _encryption, serve):
        group.add_commands(commands)
    options = parser.parse_args(arguments)
    for name in (signal.SIGTERM, signal.SIGHUP):  # so that an unfinished file is still removed
        if signal.getsignal(name) == signal.SIG_DFL:
            signal.signal(name, signal.default_int_handler)
    try:
        status: int = options.run(options) or 0
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has had enough; Python would complain again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _FAILED
    except (cf.Error, OSError) as error:
        complain(options, error)
        return _FAILED
    except KeyboardInterrupt:
        print("cryptoframe: interrupted", file=sys.stderr)
        return _INTERRUPTED
    return status
