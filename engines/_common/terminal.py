"""What the commands share: their parser, and the parsers of numbers."""

import argparse
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")

_SECRET_FLAG = re.compile(r"--(?:[a-z]+-)*(?:pin|password)(?==|$)")


class Parser(argparse.ArgumentParser):
    """A parser that takes no abbreviations, and whose errors never show a secret."""

    _arguments: Iterable[str] = ()

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options["allow_abbrev"] = False
        super().__init__(*arguments, **options)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self._screen(args)
        return super().parse_known_args(args, namespace)

    def parse_known_intermixed_args(self, args: Any = None, namespace: Any = None) -> Any:
        self._screen(args)  # in later Pythons, this does not go through `parse_known_args`
        return super().parse_known_intermixed_args(args, namespace)

    def _screen(self, arguments: Iterable[str] | None) -> None:
        self._arguments = list(sys.argv[1:] if arguments is None else arguments)
        for flag in filter(None, map(_SECRET_FLAG.match, self._arguments)):
            self.error(
                f"there is no {flag[0]}, since other users can read a command line;"
                " give the secret in a file"
            )

    def error(self, message: str) -> NoReturn:
        """Exit with the message, less the values of any spec in it, which may hold a PIN."""
        for argument in sorted(self._arguments, key=len, reverse=True):
            spec = re.sub(r"^--[\w-]+=", "", argument)
            name, equals, _ = spec.partition("=")
            for quoted in (spec, repr(spec)[1:-1]) if equals and name else ():
                message = message.replace(quoted, f"{name}=...")
        super().error(message)


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.strip().isdecimal() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a whole number from {least} to {most}"
            )
        return int(text)

    return parse


def positive(text: str) -> float:
    with suppress(ValueError):
        if 1e-9 <= float(text) <= 1e9:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number up to 1e9, such as 0.5")


def list_of(item: Callable[[str], T]) -> Callable[[str], list[T]]:
    return lambda text: list(dict.fromkeys(map(item, text.strip().rstrip(",").split(","))))
