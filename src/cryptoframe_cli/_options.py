"""The arguments that several commands have."""

import argparse
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import cryptoframe as cf
from cryptoframe._integrations.user_files import reading
from cryptoframe_engines._common.terminal import add_engine_options

Commands = Any
"""What argparse's `add_subparsers` returns."""

STANDARD_STREAM = "-"


def command(
    commands: Commands,
    name: str,
    summary: str,
    run: Callable[[argparse.Namespace], int],
    *,
    engine: bool = True,
) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(run=run, parser=parser)
    if engine:
        add_engine_options(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def add_key_name(parser: argparse.ArgumentParser, *, or_public_key: bool = False) -> None:
    parser.add_argument("--label", help="the key's label")
    parser.add_argument("--id", type=_hexadecimal, metavar="HEX", help="the key's id")
    if or_public_key:
        parser.add_argument(
            "--public-key",
            metavar="FILE",
            help="a public key or certificate instead; used in software unless --engine is given",
        )


def add_output(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help=f"default: {default}")
    parser.add_argument("--force", action="store_true", help="overwrite the output if it exists")


def require_key_name(options: argparse.Namespace) -> None:
    """Before the engine is opened, and anybody is asked for a PIN."""
    named = options.label is not None or options.id is not None
    if getattr(options, "public_key", None) is not None:
        if named:
            options.parser.error("give --public-key, or --label and --id, not both")
        options.engine = options.engine or "software"
    elif not named:
        options.parser.error("name the key with --label or --id")


def named_key(engine: cf.Engine, options: argparse.Namespace) -> Any:
    if getattr(options, "public_key", None) is not None:
        return engine.import_key(key_file(options.public_key))
    return engine.find_key(label=options.label, id=options.id)


def key_file(name: str) -> bytes:
    from cryptoframe._formats.keys import MAX_FILE_BYTES  # it loads pyca's X.509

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


def _hexadecimal(text: str) -> bytes:
    """Also as other tools print it: 0x0102, 01:02 or %01%02."""
    try:
        return bytes.fromhex(re.sub("^0x|[:%]", "", text.strip().lower()))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not pairs of hexadecimal digits") from None
