"""What the commands share: naming an engine, and getting secrets without putting them in `ps`."""

import argparse
import codecs
import getpass
import os
import re
import sys
from pathlib import Path
from typing import Any, NoReturn

import cryptoframe as cf

_MOST_SECRET_BYTES = 4096


class Parser(argparse.ArgumentParser):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"allow_abbrev": False})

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
    extra: dict[str, Any] = {"allow_weak": True} if options.allow_weak else {}
    return cf.open(options.engine, **extra)


def secret(what: str, file: str | None, variable: str) -> str:
    """From the first line of `file`, else from the environment, else from the terminal."""
    if file is not None:
        return read_secret(file)
    if variable in os.environ:
        return os.environ[variable]
    if not sys.stdin.isatty():
        raise cf.AuthenticationFailed(f"{what} is needed: give its file, or set {variable}")
    return getpass.getpass(f"Enter {what}: ")


def read_secret(file: str) -> str:
    try:
        with Path(file).open("rb") as stream:
            content = stream.read(_MOST_SECRET_BYTES + 1)
    except OSError as error:
        raise cf.InvalidInput(f"cannot read {file}: {error.strerror}") from None
    if len(content) > _MOST_SECRET_BYTES:
        raise cf.InvalidInput(f"{file} is over {_MOST_SECRET_BYTES} bytes, so it is no secret")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if wide else "utf-8-sig", errors="surrogateescape")
    if not (line := re.split("[\r\n]", text)[0]):
        raise cf.InvalidInput(f"the first line of {file} is empty")
    return line
