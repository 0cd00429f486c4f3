"""Reading a file that a user named, which may turn out to be huge or endless."""

from pathlib import Path

import cryptoframe as cf


def read_small(path: Path, most_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(most_bytes + 1)
    except OSError as error:
        raise cf.InvalidInput(f"cannot read {path}: {error.strerror}") from None
    if len(content) > most_bytes:
        raise cf.InvalidInput(f"{path} is over the limit of {most_bytes:,} bytes")
    return content
