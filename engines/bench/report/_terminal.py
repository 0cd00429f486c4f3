"""The results in a terminal: a table for each clock, AES's two variants, and the findings."""

import textwrap
from collections.abc import Iterator
from functools import partial

from rich.console import Console
from rich.text import Text

from ..._common.results import ERROR, IMPORTED, MODEL, UNSUPPORTED, WALL
from ..._common.tables import printable, table
from .._cases import INIT_ONCE, INIT_PER_OP
from ._analysis import Analysis
from ._findings import Topics
from ._listings import TEXT_COLUMNS, Line, heading, listings, without_empty_columns
from ._words import number

_DROPPED_FIRST = ("p95", "MB/s", "p99", "spread", "p50", "wait")
_STYLES = {ERROR: "bold red", UNSUPPORTED: "dim"}
_TITLES = {
    WALL: "Operations per second of elapsed time",
    MODEL: "Modelled, not measured: what the simulated devices would do",
    IMPORTED: "Imported from {source}, not measured here",
}


def show(analysis: Analysis, topics: Topics, console: Console) -> None:
    for listing in listings(analysis):
        _print_table(console, _TITLES[listing.clock].format(source=listing.source), listing.lines)
        console.print(*(Text(printable(each)) for each in listing.footnotes), "", sep="\n")
    if variants := list(_variant_lines(analysis)):
        _print_table(console, "AES variants in MB/s", without_empty_columns(variants))
        console.print()
    console.print(Text("Findings", style="bold"))
    width = min(console.width, 100)
    fill = partial(textwrap.fill, width=width, subsequent_indent="  ", break_on_hyphens=False)
    for question, findings in topics.items():
        console.print(Text(question, style="underline"))
        for finding in findings:
            claim = "- " + "Warning: " * finding.warning + printable(finding.text)
            evidence = printable(finding.evidence)
            if not console.is_terminal:  # one line each, for grep
                console.print(Text(f"{claim} {evidence}".rstrip()), soft_wrap=True)
                continue
            console.print(Text(fill(claim), style="yellow" if finding.warning else ""))
            if evidence:
                console.print(Text(fill(evidence, initial_indent="  "), style="dim"))


def _variant_lines(analysis: Analysis) -> Iterator[Line]:
    for task, curves in analysis.all_curves.items():
        streamed = analysis.all_curves.get(task._replace(variant=INIT_ONCE), {})
        for series, curve in curves.items() if task.variant == INIT_PER_OP else ():
            rates = {row.callers: row.rate for row in streamed.get(series, ())}
            for row in (row for row in curve if row.callers in rates):
                once, megabytes = rates[row.callers], (task.bytes or 0) / 1e6
                yield heading(row, analysis) | {
                    "operation": "",
                    INIT_PER_OP: number(row.rate * megabytes),
                    INIT_ONCE: number(once * megabytes),
                    "ratio": f"{once / row.rate:.2f}",
                    "clock": row.clock,
                }


def _print_table(console: Console, title: str, lines: list[Line]) -> None:
    columns = {name: [line[name] for line in lines] for name in lines[0]}
    # What is the same in every row goes in the title, to leave room for what is not.
    shared = [
        f"{name} {max(columns.pop(name))}"
        for name in ("processes", "threads", "bytes")
        if len(set(columns.get(name, ())) - {""}) == 1
    ]
    for name in (*_DROPPED_FIRST, None):
        headings = ["" if each == "notes" else each for each in columns]
        right = columns.keys() - set(TEXT_COLUMNS)
        head, *body = table(headings, zip(*columns.values(), strict=True), right=right)
        if max(map(len, body)) <= console.width:
            break
        if name != "p99" or "offered" not in columns:
            columns.pop(name or "", None)
    text = Text(f"{title} ({', '.join(shared)})" if shared else title)
    text.append(f"\n{head}").stylize("bold")
    for line, printed in zip(lines, body, strict=True):
        text.append(f"\n{printed}", _STYLES.get(line.get("ops/s", "")))
    console.print(text, soft_wrap=True)
