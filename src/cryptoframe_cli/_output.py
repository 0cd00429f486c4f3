"""What the commands print: plain text for people, or JSON."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import cryptoframe as cf
from cryptoframe._algorithms import key_type
from cryptoframe_engines._common import tables

FORMAT = 1

# The library's hints name its own arguments. These replace them, by `Error.needs`.
_HINTS = {
    "allow_weak": "it needs --allow-weak",
    "overwrite": "choose another name, or add --force",
    "store": "use a token, or --engine software:dir=PATH",
    "extractable": "only a key that was made with --extractable can be exported",
    "mechanism": "choose another with --hash",
    "key": "name the key with --label or --id",
    "label": "`cryptoframe list keys` shows each key's label and id",
}


def show(*lines: str) -> None:
    print(*map(tables.printable, lines), sep="\n", flush=True)


def report(options: Namespace, result: Mapping[str, object], *lines: str) -> None:
    """Print `result` if the user asked for JSON, and otherwise `lines`."""
    if options.json:
        print(json.dumps({"format": FORMAT, **result}, indent=2))
    elif lines:
        show(*lines)


def complain(options: Namespace, error: Exception) -> None:
    print(f"cryptoframe: {tables.printable(message_of(error))}", file=sys.stderr)
    if getattr(options, "json", False):
        report(options, {"error": type(error).__name__, "message": message_of(error)})


def message_of(error: Exception) -> str:
    if isinstance(error, cf.Error) and error.needs in _HINTS:
        return f"{error.problem}; {_HINTS[error.needs]}"
    return str(error)


def table(rows: Sequence[Mapping[str, object]], *columns: str) -> list[str]:
    return tables.table(columns, ([row[name] for name in columns] for row in rows))


def described(key: cf.Key) -> dict[str, str | None]:
    kind = type(key).__name__.removesuffix("Key").lower()
    return {"label": key.label, "id": key.id.hex(), "kind": kind, "type": key_type(key.spec)}


@contextmanager
def progress(verb: str, source: Path | BinaryIO) -> Iterator[Callable[[int], None] | None]:
    """Show a bar if standard error is a terminal. Yields a function that takes the bytes done."""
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
