"""The arguments that several commands have, and the engine and key that they name."""

import argparse
import os
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias
from urllib.parse import quote

import cryptoframe as cf
from cryptoframe import tools
from cryptoframe.provider import algorithms
from cryptoframe_engines._common.terminal import positive

from . import _files, _prompts

Commands: TypeAlias = "argparse._SubParsersAction[Any]"

KEY_OPTIONS = {"object", "id", "type"}
PIN_OPTIONS = {"pin", "pin_value", "pin_source"}
_ENGINE_FLAGS = ("allow_weak", "call_timeout")
_MODULE_OPTIONS = {"module", "module_path", "module_name", "server_address"}
_USAGE = sorted({word for each in algorithms() for word in tools.family_of(each.spec).full_usage})


def command(
    commands: Commands,
    example: str,
    run: Callable[[Namespace], int | None],
    *,
    engine: bool = True,
    json: bool = True,
) -> ArgumentParser:
    """Add a command. `run` returns the exit status, or None for success.

    The help shows `run`'s docstring, and `example`, whose first word is the command's name.
    """
    parser = _add_parser(commands, example, run.__doc__)
    parser.set_defaults(run=run, parser=parser, public_key=None)
    if engine:
        flags = parser.add_argument_group("engine")
        text = "a spec, or a name from the configuration file (default: CRYPTOFRAME_ENGINE)"
        flags.add_argument("--engine", metavar="SPEC", help=text)
        _prompts.add_secret_file(flags, "pin", "the token's PIN or the store's password")
        text = "permit short keys and SHA-1 signatures"
        flags.add_argument("--allow-weak", action="store_true", help=text)
        add_call_timeout(flags)
    if json:
        parser.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def group(commands: Commands, example: str, summary: str) -> Commands:
    """Add a command that has commands of its own."""
    return _add_parser(commands, example, summary).add_subparsers(title="commands", required=True)


def _add_parser(commands: Commands, example: str, summary: str | None) -> ArgumentParser:
    name, _, arguments = example.partition(" ")
    parser: ArgumentParser = commands.add_parser(
        name,
        help=summary,
        description=summary,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.epilog = f"example:\n  {parser.prog} {arguments}".rstrip()
    return parser


def add_call_timeout(parser: argparse._ActionsContainer) -> None:
    text = "give up on any call to the engine that takes longer (default: wait)"
    parser.add_argument("--call-timeout", metavar="SECONDS", type=positive, help=text)


def add_key_name(parser: ArgumentParser, *, or_public_key: bool = False) -> None:
    parser.add_argument("--label", help="the key's label")
    parser.add_argument("--id", type=hexadecimal, metavar="HEX", help="the key's id")
    if or_public_key:
        text = "use this public key or certificate instead, in software unless --engine is given"
        parser.add_argument("--public-key", metavar="FILE", help=text)


def add_list(parser: ArgumentParser, flag: str, item: str, parse: Any, help: str) -> None:
    """Add a flag that takes items with commas between them, and may be repeated."""
    parser.add_argument(flag, metavar=f"{item},...", type=parse, action="extend", help=help)


def add_key_options(parser: ArgumentParser, *, extractable: bool = True) -> None:
    """Add the flags that say what a new key may do. `key_options` reads them."""
    text = f"what the key may do, out of {', '.join(_USAGE)}; default: all but wrap and unwrap"
    add_list(parser, "--usage", "USE", words(_USAGE), text)
    parser.add_argument(
        "--wrappable", action="store_true", help="let the key be wrapped and copied, never read"
    )
    if extractable:
        text = "let the key be exported in clear"
        parser.add_argument("--extractable", action="store_true", help=text)


def key_options(options: Namespace) -> dict[str, Any]:
    names = "label", "id", "usage", "wrappable", "extractable"
    return {"persistent": True, **{name: getattr(options, name) for name in names}}


def add_output(parser: ArgumentParser, default: str) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help=f"default: {default}")
    parser.add_argument("--force", action="store_true", help="overwrite the output if it exists")


