"""Reading a file as editors and shells save it."""

import codecs
import io
from pathlib import Path

from cryptoframe.provider import read_bytes


def read_text(path: Path, most_bytes: int) -> str:
    content = read_bytes(path, most_bytes)
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Only names and comments can be other than ASCII, so an unknown code page loses no figure.
    return io.TextIOWrapper(
        io.BytesIO(content), "utf-16" if wide else "utf-8-sig", "replace"
    ).read()
