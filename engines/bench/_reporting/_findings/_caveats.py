"""Findings on what failed, fell back or cannot be taken at face value."""

from collections.abc import Callable, Iterator

from ..._results import ERROR, UNSUPPORTED, WALL, Finding, Result
from .._notes import cause, fell_back
from .._study import Series, Study, Task, grouped
from .._words import count
from ._phrases import clock, tasks

_NOISY_SPREAD = 0.2
_MOST_CAUSES = 3
_HOW_TO_MODEL = "for that, give the simulator itself to --engine, with --clock model"


def draw(study: Study) -> Iterator[Finding]:
    every = set(map(Task.of, study.rows))

    def of_series(wanted: Callable[[Result], object]) -> dict[Series, list[Result]]:
        return grouped(filter(wanted, study.rows), Series.of)

    for series, rows in of_series(lambda row: row.status == ERROR).items():
        claim = f"{study.name(series)} failed for {tasks(rows, every)}."
        yield Finding(claim, clock(series), warning=True, evidence=_why(rows, cause))
    for series, fallen in of_series(lambda row: row.fallback_reason).items():
        for how, rows in grouped(fallen, fell_back).items():
            claim = f"{study.name(series)} {how} for {tasks(rows, every)}."
            why = _why(rows, lambda row: row.fallback_reason or "")
            yield Finding(claim, clock(series), warning=True, evidence=why)
    for series, rows in of_series(lambda row: row.kept_up is False and row.clock == WALL).items():
        modelled = any(each.modelled and each.engine == series.engine for each in study.subjects)
        advice = "quote the modelled rates" if modelled else _HOW_TO_MODEL
        yield Finding(
            f"This host could not keep up with {study.name(series)} in {count(len(rows), 'row')}.",
            warning=True,
            evidence=f"The first is {Task.of(rows[0])} with {count(rows[0].callers, 'caller')}. "
            f"Such rows show this host's limit, not the device's: {advice}.",
        )
    yield from _noise(study)
    for series, rows in of_series(lambda row: row.status == UNSUPPORTED).items():
        claim = f"{study.name(series)} cannot do {tasks(rows, every)}."
        yield Finding(claim, clock(series), evidence=_why(rows, cause))


def _why(rows: list[Result], reason: Callable[[Result], str]) -> str:
    reasons = list(dict.fromkeys(reason(row).rstrip(".") for row in rows))
    more = "; and others" if len(reasons) > _MOST_CAUSES else ""
    return f"Why: {'; '.join(reasons[:_MOST_CAUSES])}{more}."


def _noise(study: Study) -> Iterator[Finding]:
    repeated = (row for row in study.rows if row.spread is not None)
    for source, rows in grouped(repeated, lambda row: row.source).items():
        if noisy := [row.spread for row in rows if row.spread and row.spread > _NOISY_SPREAD]:
            among = count(len(rows), "measured row") + (f" in {source}" if source else "")
            yield Finding(
                f"The timing is noisy in {len(noisy)} of {among}.",
                rows[0].clock,
                warning=True,
                evidence=f"Their repeats differ by over {_NOISY_SPREAD:.0%}, and at worst by "
                f"{max(noisy):.0%}. Run for longer, or on a quieter machine, before quoting them.",
            )
