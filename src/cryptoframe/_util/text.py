"""Reading the small text files that users write."""

import codecs
import json
from pathlib import Path

from .._errors import AuthenticationFailed, InvalidInput, raised_by_signal_handler

_MAX_SECRET_BYTES = 4096


def decode_text(content: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, with or without a BOM, or the UTF-16 that Windows programs save."""
    # `bytes.decode` would replace an exception from a signal handler with one of its own.
    return codecs.lookup(json.detect_encoding(content)).decode(content, errors)[0]


def read_bytes(path: Path, limit: int) -> bytes:
    """Read a whole file, or raise `InvalidInput` if it is unreadable or over `limit` bytes."""
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        if raised_by_signal_handler(error):
            raise
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from error
    if len(content) > limit:
        raise InvalidInput(f"{path} is over the limit of {limit:,} bytes")
    return content


def read_text(path: Path, limit: int, errors: str = "strict") -> str:
    """Read a text file of at most `limit` bytes. Every line end becomes a newline."""
    try:
        text = decode_text(read_bytes(path, limit), errors)
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8; save it as that") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_secret(path: Path, option: str) -> bytes:
    """Read a file that holds one PIN, password or access token. `option` names it in errors.

    A doubtful file is refused, since a wrong PIN uses up one of few tries.
    """
    try:
        text = read_text(path, _MAX_SECRET_BYTES, "surrogateescape")
    except InvalidInput as error:
        if not isinstance(cause := error.__cause__, OSError):
            raise InvalidInput(f"{option}: {error}") from None
        # A bare word is not quoted, as it may be a PIN that was given here by mistake.
        shown = path if path.suffix or path.absolute().parent != Path.cwd() else "the file"
        raise AuthenticationFailed(f"{option}: cannot read {shown}: {cause.strerror}") from None
    lines = [line for line in text.encode(errors="surrogateescape").splitlines() if line.strip()]
    if len(lines) != 1:
        raise AuthenticationFailed(f"{option}: {path} must have one line, not {len(lines)}")
    if lines[0] != lines[0].strip():
        raise AuthenticationFailed(
            f"{option}: the line in {path} begins or ends with a space; remove it, or if it is"
            " part of the secret, give that in another way"
        )
    return lines[0]
