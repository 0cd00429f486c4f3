"""Print the public names, signatures, engine options and command flags, one to a line.

python scripts/public_api.py > tests/public_api/current.txt
"""

import argparse
import dataclasses
import importlib
import inspect
import runpy
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.metadata import distribution
from unittest import mock

import cryptoframe as cf

MODULES = "cryptoframe", "cryptoframe.provider", "cryptoframe.testing"
COMMANDS = "cryptoframe_cli", "engines.bench", "engines.bench.https", "engines.mau"
LITERALS = int, float, str, bytes, type(None)
MADE_BY_THE_LIBRARY = cf.Engine, cf.Key, cf.Stream  # so their constructors are private


def signature(function: Callable[..., object]) -> str:
    """Return the parameters, with no annotations and `...` for a default that is no literal."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a built-in constructor
        return ""
    plain = []
    for parameter in parameters:
        default = parameter.default
        if default is not parameter.empty and not isinstance(default, LITERALS):
            default = ...
        if parameter.name != "self":
            plain.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(plain)).replace("=Ellipsis", "=...")


def describe_class(name: str, cls: type) -> Iterator[str]:
    private = issubclass(cls, MADE_BY_THE_LIBRARY) and cls is not cf.Metaslot
    protocol = getattr(cls, "_is_protocol", False)
    yield name if private or protocol else name + signature(cls)
    for base in cls.__mro__[1:]:
        public = getattr(cf, base.__name__, None) is base or base.__module__ == "builtins"
        if public and base not in (object, BaseException):
            yield f"{name} < {base.__name__}"
    members = {each for base in cls.__mro__ if base.__module__ != "builtins" for each in vars(base)}
    if dataclasses.is_dataclass(cls):
        members |= {field.name for field in dataclasses.fields(cls)}
    for member in members:
        if member in ("__enter__", "__bool__") or not member.startswith("_"):
            value = getattr(cls, member, None)
            is_method = inspect.isfunction(value) or inspect.ismethod(value)
            yield f"{name}.{member}" + (signature(value) if value and is_method else "")


def describe_module(name: str) -> Iterator[str]:
    module = importlib.import_module(name)
    for member in module.__all__:
        value = getattr(module, member)
        if inspect.isclass(value):
            yield from describe_class(f"{name}.{member}", value)
        else:
            yield f"{name}.{member}" + (signature(value) if callable(value) else "")


def describe_parser(command: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    yield command
    position = 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from describe_parser(f"{command} {name}", subparser)
        elif not isinstance(action, argparse._HelpAction):
            position += not action.option_strings
            required = action.required and action.nargs != "*"
            for flag in action.option_strings or [f"argument {position}"]:
                value = " VALUE" if action.option_strings and action.nargs != 0 else ""
                yield f"{command}: {flag}{value}{' required' if required else ''}"


def describe_command(module: str) -> Iterator[str]:
    """Run the command as far as its parser."""
    parse = mock.create_autospec(argparse.ArgumentParser.parse_args, side_effect=SystemExit)
    ways = {"parse_known_args": parse, "parse_known_intermixed_args": parse}
    with mock.patch.multiple(argparse.ArgumentParser, **ways), suppress(SystemExit):
        runpy.run_module(module, run_name="__main__")
    return describe_parser(f"python -m {module}", parse.call_args.args[0])


def main() -> None:
    lines = [line for module in MODULES for line in describe_module(module)]
    lines += [line for module in COMMANDS for line in describe_command(module)]
    for point in distribution("cryptoframe").entry_points.select(group="cryptoframe.engines"):
        lines.append(f"engine {point.name}{signature(point.load())}")
    print(*sorted(lines), sep="\n")


if __name__ == "__main__":
    main()
