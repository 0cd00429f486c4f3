"""What the commands print: plain text for people, or JSON."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import cryptoframe as cf
from cryptoframe.provider import atomic_write
from cryptoframe.tools import key_type, output_path
from cryptoframe_engines._common import tables

from ._files import STANDARD_STREAM

T = TypeVar("T")

FORMAT = 1

# The library's hints name its own arguments. These replace them, by `Error.needs`.
_HINTS = {
    "allow_weak": "it needs --allow-weak",
    "overwrite": "choose another name, or add --force",
    "store": "use --engine software:dir=PATH, or a token: `cryptoframe token dev` makes one",
    "new_password": "give --pin-file FILE or set CRYPTOFRAME_PIN; to store keys unencrypted,"
    " add ;plain=true to the spec",
    "extractable": "only a key that was made with --extractable can be exported",
    "wrappable": "only a key that was made with --wrappable can be wrapped or copied",
    "usage": "--usage sets that when a key is made",
    "public_key": "give its public key or certificate with --public-key",
    "allow_final_try": "check the PIN, then add allow-final-try=true to the spec",
    "mechanism": "choose one with --hash or, for an RSA signature, --padding",
    "key": "name the key with --label or --id",
    "label": "`cryptoframe list keys` shows each key's label and id",
}


def write(content: str | bytes) -> None:
    """Write to standard output at once, so that a failure is reported and not lost at exit."""
    try:
        if isinstance(content, bytes):
            sys.stdout.buffer.write(content)
        else:
            sys.stdout.write(content)
        sys.stdout.flush()
    except OSError as error:
        raise cf.Error(f"cannot write to standard output: {error.strerror}") from None


def show(*lines: str) -> None:
    write("".join(f"{tables.printable(line)}\n" for line in lines))


def report(options: Namespace, result: Mapping[str, object], *lines: str) -> None:
    """Print `result` if the user asked for JSON, and otherwise `lines`."""
    if options.json:
        write(json.dumps({"format": FORMAT, **result}, indent=2) + "\n")
    else:
        show(*lines)


def report_change(options: Namespace, result: Mapping[str, object], *lines: str) -> None:
    """Report a change. If printing fails, the error says that the change was still made."""
    try:
        report(options, result, *lines)
    except cf.Error as error:
        raise cf.Error(f"{error}. The command itself succeeded: {lines[0]}") from None


def report_key(options: Namespace, verb: str, key: cf.Key) -> None:
    count = 0 if isinstance(key, cf.SecretKey) else len(key.certificates_der())
    result = {"engine": key.engine.name, "key": described(key), **details(key, count)}
    chain = f", with {tables.counted(count, 'certificate')}" if count else ""
    report_change(options, result, f"{verb} {in_words(key)}{chain}")


def deliver(
    options: Namespace, content: bytes, result: Mapping[str, object], note: str = ""
) -> None:
    """Put `content` in the file that --output names, or else on standard output."""
    if options.output not in (None, STANDARD_STREAM):
        with atomic_write(output_path(options.output), overwrite=options.force) as file:
            file.write(content)
        line = f"Wrote {options.output}" + (f": {note}" if note else "")
        report_change(options, {**result, "output": options.output}, line)
    elif options.json:
        report(options, {**result, "output": None})
    else:
        write(content)


def warn(message: str) -> None:
    with suppress(OSError):
        print(f"cryptoframe: {tables.printable(message)}", file=sys.stderr)


def message_of(error: Exception) -> str:
    if isinstance(error, cf.Error) and error.needs in _HINTS:
        return f"{error.problem}; {_HINTS[error.needs]}"
    if isinstance(error, cf.KeyExists) and error.hint:
        return f"{error.problem}; choose another, or rename that key"
    return str(error)


def table(rows: Sequence[Mapping[str, object]], *columns: str) -> list[str]:
    return tables.table(columns, ([row.get(name) for name in columns] for row in rows))


def described(key: cf.Key) -> dict[str, str | None]:
    kind = type(key).__name__.removesuffix("Key").lower()
    return {"label": key.label, "id": key.id.hex(), "kind": kind, "type": key_type(key.spec)}


def details(key: cf.Key, certificates: int) -> dict[str, Any]:
    """Return the key's usage, protection, number of certificates and URI."""
    protection = "wrappable" if key.wrappable else "non-extractable"
    return {
        "usage": sorted(key.usage),
        "protection": "extractable" if key.extractable else protection,
        "certificates": certificates,
        "uri": key.uri,
    }


def in_words(key: cf.Key) -> str:
    facts = described(key)
    label = f" {key.label!r}" if key.label else ""
    return f"the {facts['type']} {facts['kind']} key{label} (id {facts['id']}) on {key.engine.name}"


@contextmanager
def progress(verb: str, work: int | Path | BinaryIO) -> Iterator[Callable[[int], None]]:
    """Show a bar on a terminal, and yield a function that takes how much of the work is done.

    `work` is a number of steps, or a file whose bytes are counted.
    """
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich import console
    from rich import progress as bars

    total, count = None, bars.MofNCompleteColumn if isinstance(work, int) else bars.DownloadColumn
    with suppress(OSError):
        if not isinstance(work, int):
            work = (work.stat() if isinstance(work, Path) else os.fstat(work.fileno())).st_size
        total = work
    columns = verb, bars.BarColumn(), count(), bars.TimeRemainingColumn()
    stderr = console.Console(stderr=True)
    with bars.Progress(*columns, console=stderr, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(verb, total=total or None)
        yield lambda done: bar.update(task, completed=done)


def tracked(verb: str, items: Sequence[T]) -> Iterator[T]:
    """Yield the items, and show on a terminal how many are done."""
    with progress(verb, len(items)) as tell:
        for done, item in enumerate(items):
            tell(done)
            yield item
