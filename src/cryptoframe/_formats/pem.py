"""PEM blocks, in text as people save and paste it."""

import base64
import re
from typing import NamedTuple

from .._errors import InvalidInput
from .._util.text import decode_text
from .limits import MAX_ITEMS, parsing, require_within

_BOUNDARY = re.compile(r"-----(BEGIN|END) ([A-Z0-9 #]{1,40})-----")


class Block(NamedTuple):
    label: str
    base64: str
    cipher: str | None
    """The DEK-Info header of OpenSSL's traditional encryption."""

    def der(self) -> bytes:
        with parsing(self.damaged()):
            return base64.b64decode(self.base64 + "==")

    def damaged(self) -> InvalidInput:
        return InvalidInput(f"the PEM block {self.label} is damaged")


def blocks(content: bytes) -> list[Block]:
    """Return a file's distinct blocks in order. A binary file has none."""
    if content[:1] == b"0" and b"\x80" <= content[1:2] <= b"\x84":  # a long ASN.1 SEQUENCE
        return []
    text, found, begin = decode_text(content, "replace"), [], None
    for boundary in _BOUNDARY.finditer(text):
        if boundary[1] == "BEGIN":
            if begin:
                break
            begin = boundary
        elif begin and begin[2] == boundary[2]:
            found.append(_block(begin[2], text[begin.end() : boundary.start()]))
            begin = None
    if begin:
        raise InvalidInput(f"the PEM block {begin[2]} has no END line: it is cut short")
    require_within(len(found), MAX_ITEMS, "PEM blocks")
    return list(dict.fromkeys(found))


def _block(label: str, body: str) -> Block:
    # In JSON and in environment files, line ends are often left escaped.
    body = re.sub(r"(\\r)?\\n", "\n", body)
    cipher = re.search(r"DEK-Info:\s*([\w-]+,\w+)", body)
    # DEK-Info is the last header. A shell may have turned the line ends after it into spaces.
    lines = body[cipher.end() if cipher else 0 :].splitlines()
    encoded = "".join("".join(line.split()) for line in lines if ":" not in line)
    return Block(label, encoded, cipher and cipher[1])
