"""What the commands print: plain text for people, or JSON."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from rich.cells import cell_len

import cryptoframe as cf

FORMAT = 1

# The library's advice names its own arguments.
_AS_FLAGS = {
    "an engine opened with allow_weak=True": "--allow-weak",
    "ask to overwrite it": "add --force",
    "keys() lists what it has": "`cryptoframe list keys` shows what it has",
    "choose from keys()": "choose one of",
    "software:dir=PATH or persistent=False": "or --engine software:dir=PATH",
    "give the key itself": "give --label or --id",
}


def report(options: argparse.Namespace, result: dict[str, Any], *lines: str) -> int:
    if options.json:
        print(json.dumps({"format": FORMAT, **result}, indent=2))
    else:
        for line in lines:
            print(printable(line))
    return 0


def complain(options: argparse.Namespace, error: Exception) -> None:
    if getattr(options, "json", False):
        report(options, {"error": type(error).__name__, "message": message_of(error)})
    print(f"cryptoframe: {printable(message_of(error))}", file=sys.stderr)


def message_of(error: Exception) -> str:
    message = str(error)
    for argument, flag in _AS_FLAGS.items():
        message = message.replace(argument, flag)
    return message


def table(rows: Sequence[dict[str, Any]], *columns: str) -> list[str]:
    """Never wrapped or cut, so that a spec or an id can be copied from it."""
    cells = [[name.replace("_", " ") for name in columns]]
    cells += [[_cell(row[name]) for name in columns] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True)).rstrip()
        for row in cells
    ]


def printable(text: str) -> str:
    """A label comes from a token or a file, and must not be able to steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def described(key: cf.Key) -> dict[str, Any]:
    kind = type(key).__name__.removesuffix("Key").lower()
    return {"label": key.label, "id": key.id.hex(), "kind": kind, "type": type_name(key.spec)}


def type_name(spec: Any) -> str:
    """As `generate` takes it."""
    if isinstance(spec, cf.Ed25519):
        return "ed25519"
    prefixes = {cf.EC: "p", cf.DH: "ffdh", cf.HMACKey: "hmac"}
    return f"{prefixes.get(type(spec), type(spec).__name__.lower())}{spec.bits}"


@contextmanager
def progress(verb: str, source: Path | BinaryIO) -> Iterator[Callable[[int], None] | None]:
    """A bar on standard error, if that is a terminal. It is told how many bytes are done."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console
    from rich import progress as bars

    total = None
    with suppress(OSError):
        total = os.stat(source if isinstance(source, Path) else source.fileno()).st_size or None  # noqa: PTH116
    sizes = bars.DownloadColumn(), bars.TransferSpeedColumn(), bars.TimeRemainingColumn()
    stderr = console.Console(stderr=True)
    with bars.Progress(verb, bars.BarColumn(), *sizes, console=stderr, transient=True) as bar:
        task = bar.add_task(verb, total=total)
        yield lambda done: bar.update(task, completed=done)


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else printable(str(value))
