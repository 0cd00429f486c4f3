"""The files that commands read and write."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import cryptoframe as cf
from cryptoframe import tools
from cryptoframe.provider import Certificate

STANDARD_STREAM = "-"


def require_free_output(options: Namespace) -> None:
    """Check, before any work is done, that --output can be written."""
    if options.output not in (None, STANDARD_STREAM):
        tools.require_writable(tools.output_path(options.output), options.force)


def refuse_terminal(options: Namespace, what: str) -> None:
    if options.output in (None, STANDARD_STREAM) and sys.stdout.isatty() and not options.json:
        options.parser.error(f"{what} is binary, so give --output")


def output_file(options: Namespace, suffix: str = "") -> Path:
    """Return --output, or else the input's name with this suffix, once it is known to be free."""
    if options.output is None and options.file == STANDARD_STREAM:
        options.parser.error("with the file on standard input, give --output")
    output = tools.output_path(options.file + suffix if options.output is None else options.output)
    with suppress(OSError):
        if output.samefile("/dev/stdin" if options.file == STANDARD_STREAM else options.file):
            raise cf.InvalidInput(f"{output} is the input; choose another name for the output")
    tools.require_writable(output, options.force)
    return output


def source(name: str) -> Path | BinaryIO:
    if name != STANDARD_STREAM:
        return Path(name)
    if sys.stdin is None:
        raise cf.InvalidInput("standard input is closed")
    return sys.stdin.buffer


def read_small(name: str, what: str, limit: int = tools.MAX_FILE_BYTES) -> bytes:
    with tools.reading(source(name), None) as read:
        content = read(limit + 1)
    if len(content) > limit:
        raise cf.InvalidInput(f"{name} is over {limit:,} bytes, the limit for {what}")
    return content


def read_key(name: str) -> bytes:
    return read_small(name, "a key file")


def read_certificates(name: str) -> list[Certificate]:
    content = read_small(name, "certificates")
    with named_in_errors(name):
        try:
            return tools.load_certificates(content)
        except cf.AuthenticationFailed:
            hint = "`cryptoframe import` reads a PKCS#12 file, with its certificates"
            raise cf.InvalidInput("the file is encrypted", hint=hint) from None


@contextmanager
def named_in_errors(name: object) -> Iterator[None]:
    """Put the file's name before the message of any error about its content."""
    try:
        yield
    except cf.Error as error:
        kind = cf.Unsupported if isinstance(error, cf.Unsupported) else cf.InvalidInput
        raise kind(f"{name}: {error.problem}", hint=error.hint, needs=error.needs) from None
