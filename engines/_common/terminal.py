"""What the commands share: naming an engine, and getting secrets without putting them in `ps`."""

import argparse
import getpass
import os
import re
import sys
from pathlib import Path
from typing import Any, NoReturn

import cryptoframe as cf
from cryptoframe import provider

PIN_VARIABLE = "CRYPTOFRAME_PIN"


class Parser(argparse.ArgumentParser):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        options["allow_abbrev"] = False
        super().__init__(*arguments, **options)

    def error(self, message: str) -> NoReturn:
        """After a mistyped flag, argparse quotes the spec that follows it."""
        super().error(re.sub(r"(?i)(pin|pin[-_]value|password)=\S*", r"\1=...", message))


def add_engine_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--engine",
        metavar="SPEC",
        help="a spec, or a name from the configuration file (default: as for cf.open())",
    )
    parser.add_argument(
        "--pin-file",
        metavar="FILE",
        help="holds the token's PIN or the store's password (default: CRYPTOFRAME_PIN, or ask)",
    )
    parser.add_argument(
        "--allow-weak", action="store_true", help="permit short keys and SHA-1 signatures"
    )


def open_engine(options: argparse.Namespace) -> cf.Engine:
    """The engine that the options of `add_engine_options` name."""
    # A pipe can be read only once, and a metaslot may ask several times.
    from_file = read_secret(options.pin_file) if options.pin_file is not None else None

    def ask(what: str) -> str | None:
        return from_file or _typed_or_set(what, PIN_VARIABLE)

    weak = {"allow_weak": True} if options.allow_weak else {}
    try:
        return cf.open(options.engine, ask_secret=ask, **weak)
    except cf.AuthenticationFailed as error:
        problem, _, advice = str(error).partition("; give ")
        if not advice:
            raise
        raise cf.AuthenticationFailed(
            f"{problem}; give --pin-file FILE, set {PIN_VARIABLE}, or run this in a terminal"
        ) from None


def secret(what: str, file: str | None, variable: str) -> str:
    """From the one line of `file`, else from the environment, else from the terminal."""
    answer = _typed_or_set(what, variable) if file is None else read_secret(file)
    if answer is None:
        raise cf.AuthenticationFailed(f"{what} is needed: give its file, or set {variable}")
    return answer


def read_secret(file: str) -> str:
    return provider.read_secret(Path(file), "the secret's file").decode(errors="surrogateescape")


def _typed_or_set(what: str, variable: str) -> str | None:
    if variable in os.environ:
        if not os.environ[variable]:
            raise cf.InvalidInput(f"{variable} is set but empty; give it a value, or unset it")
        return os.environ[variable]
    if not (sys.stdin and sys.stdin.isatty()) and not sys.stderr.isatty():
        return None
    try:
        return getpass.getpass(f"Enter {what}: ")
    except EOFError:
        raise cf.AuthenticationFailed(f"{what} was not entered") from None
