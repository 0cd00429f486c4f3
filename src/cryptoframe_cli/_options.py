"""The arguments that several commands have, and the keys and files that they name."""

import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias

import cryptoframe as cf
from cryptoframe._algorithms import FAMILIES, spec_named
from cryptoframe._config.resolution import ResolvedSpec, resolve
from cryptoframe._formats.limits import MAX_FILE_BYTES
from cryptoframe._integrations.user_files import reading
from cryptoframe._util.files import output_path, require_writable
from cryptoframe_engines._common.terminal import add_engine_options, open_engine

if TYPE_CHECKING:
    from argparse import _SubParsersAction

Commands: TypeAlias = "_SubParsersAction[Any]"
STANDARD_STREAM = "-"

_USAGE = sorted({word for family in FAMILIES.values() for word in family.full_usage})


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


def group(commands: Commands, name: str, summary: str) -> Commands:
    """Add a command that has commands of its own."""
    parser: ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    return parser.add_subparsers(title="commands", required=True)


def add_key_name(parser: ArgumentParser, *, or_public_key: bool = False) -> None:
    parser.add_argument("--label", help="the key's label")
    parser.add_argument("--id", type=hexadecimal, metavar="HEX", help="the key's id")
    if or_public_key:
        parser.add_argument(
            "--public-key",
            metavar="FILE",
            help="a public key or certificate instead; used in software unless --engine is given",
        )


def add_key_options(parser: ArgumentParser) -> None:
    """Add the flags that say what a new key may do. `key_options` reads them."""
    parser.add_argument(
        "--usage",
        metavar="USE,...",
        type=words(_USAGE),
        action="extend",
        help=f"what the key may do, out of {', '.join(_USAGE)};"
        " default: all that its type has, except wrap and unwrap",
    )
    parser.add_argument(
        "--wrappable", action="store_true", help="let it be wrapped and copied, but never read"
    )
    parser.add_argument("--extractable", action="store_true", help="let it be exported in clear")


def key_options(options: Namespace) -> dict[str, Any]:
    names = "label", "id", "usage", "wrappable", "extractable"
    return {"persistent": True, **{name: getattr(options, name) for name in names}}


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


def words(choices: Collection[str]) -> Callable[[str], list[str]]:
    """Return a parser for a list of these words, which commas or spaces separate."""

    def parse(text: str) -> list[str]:
        found = text.lower().replace(",", " ").split()
        for word in found or [""]:
            if word not in choices:
                raise ArgumentTypeError(f"{word!r} is not one of {', '.join(choices)}")
        return found

    return parse


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most}")
        return int(text)

    return parse


def resolved_engine(options: Namespace) -> ResolvedSpec:
    """Resolve --engine, or the default, to a kind of engine and its options, without opening it."""
    return resolve(options.engine, {})


def names_key(options: Namespace) -> bool:
    """Say whether a flag, or the engine's URI, names a key."""
    if options.label is not None or options.id is not None:
        return True
    return not resolved_engine(options).options.keys().isdisjoint(("object", "id"))


def require_name(options: Namespace) -> None:
    """Check this before the engine is opened, so that nobody types a PIN in vain."""
    if options.label is None and options.id is None:
        options.parser.error("name the key with --label or --id")


def require_key_name(options: Namespace) -> None:
    """As `require_name`, for an existing key, which the engine's URI may name instead."""
    if not names_key(options):
        require_name(options)


@contextmanager
def opened_key(options: Namespace) -> Iterator[Any]:
    """Open the engine, and yield the key that the options name."""
    if options.public_key is None:
        require_key_name(options)
        with open_engine(options) as engine:
            yield engine.find_key(label=options.label, id=options.id)
    elif options.label is not None or options.id is not None:
        options.parser.error("give --public-key, or --label and --id, not both")
    else:
        options.engine = options.engine or "software"
        with open_engine(options) as engine:
            yield engine.import_key(key_file(options.public_key))


def require_free_output(options: Namespace) -> None:
    """Check, before any work is done, that --output can be written."""
    if options.output not in (None, STANDARD_STREAM):
        require_writable(output_path(options.output), options.force)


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
