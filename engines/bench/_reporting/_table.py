"""The results in a terminal: a table for each clock, AES's two variants, and the findings."""

from __future__ import annotations

import textwrap
from functools import partial

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from .._catalogue import INIT_ONCE, INIT_PER_OP
from .._results import IMPORTED, MODEL, WALL, Finding
from ._findings import Topics
from ._lines import TEXT_COLUMNS, Line, Listing, heading, listings
from ._study import Study, speed
from ._words import number

_FIRST_TO_GO = ("p95", "MB/s", "p99", "spread", "p50", "wait")
_WIDEST_PROSE = 100
_MOST_STYLED_LINES = 1000  # Rich lays out only a few hundred a second
_TITLES = {
    WALL: "Operations per second of elapsed time",
    MODEL: "Modelled, not measured: what the simulated devices would do",
    IMPORTED: "Imported from {source}, not measured here",
}


def show(study: Study, topics: Topics, console: Console) -> None:
    for listing in listings(study):
        _print_listing(console, listing, len(study.series) > 1)
        console.print()
    if variants := _variant_lines(study):
        _print_table(console, "AES variants in MB/s", variants, True)
        console.print()
    console.print(Text("Findings", style="bold"))
    for question, findings in topics.items():
        console.print(Text(question, style="underline"))
        for finding in findings:
            _print_finding(console, finding)


def _print_finding(console: Console, finding: Finding) -> None:
    claim = "- " + "Warning: " * finding.warning + finding.text
    if not console.is_terminal:  # on one line, for grep
        console.print(Text(f"{claim} {finding.evidence}".rstrip()), soft_wrap=True)
        return
    width = min(console.width, _WIDEST_PROSE)
    fill = partial(textwrap.fill, width=width, subsequent_indent="  ", break_on_hyphens=False)
    console.print(Text(fill(claim), style="yellow" if finding.warning else ""))
    if finding.evidence:
        console.print(Text(fill(finding.evidence, initial_indent="  "), style="dim"))


def _print_listing(console: Console, listing: Listing, sections: bool) -> None:
    title = _TITLES[listing.clock].format(source=listing.source)
    _print_table(console, title, listing.lines, sections)
    for remark in listing.legend:
        console.print(Text(remark))
    for position, note in enumerate(listing.notes, 1):
        console.print(Text(f"[{position}] {note}"))


def _variant_lines(study: Study) -> list[Line]:
    lines = []
    for task, curves in study.all_curves.items():
        streamed = study.all_curves.get(task._replace(variant=INIT_ONCE), {})
        for series, curve in curves.items() if task.variant == INIT_PER_OP else ():
            rates = {row.callers: speed(row) for row in streamed.get(series, ())}
            megabytes = (task.bytes or 0) / 1e6
            lines += [
                heading(row, study)
                | {
                    "operation": "",
                    INIT_PER_OP: number(speed(row) * megabytes),
                    INIT_ONCE: number(once * megabytes),
                    "ratio": f"{once / speed(row):.2f}",
                    "clock": row.clock,
                }
                for row in curve
                if (once := rates.get(row.callers))
            ]
    return lines


def _print_table(console: Console, title: str, lines: list[Line], sections: bool) -> None:
    columns = {name: [line[name] for line in lines] for name in lines[0]}
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    # What is the same in every row goes in the title, to leave room for what is not.
    shared = [
        f"{name} {max(columns.pop(name))}"
        for name in ("processes", "threads", "bytes")
        if len(set(columns.get(name, ())) - {""}) == 1
    ]
    headings = {name: "" if name == "notes" else name for name in columns}
    for name in _FIRST_TO_GO:
        if (
            sum(1 + max(map(len, [headings[each], *cells])) for each, cells in columns.items())
            > console.width
        ):
            columns.pop(name, None)
    console.print(Text(f"{title} ({', '.join(shared)})" if shared else title, style="bold"))
    if not console.is_terminal or len(lines) > _MOST_STYLED_LINES:
        console.out(_plain(headings, columns), highlight=False)
        return
    table = Table(box=box.SIMPLE_HEAD, padding=0, show_edge=False, pad_edge=False)
    for name in columns:
        justify: JustifyMethod = "left" if name in TEXT_COLUMNS else "right"
        table.add_column(headings[name], justify=justify, overflow="fold", no_wrap=name != "engine")
    for at, line in enumerate(lines):
        if sections and at and line["algorithm"] != lines[at - 1]["algorithm"]:
            table.add_section()
        style = {"error": "bold red", "unsupported": "dim"}.get(line.get("ops/s", ""), "")
        table.add_row(*(Text(line[name]) for name in columns), style=style)
    console.print(table)


def _plain(headings: dict[str, str], columns: dict[str, list[str]]) -> str:
    padded = []
    for name, cells in columns.items():
        cells = [headings[name], *cells]
        width, pad = max(map(len, cells)), str.ljust if name in TEXT_COLUMNS else str.rjust
        padded.append([pad(cell, width) for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*padded, strict=True))
