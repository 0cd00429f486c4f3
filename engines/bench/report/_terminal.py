"""The results in a terminal: every row and then the findings, or a summary that fits a page."""

import textwrap
from collections.abc import Iterable, Mapping

from rich.console import Console
from rich.text import Text

from ..._common.results import IMPORTED, MODEL, WALL, Finding
from ..._common.tables import counted, printable, table
from .._measurement import SATURATED
from ._analysis import Analysis, Curve, best, knee, matched, ratio
from ._findings import CAVEATS, Topics, draw_verdict
from ._listings import TEXT_COLUMNS, Line, listings, without_empty_columns
from ._words import algorithm, caveats, duration, factor, figure, interval, rate

_PAGE_WIDTH = 100
_DROPPED_FIRST = ("p95", "MB/s", "p50", "spread", "wait")
_TITLES = {
    WALL: "Operations per second of elapsed time",
    MODEL: "Modelled, not measured: what the simulated devices would do",
    IMPORTED: "Imported from {source}, not measured here",
}


def show(analysis: Analysis, topics: Topics, console: Console) -> None:
    for listing in listings(analysis):
        _print_table(console, _TITLES[listing.clock].format(source=listing.source), listing.lines)
        console.print(*(Text(printable(each)) for each in listing.footnotes), "", sep="\n")
    console.print(Text("Findings", style="bold"))
    for question, findings in topics.items():
        console.print(Text(question, style="underline"))
        _print_findings(console, findings, wrap=console.is_terminal)


def show_summary(
    analysis: Analysis, topics: Topics, host: Mapping[str, object], console: Console
) -> None:
    """Print the verdict, a table for each engine, what was timed, and the caveats."""
    console.print(Text("Verdict", style="bold"))
    _print_findings(console, draw_verdict(analysis))
    timed = [series for series in analysis.series if analysis.curves_of(series)]
    baseline = analysis.baseline if timed[1:] else None
    theirs = analysis.curves_of(baseline) if baseline else {}
    rival = analysis.short[baseline.engine] if baseline else ""
    for series in (each for each in timed if each != baseline):
        curves = analysis.curves_of(series).items()
        lines = [_summary_line(analysis, own, rival, theirs.get(task)) for task, own in curves]
        clock = "in virtual time" if series.modelled else "by the wall clock"
        console.print()
        _print_table(console, f"{analysis.name(series)}, {clock}", without_empty_columns(lines))
    notes = [
        "callers: the fewest that fill the engine (+: or more; ?: too noisy to say), and p99.",
        *[f"ratio: the best rate to the best of {rival}. 95%: its interval."] * bool(baseline),
        *dict.fromkeys(f"!: {each}" for row in analysis.rows for each in caveats(row).values()),
        "",
        *analysis.identities(analysis.rows),
        f"host: {host['cpu']}, {counted(analysis.cores, 'core')}, Python {host['python']}",
    ]
    console.print(*(Text(_wrapped(console, each)) for each in notes), sep="\n")
    _print_findings(console, topics.get(CAVEATS, ()))


def _summary_line(analysis: Analysis, curve: Curve, rival: str, theirs: Curve | None) -> Line:
    first, filled, top = curve[0], knee(curve), best(curve)
    doubt = "?" if filled.rate < SATURATED * top.rate else "+" * analysis.is_still_rising(curve)
    pair = matched(curve, theirs) if theirs else None
    return {
        "algorithm": algorithm(first.algorithm),
        "operation": " ".join(filter(None, [first.variant or first.operation, first.padding])),
        "bytes": str(first.bytes or ""),
        counted(first.callers, "caller"): rate(first.rate, first.bytes),
        "callers": f"{filled.callers}{doubt}",
        "p99": duration(filled.latency["p99"]) if filled.latency else "",
        "best": "!" * any(map(caveats, curve)) + rate(top.rate, top.bytes),
        rival: figure(pair[1]) if pair else "",
        "ratio": factor(ratio(*pair).value) if pair else "",
        "95%": interval(ratio(*pair)) if pair else "",
    }


def _wrapped(console: Console, text: str) -> str:
    width = min(console.width, _PAGE_WIDTH)
    return textwrap.fill(printable(text), width, subsequent_indent="  ", break_on_hyphens=False)


def _print_findings(console: Console, findings: Iterable[Finding], wrap: bool = True) -> None:
    """Without wrapping, each finding is one line, for grep."""
    for each in findings:
        text = f"- {'Warning: ' * each.warning}{each.text} {each.evidence}".rstrip()
        text = _wrapped(console, text) if wrap else printable(text)
        console.print(Text(text, style="yellow" if each.warning else ""), soft_wrap=True)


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
        columns.pop(name or "", None)
    title = printable(f"{title} ({', '.join(shared)})" if shared else title)
    console.print(Text(f"{title}\n{head}", "bold"), Text("\n".join(body)), sep="\n", soft_wrap=True)
