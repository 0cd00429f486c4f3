"""Tables of plain text, for terminals and for Markdown."""

import re
from collections.abc import Collection, Iterable, Sequence

from rich.cells import cell_len

# An underscore inside a word, and a bracket that starts no link, mean nothing to Markdown.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*|<&~]|\](?=[(\[])|(?<![^\W_])_|_(?![^\W_])")


def printable(text: str) -> str:
    """Escape control characters, so that text from a token or a file cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table(
    headings: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    right: Collection[str] = (),
    markdown: bool = False,
) -> list[str]:
    """Return the line of headings, then one line for each row. Markdown has a rule between them.

    The columns named in `right` are aligned right. None is an empty cell, and a bool is yes or no.
    No cell is wrapped or cut, so that a URI or an id can be copied from it.
    """
    # Rich only measures the cells: its own Table takes a millisecond a row.
    cells = [[_cell(value, markdown) for value in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    columns = [(width, name in right) for width, name in zip(widths, headings, strict=True)]
    if markdown:
        cells.insert(1, ["-" * max(width - 1, 1) + "-:"[to_right] for width, to_right in columns])
    padded = (
        [_padded(cell, *column) for cell, column in zip(row, columns, strict=True)] for row in cells
    )
    return [f"| {' | '.join(row)} |" if markdown else "  ".join(row).rstrip() for row in padded]


def _cell(value: object, markdown: bool) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = "" if value is None else printable(str(value))
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text) if markdown else text


def _padded(cell: str, width: int, to_right: bool) -> str:
    padding = " " * (width - cell_len(cell))
    return padding + cell if to_right else cell + padding
