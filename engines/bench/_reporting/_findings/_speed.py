"""Findings on how each engine compares with the baseline."""

from collections.abc import Iterator

from ..._results import WALL, Finding
from .._study import (
    Series,
    Study,
    Task,
    best,
    grouped,
    matched,
    outcome,
    overtaking,
    speed,
    verdict,
)
from .._words import count, duration, listed
from ._phrases import clock, example, loaded, rate, tasks, times

_CPU_SAVED = 2


def draw(study: Study) -> Iterator[Finding]:
    baseline = study.baseline
    for series in sorted(study.series, key=lambda each: each != baseline):
        findings: list[Finding] = []
        if baseline and series != baseline:
            findings += _against(study, series, baseline)
            findings += _batches_against(study, series, baseline)
            findings += _cpu_saved(study, series, baseline)
        if not findings and series in study.subjects:
            findings.append(_rates(study, series))
        yield from findings


def _rates(study: Study, series: Series) -> Finding:
    first, *others = [best(each[series]) for each in study.curves.values() if series in each]
    rest = listed((f"{rate(row)} for {Task.of(row)}" for row in others), most=3)
    claim = f"{study.name(series)} reaches {rate(first)} for {Task.of(first)}."
    return Finding(claim, clock(series), evidence=rest and f"Also {rest}.")


def _against(study: Study, series: Series, baseline: Series) -> Iterator[Finding]:
    ours, theirs = study.curves_of(series), study.curves_of(baseline)
    pairs = {task: matched(ours[task], theirs[task]) for task in ours if task in theirs}
    here = " here" if baseline.clock == WALL != series.clock else ""
    for words, group in grouped(pairs.values(), lambda pair: outcome(*pair)).items():
        rows = [one for one, _ in group]
        one, other = group[0]
        evidence = (
            f"{example(rows)}{rate(one) if one.callers == other.callers else loaded(one)} "
            f"against {loaded(other)}{here}, {times(one, other)} the rate."
        )
        curve, rivals = ours[Task.of(one)], theirs[Task.of(one)]
        ahead = overtaking(curve, rivals)
        if (
            verdict(one, other) > 0
            and ahead
            and curve[0].callers == rivals[0].callers < ahead.callers
        ):
            evidence += f" It is ahead only from {count(ahead.callers, 'caller')}."
        yield Finding(
            f"{study.name(series)} is {words} {study.name(baseline)} for {tasks(rows, pairs)}.",
            clock(series, baseline),
            evidence=evidence,
        )


def _batches_against(study: Study, series: Series, baseline: Series) -> Iterator[Finding]:
    for task, curves in study.batches.items():
        if series not in curves or baseline not in curves:
            continue
        ours = curves[series]
        theirs = {(row.batch, row.callers): row for row in curves[baseline] if row.batch}
        pairs = [(row, theirs[key]) for row in ours if (key := (row.batch, row.callers)) in theirs]
        if not pairs:
            continue
        contest = f"{study.name(baseline)} for {task._replace(variant=None)}"
        ahead = overtaking(ours, curves[baseline])
        if ahead is None:
            claim = f"does not overtake {contest} in batches of up to {pairs[-1][0].batch:,}"
        elif ahead is pairs[0][0]:
            claim = f"is ahead of {contest} at every batch size tried, from {ahead.batch:,}"
        else:
            claim = f"overtakes {contest} from batches of {ahead.batch:,}"
        one, other = max(pairs, key=lambda pair: speed(pair[0]))
        yield Finding(
            f"{study.name(series)} {claim}.",
            clock(series, baseline),
            evidence=f"At its best, in batches of {one.batch:,}: {rate(one)} "
            f"against {rate(other)}, {times(one, other)} the rate.",
        )


def _cpu_saved(study: Study, series: Series, baseline: Series) -> Iterator[Finding]:
    if series.clock != WALL or baseline.clock != WALL or series in study.devices:
        return  # the CPU of another machine, or of a simulation
    savings = []
    for curves in study.curves.values():
        if series in curves and baseline in curves:
            row = best(curves[series])
            ours, theirs = row.cpu_per_op, best(curves[baseline]).cpu_per_op
            if ours and theirs and theirs > _CPU_SAVED * ours:
                savings.append((row, ours, theirs))
    if savings:
        rows, (_, ours, theirs) = [row for row, _, _ in savings], savings[0]
        yield Finding(
            f"{study.name(series)} takes less of the callers' CPU than {study.name(baseline)} for "
            f"{tasks(rows, study.curves)}.",
            evidence=f"{example(rows)}{duration(ours)} an operation against {duration(theirs)}.",
        )
