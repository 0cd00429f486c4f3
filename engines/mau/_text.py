"""Reading a file as editors and shells save it."""

import codecs
import io
from pathlib import Path

import cryptoframe as cf


def read_text(path: Path, most_bytes: int) -> str:
    try:
        with path.open("rb") as stream:
            content = stream.read(most_bytes + 1)
    except OSError as error:
        raise cf.InvalidInput(f"cannot read {path}: {error.strerror}") from None
    if len(content) > most_bytes:
        raise cf.InvalidInput(f"{path} is over the limit of {most_bytes:,} bytes")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Only names and comments can be other than ASCII, so an unknown code page loses no figure.
    return io.TextIOWrapper(
        io.BytesIO(content), "utf-16" if wide else "utf-8-sig", "replace"
    ).read()
