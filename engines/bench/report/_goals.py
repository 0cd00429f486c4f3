"""Verdicts on the goals that were set. Each goal that is missed gives a warning."""

from collections.abc import Iterator

from ..._common.results import IMPORTED, UNSUPPORTED, WALL, Finding, Result, engine_kind
from ..._common.tables import counted
from ._analysis import Analysis, Series, Task, grouped, ratio
from ._words import duration, figure, listed, load, rate, times


def latency_verdicts(analysis: Analysis) -> Iterator[Finding]:
    """Judge the open-loop rows. With no limit on latency, say only whether they kept pace."""
    limit, searched, _ = analysis.goals
    holds = f"holds p99 within {duration(limit)}" if limit else "keeps pace"
    misses = f"misses the goal of p99 within {duration(limit)}" if limit else "falls behind"
    measured = [row for row in analysis.open_loop if row.clock == WALL]
    measured.sort(key=lambda row: row.offered_rate or 0)
    for rows in grouped(measured, lambda row: (row.engine, Task.of(row), row.callers)).values():
        name, task = analysis.name(Series.of(rows[0])), f"{Task.of(rows[0])} with {load(rows[0])}"
        held = [row for row in rows if row.holds(limit)]
        missed = [row for row in rows if row not in held]
        if held:
            claim = f"{holds} {'up to' if searched else 'at'} {rate(held[-1].offered_rate or 0)}"
            evidence = " ".join(map(_outcome, [held[-1], *(missed[:1] if searched else ())]))
            yield Finding(f"{name} {claim} for {task}.", evidence=evidence)
        if missed and not (held and searched):
            claim = f"{misses} at {rate(missed[0].offered_rate or 0)}"
            yield Finding(f"{name} {claim} for {task}.", WALL, True, _outcome(missed[0]))
    for series, rows in analysis.series.items() if limit else ():
        refused = [row for row in rows if row.status == UNSUPPORTED and row.clock == WALL]
        if refused and not series.engine.startswith("openssl "):
            tasks = listed(str(Task.of(row)) for row in refused)
            yield Finding(f"{analysis.name(series)} {misses}: it cannot do {tasks}.", WALL, True)


def _outcome(row: Result) -> str:
    p99 = duration((row.latency or {})["p99"])
    text = f"At {rate(row.offered_rate or 0)}, p99 is {p99} over {counted(row.ops or 0, 'call')}"
    if row.fell_behind:
        text += f", and the queue keeps growing: only {figure(row, in_bytes=False)} is served"
    return f"{text}."


def ratio_verdicts(analysis: Analysis) -> Iterator[Finding]:
    """Hold each row to its counterparts in the files. It misses if its whole interval does."""
    if not (least := analysis.goals.min_ratio):
        return
    if not (pairs := list(_counterparts(analysis))):
        why = "None of their rows has the same algorithm, operation, size and number of callers."
        yield Finding("No row could be held to the files to compare.", IMPORTED, True, why)
    for group in grouped(pairs, lambda pair: tuple(map(Series.of, pair))).values():
        name, baseline = (analysis.name(Series.of(row)) for row in group[0])
        missed = [pair for pair in group if ratio(*pair).high < least]
        ours, theirs = min(missed or group, key=lambda pair: ratio(*pair))
        surely = all(ratio(*pair).low >= least for pair in group)
        words = "misses" if missed else "meets" if surely else "is within the noise of"
        tasks = listed(str(Task.of(row)) for row, _ in missed or group)
        yield Finding(
            f"{name} {words} the goal of {least:g} times the rate of {baseline} for {tasks}.",
            theirs.clock,
            warning=bool(missed),
            evidence=f"The lowest is {Task.of(ours)} with {load(ours)}: {figure(ours)}"
            f" against {figure(theirs)}, {times(ratio(ours, theirs))}.",
        )


def _counterparts(analysis: Analysis) -> Iterator[tuple[Result, Result]]:
    """Pair rows of one case and load: those of the same engine or kind, if a file has any."""

    def case(row: Result) -> tuple[object, ...]:
        return Task.of(row), row.batch, row.callers, Series.of(row).modelled

    files = grouped((r for r in analysis.rows if not r.offered_rate), lambda row: row.source)
    ours = grouped(files.pop(None, []), case)
    for rows in files.values():
        pairs = [(one, other) for other in rows if other.rate for one in ours.get(case(other), ())]
        same = [(a, b) for a, b in pairs if a.engine == b.engine]
        paired = {row.engine for row, _ in same}
        others = ((a, b) for a, b in pairs if not {a.engine, b.engine} & paired)
        alike = [(a, b) for a, b in others if engine_kind(a.engine) == engine_kind(b.engine)]
        yield from same + alike or pairs
