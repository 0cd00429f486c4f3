"""Undoing what a mailer, a wiki, a web page or a terminal did to pasted text."""

import html
import quopri
import re
import unicodedata

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*\x07)")
_QUOTED_PRINTABLE = re.compile(r"=(?:20|09|3D|A0|C2=A0)|[^=\n]{60}=\n")
_LINE_TAG = re.compile(r"<(?:br|/?(?:p|div|pre|tr|li|h\d))\b[^<>]*>", re.IGNORECASE)
_CELL_TAG = re.compile(r"</?t[dh]\b[^<>]*>", re.IGNORECASE)
_OTHER_TAG = re.compile(r"</?[a-z]+(?:\s[^<>]*)?/?>|\[/?(?:code|quote|[bi])\]", re.IGNORECASE)
# A reply's quoting, a comment's marker, or the time in a CI log.
_MARGIN = re.compile(r"^(?: *(?:[A-Za-z]{0,8}>|#|//|\* |\d{4}-\d\d-\d\dT[\d:.]+Z))+", re.MULTILINE)
_MACHINE_LINE_IN_PIECES = re.compile(
    r"(?<!\S)\+\S*(?:\n(?:[\d.:]+|[\w()-]*:[\w().:-]*\d)(?=$| from))+", re.MULTILINE
)
_OWN_LINE = re.compile(
    r"Doing |Forked |Got: |\+|(?:rsa|dsa|type|version:) |(?:Open|Libre)SSL \d|\d+ bits? "
    r"|[A-Za-z]\w[\w()/ -]{1,40}? +\d+\.\d\dk"
)
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2011\u2013\u2212|`\t", "''\"\"----   ")


def unpaste(text: str) -> str:
    """Remove quoting, markup and repeated spaces. Wrapped lines stay wrapped."""
    if _QUOTED_PRINTABLE.search(text):
        text = quopri.decodestring(text.encode()).decode(errors="replace")
    text = _CELL_TAG.sub(" ", _LINE_TAG.sub("\n", _ESCAPE_SEQUENCE.sub("", text)))
    text = html.unescape(_OTHER_TAG.sub("", text)).replace("**", "")
    text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    text = re.sub("[\u200b-\u200d\ufeff]", "", text)
    text = "\n".join(" ".join(line.split()) for line in _MARGIN.sub("", text).splitlines())
    return _MACHINE_LINE_IN_PIECES.sub(lambda line: line[0].replace("\n", ""), text)


def unfold(text: str) -> str:
    """Join the lines that a terminal would have broken at its last column."""
    lines = text.split("\n")
    width = max(map(len, lines))
    pieces = []
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        ended = len(line) < width or re.search(r"\dk$", line[-2:]) or _OWN_LINE.match(following)
        pieces.append(line + "\n" if ended else line)
    return "".join(pieces)
