"""Files that hold one PIN or password."""

import codecs
from pathlib import Path

import cryptoframe as cf

_MOST_BYTES = 4096


def read_secret(path: Path, option: str) -> bytes:
    """The file's one line. When in doubt it raises, since a wrong guess costs one of few tries."""
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except OSError as error:
        # A bare word is not quoted, as it may be a PIN that was given here by mistake.
        shown = path if path.suffix or path.absolute().parent != Path.cwd() else "the file"
        raise cf.AuthenticationFailed(f"{option}: cannot read {shown}: {error.strerror}") from None
    if len(content) > _MOST_BYTES:
        raise cf.InvalidInput(f"{option}: {path} is over {_MOST_BYTES} bytes")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", errors="replace").encode()
    lines = [line for line in content.removeprefix(codecs.BOM_UTF8).splitlines() if line.strip()]
    if len(lines) != 1:
        raise cf.AuthenticationFailed(f"{option}: {path} must have one line, not {len(lines)}")
    if lines[0] != lines[0].strip():
        raise cf.AuthenticationFailed(
            f"{option}: the line in {path} begins or ends with a space; remove it, or if it is"
            " part of the secret, give that in another way"
        )
    return lines[0]
