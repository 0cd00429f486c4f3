"""What the commands share: naming an engine, and getting secrets without showing them in `ps`."""

import argparse
import getpass
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

import cryptoframe as cf
from cryptoframe import provider

from .tables import printable

PIN_VARIABLE = "CRYPTOFRAME_PIN"

_SECRET_FLAG = re.compile(r"--(?:[a-z]+-)*(?:pin|password)(?==|$)")


class Parser(argparse.ArgumentParser):
    """A parser that takes no abbreviations, and whose errors never show a secret."""

    _arguments: Iterable[str] = ()

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options["allow_abbrev"] = False
        super().__init__(*arguments, **options)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self._arguments = list(sys.argv[1:] if args is None else args)
        for flag in filter(None, map(_SECRET_FLAG.match, self._arguments)):
            self.error(
                f"there is no {flag[0]}, since other users can read a command line;"
                " give the secret in a file"
            )
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        """Cut short any spec that argparse quotes: even a malformed one may hold a PIN."""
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


def open_engine(options: argparse.Namespace) -> cf.Engine:
    """Open the engine that the options of `add_engine_options` name."""
    # A pipe can be read only once, and a metaslot may ask several times.
    from_file = read_secret(options.pin_file) if options.pin_file is not None else None
    unanswered = []

    def ask(what: str) -> str | None:
        if (answer := from_file or _typed_or_set(what, PIN_VARIABLE)) is None:
            unanswered.append(what)
        return answer

    weak = {"allow_weak": True} if options.allow_weak else {}
    try:
        return cf.open(options.engine, ask_secret=ask, **weak)
    except cf.AuthenticationFailed:
        if not unanswered:
            raise
        raise _missing(unanswered[-1], PIN_VARIABLE) from None


def secret(what: str, file: str | None, variable: str) -> str:
    """Read the one line of `file`, else the environment's `variable`, else ask at the terminal."""
    answer = _typed_or_set(what, variable) if file is None else read_secret(file)
    if answer is None:
        raise _missing(what, variable)
    return answer


def read_secret(file: str) -> str:
    return provider.read_secret(Path(file), "the secret's file").decode(errors="surrogateescape")


def _missing(what: str, variable: str) -> cf.AuthenticationFailed:
    flag = variable.removeprefix("CRYPTOFRAME").lower().replace("_", "-")
    hint = f"give -{flag}-file FILE, set {variable}, or run this in a terminal"
    return cf.AuthenticationFailed(f"{what} is needed", hint=hint)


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
