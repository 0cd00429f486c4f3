"""Asking the user to confirm, or to choose a secret."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TypeVar

import cryptoframe as cf
from cryptoframe_engines._common.tables import printable
from cryptoframe_engines._common.terminal import secret

T = TypeVar("T")


def add_secret_file(parser: ArgumentParser, name: str, what: str) -> None:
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


def existing_secret(options: Namespace, name: str, what: str) -> bytes:
    """Get a secret from its file, its variable or the terminal. A file is read only once."""
    file = getattr(options, f"{name}_file")
    if file is None or name not in options:
        setattr(options, name, secret(what, file, f"CRYPTOFRAME_{name.upper()}"))
    return str(getattr(options, name)).encode(errors="surrogateescape")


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
