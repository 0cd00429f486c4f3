"""A file given to `--compare`, of whichever kind."""

import re
import sys
from pathlib import Path

from .._results import Source
from . import _earlier
from ._speed import read_speed
from ._text import Unreadable, decode, printable

_MOST_MIB = 16
_CSV_HEADER = re.compile(
    r"^(?=.*\bengine\b)(?=.*\bops.per.second\b)[\w\" ]+(?P<delimiter>[,;\t|])",
    re.MULTILINE | re.IGNORECASE,
)


def read_file(path: str, name: str) -> Source:
    """Raises `Unreadable`. `-` is standard input."""
    try:
        with sys.stdin.buffer if path == "-" else Path(path).open("rb") as stream:
            content = stream.read((_MOST_MIB << 20) + 1)
    except OSError as error:
        raise Unreadable(error.strerror) from None
    if len(content) > _MOST_MIB << 20:
        raise Unreadable(f"it is over {_MOST_MIB} MiB")
    name = "standard input" if path == "-" else printable(name)
    text = decode(content)
    if not text.strip():
        raise Unreadable("it is empty")
    if start := re.search(r'\A\s*\{|^[ \t]*\{(?=\s*"format")', text, re.MULTILINE):
        return _earlier.from_json(name, text, start.end() - 1)
    if header := _CSV_HEADER.search(text):
        return _earlier.from_csv(name, text, header.start(), header["delimiter"])
    return read_speed(name, text)
