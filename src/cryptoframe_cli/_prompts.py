"""Asking the user to confirm, and getting secrets without showing them in `ps`."""

import getpass
import os
import sys
from argparse import ArgumentParser, Namespace, _ActionsContainer
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import cryptoframe as cf
from cryptoframe.provider import as_password, read_secret
from cryptoframe_engines._common.tables import printable

T = TypeVar("T")


def add_secret_file(parser: _ActionsContainer, name: str, what: str) -> None:
    """Add the flag for a secret. One named so_pin is in --so-pin-file or CRYPTOFRAME_SO_PIN."""
    text = f"holds {what} (default: CRYPTOFRAME_{name.upper()}, or ask)"
    parser.add_argument(f"--{name.replace('_', '-')}-file", metavar="FILE", help=text)


def add_yes(parser: ArgumentParser) -> None:
    parser.add_argument("--yes", action="store_true", help="do not ask first")


def require_confirmable(options: Namespace, what: str = "deleting") -> None:
    if not options.yes and not (sys.stdin and sys.stdin.isatty()):
        hint = "add --yes, or run this in a terminal"
        raise cf.InvalidInput(f"{what} cannot be undone", hint=hint)


def confirm(options: Namespace, question: str) -> None:
    if not options.yes:
        print(printable(f"{question} [y/N] "), end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise cf.Error("nothing was deleted")


def secret(options: Namespace, name: str, what: str) -> bytes | None:
    """Get a secret from its file, else its variable, else the terminal if there is one."""
    if (file := getattr(options, f"{name}_file")) is not None:
        if name not in options:  # a pipe can be read only once, and a metaslot may ask again
            setattr(options, name, read_secret(Path(file), "the secret's file"))
        return bytes(getattr(options, name))
    if (answer := os.environ.get(variable := f"CRYPTOFRAME_{name.upper()}")) == "":
        raise cf.InvalidInput(f"{variable} is set but empty; give it a value, or unset it")
    if answer is None and any(stream and stream.isatty() for stream in (sys.stdin, sys.stderr)):
        try:
            answer = getpass.getpass(f"Enter {printable(what)}: ")
        except EOFError:
            raise cf.AuthenticationFailed(f"{what} was not entered") from None
    return as_password(answer)


def missing_secret(name: str, problem: str) -> cf.AuthenticationFailed:
    ways = f"give --{name.replace('_', '-')}-file FILE, set CRYPTOFRAME_{name.upper()}"
    return cf.AuthenticationFailed(problem, hint=f"{ways}, or run this in a terminal")


def existing_secret(options: Namespace, name: str, what: str) -> bytes:
    if (answer := secret(options, name, what)) is None:
        raise missing_secret(name, f"{what} is needed")
    return answer


def new_secret(options: Namespace, name: str, what: str) -> bytes:
    """Get a secret that is being chosen. At a terminal, it must be typed twice."""
    if not (answer := existing_secret(options, name, what)):
        raise cf.InvalidInput(f"{what} cannot be empty")
    if answer != existing_secret(options, name, "it again"):
        raise cf.AuthenticationFailed("the two entries differ, so nothing was done")
    return answer


def with_password(options: Namespace, file: object, load: Callable[[bytes | None], T]) -> T:
    """Load a key file, and get its password only if it is encrypted."""
    try:
        return load(None)
    except cf.AuthenticationFailed:
        return load(existing_secret(options, "password", f"the password of {file}"))
