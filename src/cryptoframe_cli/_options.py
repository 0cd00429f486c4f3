"""The arguments that several commands have, and the keys and files that they name."""

import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias

import cryptoframe as cf
from cryptoframe._algorithms import spec_named
from cryptoframe._integrations.user_files import reading
from cryptoframe._util.files import output_path, require_writable
from cryptoframe_engines._common.terminal import add_engine_options, open_engine

if TYPE_CHECKING:
    from argparse import _SubParsersAction

Commands: TypeAlias = "_SubParsersAction[Any]"
STANDARD_STREAM = "-"


def command(
    commands: Commands,
    name: str,
    summary: str,
    run: Callable[[Namespace], int | None],
    *,
    engine: bool = True,
) -> ArgumentParser:
    """Add a command. `run` returns the exit status, or None for success."""
    parser: ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(run=run, parser=parser, public_key=None)
    if engine:
        add_engine_options(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def add_key_name(parser: ArgumentParser, *, or_public_key: bool = False) -> None:
    parser.add_argument("--label", help="the key's label")
    parser.add_argument("--id", type=hexadecimal, metavar="HEX", help="the key's id")
    if or_public_key:
        parser.add_argument(
            "--public-key",
            metavar="FILE",
            help="a public key or certificate instead; used in software unless --engine is given",
        )


def add_output(parser: ArgumentParser, default: str) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help=f"default: {default}")
    parser.add_argument("--force", action="store_true", help="overwrite the output if it exists")


def key_spec(text: str) -> cf.KeySpec:
    try:
        return spec_named(text)
    except cf.InvalidInput as error:
        raise ArgumentTypeError(f"{error}, or a spelling such as P-256") from None


def hexadecimal(text: str) -> bytes:
    """Parse an id, also as other tools print it: 0x0102, 01:02 or %01%02."""
    try:
        return bytes.fromhex(re.sub("^0x|[:%]", "", text.strip().lower()))
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not pairs of hexadecimal digits") from None


def names_key(options: Namespace) -> bool:
    return options.label is not None or options.id is not None


def require_key_name(options: Namespace) -> None:
    """Check this before the engine is opened, so that nobody types a PIN in vain."""
    if options.public_key is not None:
        if names_key(options):
            options.parser.error("give --public-key, or --label and --id, not both")
        options.engine = options.engine or "software"
    elif not names_key(options):
        options.parser.error("name the key with --label or --id")


@contextmanager
def opened_key(options: Namespace) -> Iterator[Any]:
    """Open the engine, and yield the key that the options name."""
    require_key_name(options)
    with open_engine(options) as engine:
        if options.public_key is not None:
            yield engine.import_key(key_file(options.public_key))
        else:
            yield engine.find_key(label=options.label, id=options.id)


def output_file(options: Namespace, suffix: str = "") -> Path:
    """Return --output, or else the input's name with this suffix, once it is known to be free."""
    if options.output is None and options.file == STANDARD_STREAM:
        options.parser.error("with the file on standard input, give --output")
    output = output_path(options.file + suffix if options.output is None else options.output)
    with suppress(OSError):
        if output.samefile("/dev/stdin" if options.file == STANDARD_STREAM else options.file):
            raise cf.InvalidInput(f"{output} is the input; choose another name for the output")
    require_writable(output, options.force)
    return output


def key_file(name: str) -> bytes:
    from cryptoframe._formats.keys import MAX_FILE_BYTES  # pyca's X.509 is slow to import

    return small_file(name, MAX_FILE_BYTES, "a key file")


def small_file(name: str, limit: int, what: str) -> bytes:
    with reading(source(name), None) as read:
        content = read(limit + 1)
    if len(content) > limit:
        raise cf.InvalidInput(f"{name} is over {limit:,} bytes, the limit for {what}")
    return content


def source(name: str) -> Path | BinaryIO:
    if name != STANDARD_STREAM:
        return Path(name)
    if sys.stdin is None:
        raise cf.InvalidInput("standard input is closed")
    return sys.stdin.buffer
