"""Asking the user to confirm, or to choose a secret."""

import sys
from argparse import ArgumentParser, Namespace

import cryptoframe as cf
from cryptoframe_engines._common.tables import printable
from cryptoframe_engines._common.terminal import secret

PASSWORD_VARIABLE = "CRYPTOFRAME_PASSWORD"


def add_password_file(parser: ArgumentParser) -> None:
    text = f"holds the key file's password (default: {PASSWORD_VARIABLE}, or ask)"
    parser.add_argument("--password-file", metavar="FILE", help=text)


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


def existing_secret(what: str, file: str | None, variable: str) -> bytes:
    return secret(what, file, variable).encode(errors="surrogateescape")


def new_secret(what: str, file: str | None, variable: str) -> bytes:
    """Get a secret that is being chosen. At a terminal, it must be typed twice."""
    if not (answer := existing_secret(what, file, variable)):
        raise cf.InvalidInput(f"{what} cannot be empty")
    if file is None and answer != existing_secret("it again", None, variable):
        raise cf.AuthenticationFailed("the two entries differ, so nothing was done")
    return answer