def key_spec(text: str) -> cf.KeySpec:
    try:
        return tools.spec_named(text)
    except cf.InvalidInput as error:
        raise ArgumentTypeError(f"{error}, or a spelling such as P-256") from None


def hexadecimal(text: str) -> bytes:
    """Parse an id in any form that tools print: 0102, 0x0102, 01:02, %01%02 or a UUID."""
    try:
        return bytes.fromhex(re.sub("^0x|^mrk-|[:%-]", "", text.strip().lower()))
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not pairs of hexadecimal digits") from None


def words(choices: Collection[str]) -> Callable[[str], list[str]]:
    """Return a parser for a list of these words, separated by commas or spaces."""

    def parse(text: str) -> list[str]:
        found = text.lower().replace(",", " ").split()
        for word in found or [""]:
            if word not in choices:
                raise ArgumentTypeError(f"{word!r} is not one of {', '.join(choices)}")
        return found

    return parse


def names_key(options: Namespace) -> bool:
    """Return whether a flag, or the engine's URI, names a key."""
    if options.label is not None or options.id is not None:
        return True
    return not tools.resolve(options.engine, {}).options.keys().isdisjoint(("object", "id"))


def require_name(options: Namespace, *, or_uri: bool = False) -> None:
    """Require --label or --id. Call this before opening the engine, so no PIN is typed in vain."""
    if options.label is None and options.id is None and not (or_uri and names_key(options)):
        options.parser.error("name the key with --label or --id")


def open_engine(options: Namespace, flag: str = "engine", pin: str = "pin") -> cf.Engine:
    """Open the engine that a flag names. If its spec lacks a PIN, get the secret named `pin`."""
    ask = partial(_prompts.secret, options, pin)
    if getattr(options, f"{pin}_file") is not None:
        ask("")  # a bad file is an error even if no PIN is needed
    given = {name: value for name in _ENGINE_FLAGS if (value := getattr(options, name))}
    try:
        return cf.open(getattr(options, flag), ask_secret=ask, **given)
    except cf.AuthenticationFailed as error:
        if error.needs not in ("pin", "password"):
            raise
        raise _prompts.missing_secret(pin, error.problem) from None


@contextmanager
def opened_key(options: Namespace) -> Iterator[Any]:
    """Open the engine, and yield the key that the options name."""
    if options.public_key is None:
        require_name(options, or_uri=True)
        with open_engine(options) as engine:
            yield engine.find_key(label=options.label, id=options.id)
    elif options.label is not None or options.id is not None:
        options.parser.error("give --public-key, or --label and --id, not both")
    else:
        options.engine = options.engine or "software"
        with open_engine(options) as engine:
            yield engine.import_key(_files.read_key(options.public_key))


def completed_uri(options: Namespace) -> str:
    """Return --engine, with the default engine's module, PIN and options if it is a bare key URI.

    A key's URI names no module. It is completed only if it names the default engine's token.
    """
    spec: str = options.engine
    try:
        uri, default = tools.resolve(spec, {}), tools.resolve(None, {})
    except cf.Error:
        return spec
    if not (
        uri.name == default.kind == "pkcs11"
        and uri.options.keys().isdisjoint(_MODULE_OPTIONS)
        and uri.options.get("token", "") == default.options.get("token")
    ):
        return spec
    skipped = {*uri.options, *KEY_OPTIONS}
    if not PIN_OPTIONS.isdisjoint(uri.options) or getattr(options, "pin_file", None):
        skipped |= PIN_OPTIONS
    skipped |= {flag for flag in _ENGINE_FLAGS if getattr(options, flag, None)}
    added = (
        f"{name}={quote(os.fsencode(','.join(value) if isinstance(value, list) else str(value)))}"
        for name, value in default.options.items()
        if name not in skipped
    )
    return spec.strip() + ("&" if "?" in spec else "?") + "&".join(added)
