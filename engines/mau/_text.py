"""Reading a file as editors and shells save it."""

import codecs
import io
from pathlib import Path

from .._common.small_files import read_small


def read_text(path: Path, most_bytes: int) -> str:
    content = read_small(path, most_bytes)
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Only names and comments can be other than ASCII, so an unknown code page loses no figure.
    return io.TextIOWrapper(
        io.BytesIO(content), "utf-16" if wide else "utf-8-sig", "replace"
    ).read()
