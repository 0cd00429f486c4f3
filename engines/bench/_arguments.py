"""Types of command-line argument."""

import argparse
from collections.abc import Callable


def count(most: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if text.strip().isdecimal() and 1 <= int(text) <= most:
            return int(text)
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to {most}")

    return convert


def list_of(item: Callable[[str], int]) -> Callable[[str], list[int]]:
    return lambda text: list(dict.fromkeys(map(item, text.strip().rstrip(",").split(","))))
