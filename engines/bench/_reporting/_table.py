"""The results for people: a table of all rows, AES's two variants side by side, and notes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .._catalogue import INIT_ONCE, INIT_PER_OP
from .._results import OK, Finding, Result

Line = dict[str, str]

_TEXT_COLUMNS = ("algorithm", "operation", "engine", "clock")
_FIRST_TO_GO = ("p95", "MB/s", "p99", "spread", "p50")


def show(rows: Sequence[Result], findings: Sequence[Finding], console: Console) -> None:
    names = _short_names(dict.fromkeys(row.engine for row in rows))
    reasons = list(dict.fromkeys(_reason(row, names) for row in rows if row.status != OK))
    first = next(iter(names))
    baseline = {
        (_case(row), row.variant): row.ops_per_second for row in rows if row.engine == first
    }
    lines = [_line(row, names, baseline.get((_case(row), row.variant)), reasons) for row in rows]
    legend = [f"{short} is {name}" for name, short in names.items() if short != name]
    if len(names) > 1:
        legend.append(f"ratio: to {names[first]}")
    _print_table(console, "Operations per second of elapsed time", lines, len(names) > 1)
    for note in (*legend, "clock wall: measured here. CPU: 100% is one core. Latency: p50 to p99."):
        console.print(Text(note))
    for number, reason in enumerate(reasons, 1):
        console.print(Text(f"[{number}] {reason}"))
    if variants := _variant_lines(rows, names):
        console.print()
        _print_table(console, "AES variants in MB/s", variants, True)
    for finding in findings:
        console.print(Text(finding.text))


def _case(row: Result) -> tuple[object, ...]:
    return row.algorithm, row.operation, row.bytes, row.threads


def _line(row: Result, names: dict[str, str], baseline: float | None, reasons: list[str]) -> Line:
    rate, size = row.ops_per_second, row.bytes
    line = _heading(row, names, row.variant or row.operation)
    if rate is None:
        note = f"[{1 + reasons.index(_reason(row, names))}]"
        return line | {"ops/s": row.status, "CPU": note, "clock": row.clock}
    return line | {
        "ops/s": _number(rate),
        "MB/s": _number(rate * size / 1e6) if size else "",
        "ratio": f"{rate / baseline:.2f}" if baseline and len(names) > 1 else "",
        "spread": "" if row.spread is None else f"{row.spread:.0%}",
        "CPU": f"{row.cores:.0%}" if row.cores else "",
        **{name: _duration(value) for name, value in (row.latency or {}).items()},
        "clock": row.clock,
    }


def _variant_lines(rows: Sequence[Result], names: dict[str, str]) -> list[Line]:
    rates = {(row.engine, _case(row), row.variant): row.ops_per_second for row in rows}
    lines = []
    for row in rows:
        once = rates.get((row.engine, _case(row), INIT_ONCE))
        if row.variant == INIT_PER_OP and row.ops_per_second and once:
            megabytes = (row.bytes or 0) / 1e6
            figures = {
                INIT_PER_OP: _number(row.ops_per_second * megabytes),
                INIT_ONCE: _number(once * megabytes),
                "ratio": f"{once / row.ops_per_second:.2f}",
                "clock": row.clock,
            }
            lines.append(_heading(row, names, "") | figures)
    return lines


def _heading(row: Result, names: dict[str, str], operation: str) -> Line:
    return {
        "algorithm": row.algorithm,
        "operation": operation,
        "bytes": str(row.bytes or ""),
        "engine": names[row.engine],
        "processes": str(row.processes),
        "threads": str(row.threads),
    }


def _print_table(console: Console, title: str, lines: list[Line], sections: bool) -> None:
    order = max(lines, key=len)
    columns = {name: [line.get(name, "") for line in lines] for name in order}
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    # What is the same in every row goes in the title, to leave room for what is not.
    shared = [
        f"{name} {max(columns.pop(name))}"
        for name in ("processes", "threads", "bytes")
        if len(set(columns.get(name, ())) - {""}) == 1
    ]
    for name in _FIRST_TO_GO:
        if (
            sum(1 + max(map(len, [each, *cells])) for each, cells in columns.items())
            > console.width
        ):
            columns.pop(name, None)
    fancy = console.is_terminal
    table = Table(
        box=box.SIMPLE_HEAD if fancy else None,
        padding=0 if fancy else (0, 1),
        show_edge=False,
        pad_edge=False,
    )
    for name in columns:
        table.add_column(
            name, justify="left" if name in _TEXT_COLUMNS else "right", overflow="fold"
        )
    for number, line in enumerate(lines):
        if fancy and sections and number and line["algorithm"] != lines[number - 1]["algorithm"]:
            table.add_section()
        style = {"error": "bold red", "unsupported": "dim"}.get(line.get("ops/s", ""), "")
        table.add_row(*(Text(line.get(name, "")) for name in columns), style=style)
    console.print(Text(f"{title} ({', '.join(shared)})", style="bold"))
    console.print(table)


def _short_names(engines: Iterable[str]) -> dict[str, str]:
    kinds = {name: name.partition(":")[0] for name in engines}
    alike = list(kinds.values())
    return {
        name: f"{kind}#{number}" if alike.count(kind) > 1 else kind
        for number, (name, kind) in enumerate(kinds.items(), 1)
    }


def _reason(row: Result, names: dict[str, str]) -> str:
    """Without what the row itself shows, so that rows with one cause share a note."""
    reason = row.reason or ""
    return f"{names[row.engine]}: {reason.partition(f' on {row.engine}: ')[2] or reason}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _duration(seconds: float) -> str:
    for unit, scale in (("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g}{unit}"
    return f"{seconds:.3g}s"
