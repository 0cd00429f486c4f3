"""What the commands share: naming an engine, and getting secrets without showing them in `ps`."""

import argparse
import getpass
import math
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import cryptoframe as cf
from cryptoframe import provider

from .tables import printable

PIN_VARIABLE = "CRYPTOFRAME_PIN"
ENGINE_FLAGS = ("allow_weak", "call_timeout")

_SECRET_FLAG = re.compile(r"--(?:[a-z]+-)*(?:pin|password)(?==|$)")


class Parser(argparse.ArgumentParser):
    """A parser that takes no abbreviations, and whose errors never show a secret."""

    _arguments: Iterable[str] = ()

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options["allow_abbrev"] = False
        super().__init__(*arguments, **options)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self._screen(args)
        return super().parse_known_args(args, namespace)

    def parse_known_intermixed_args(self, args: Any = None, namespace: Any = None) -> Any:
        self._screen(args)  # in later Pythons, this does not go through `parse_known_args`
        return super().parse_known_intermixed_args(args, namespace)

    def _screen(self, arguments: Iterable[str] | None) -> None:
        self._arguments = list(sys.argv[1:] if arguments is None else arguments)
        for flag in filter(None, map(_SECRET_FLAG.match, self._arguments)):
            self.error(
                f"there is no {flag[0]}, since other users can read a command line;"
                " give the secret in a file"
            )

    def error(self, message: str) -> NoReturn:
        """Exit with the message, less the values of any spec in it, which may hold a PIN."""
        for argument in sorted(self._arguments, key=len, reverse=True):
            spec = re.sub(r"^--[\w-]+=", "", argument)
            name, equals, _ = spec.partition("=")
            for quoted in (spec, repr(spec)[1:-1]) if equals and name else ():
                message = message.replace(quoted, f"{name}=...")
        super().error(message)


def add_engine_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("engine")
    group.add_argument(
        "--engine",
        metavar="SPEC",
        help="a spec, or a name from the configuration file (default: CRYPTOFRAME_ENGINE)",
    )
    group.add_argument(
        "--pin-file",
        metavar="FILE",
        help=f"holds the token's PIN or the store's password (default: {PIN_VARIABLE}, or ask)",
    )
    group.add_argument(
        "--allow-weak", action="store_true", help="permit short keys and SHA-1 signatures"
    )
    add_call_timeout(group)


def add_call_timeout(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--call-timeout",
        metavar="SECONDS",
        type=_seconds,
        help="give up on any call to the engine that takes longer (default: wait)",
    )


def open_engine(options: argparse.Namespace) -> cf.Engine:
    """Open the engine that the options of `add_engine_options` name."""
    return open_spec(options.engine, options.pin_file, PIN_VARIABLE, options)


def open_spec(
    spec: str | None, pin_file: str | None, variable: str, options: argparse.Namespace
) -> cf.Engine:
    """Open a spec. Its PIN comes from `pin_file`, else from `variable`, else from a prompt."""
    # A pipe can be read only once, and a metaslot may ask several times.
    from_file = read_secret(pin_file) if pin_file is not None else None

    def ask(what: str) -> str | None:
        return from_file or _typed_or_set(what, variable)

    given = {name: value for name in ENGINE_FLAGS if (value := getattr(options, name))}
    try:
        return cf.open(spec, ask_secret=ask, **given)
    except cf.AuthenticationFailed as error:
        if error.needs not in ("pin", "password"):
            raise
        raise _missing(error.problem, variable) from None


def secret(what: str, file: str | None, variable: str) -> str:
    """Read the one line of `file`, else the environment's `variable`, else ask at the terminal."""
    answer = _typed_or_set(what, variable) if file is None else read_secret(file)
    if answer is None:
        raise _missing(f"{what} is needed", variable)
    return answer


def read_secret(file: str) -> str:
    return provider.read_secret(Path(file), "the secret's file").decode(errors="surrogateescape")


def _missing(problem: str, variable: str) -> cf.AuthenticationFailed:
    flag = variable.removeprefix("CRYPTOFRAME").lower().replace("_", "-")
    hint = f"give -{flag}-file FILE, set {variable}, or run this in a terminal"
    return cf.AuthenticationFailed(problem, hint=hint)


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(text)) < math.inf:
            return seconds
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds over 0")


def _typed_or_set(what: str, variable: str) -> str | None:
    if variable in os.environ:
        if not os.environ[variable]:
            raise cf.InvalidInput(f"{variable} is set but empty; give it a value, or unset it")
        return os.environ[variable]
    if not any(stream and stream.isatty() for stream in (sys.stdin, sys.stderr)):
        return None
    try:
        return getpass.getpass(f"Enter {printable(what)}: ")
    except EOFError:
        raise cf.AuthenticationFailed(f"{what} was not entered") from None
