"""Figures to compare with: the benchmark's saved files, and `openssl speed`, saved or run now."""

import re
from pathlib import Path

import cryptoframe as cf
from cryptoframe.provider import read_text

from ..._common.results import Source
from ..._common.saved_results import read_csv, read_json
from ..._common.tables import printable
from ._openssl import OpenSSL
from ._speed import read_speed

__all__ = ["OpenSSL", "read_file", "read_speed"]

_MAX_BYTES = 16 << 20
_CSV_HEADER = re.compile(
    r"^(?=.*\bengine\b)(?=.*\bops.per.second\b)[\w\" ]+(?P<delimiter>[,;\t|])",
    re.MULTILINE | re.IGNORECASE,
)


def read_file(path: str, name: str) -> Source:
    """Read a file of any kind, or raise `InvalidInput`. The path `-` is standard input."""
    path, name = ("/dev/stdin", "standard input") if path == "-" else (path, printable(name))
    text = read_text(Path(path), _MAX_BYTES, errors="replace")
    if not text.strip():
        raise cf.InvalidInput("it is empty")
    if start := re.search(r'\A\s*\{|^[ \t]*\{(?=\s*"format")', text, re.MULTILINE):
        return read_json(name, text, start.end() - 1)
    if header := _CSV_HEADER.search(text):
        return read_csv(name, text, header.start(), header["delimiter"])
    return read_speed(name, text)
