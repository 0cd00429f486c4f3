"""Conclusions in plain words. Each is drawn from the rows, and gives figures that bear it out."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from ..._common.results import ERROR, IMPORTED, MODEL, UNSUPPORTED, WALL, Finding, Result
from .._cases import BATCH, INIT_ONCE, INIT_PER_OP
from . import _words
from ._analysis import (
    SATURATED,
    Analysis,
    Curve,
    Series,
    Task,
    best,
    grouped,
    is_swept,
    knee,
    matched,
    outcome,
    overtaking,
    verdict,
)
from ._words import count, duration, figure, listed, load, ratio

Topics = dict[str, list[Finding]]

_CPU_SAVED = 2
_SLOWED_DOWN = 0.6
_MOSTLY_IDLE = 0.5
_NOISY_SPREAD = 0.2
_MAX_CAUSES = 3


def draw_findings(analysis: Analysis, given: Sequence[Finding]) -> Topics:
    """Return the findings under the questions that they answer."""
    everyone = [_Subject(analysis, series) for series in analysis.series]
    subjects = [each for each in everyone if each.series in analysis.subjects]
    everyone.sort(key=lambda each: each.series != analysis.baseline)
    usage = _Subject.knees, _Subject.idle, _Subject.slowdowns, _Subject.batches, _Subject.variants
    caveats = [*(each for one in everyone for each in one.caveats()), *_noise(analysis), *given]
    return {
        "How fast is it?": [each for one in everyone for each in one.speed()],
        "What does it take to get that?": [f for draw in usage for s in subjects for f in draw(s)],
        "What else is there to know?": sorted(caveats, key=lambda each: not each.warning),
    }


class _Subject:
    """The findings about one series."""

    def __init__(self, analysis: Analysis, series: Series) -> None:
        self.analysis, self.series, self.name = analysis, series, analysis.name(series)
        self.curves = analysis.curves_of(series)
        # Where the host held a simulator back, a curve's shape says nothing about the device.
        self.shapes = [c for c in self.curves.values() if all(r.kept_up is not False for r in c)]

    def clock(self, *others: Series) -> str:
        """Return the clock of the least direct figures."""
        clocks = {MODEL if each.modelled else each.clock for each in (self.series, *others)}
        return next(each for each in (MODEL, IMPORTED, WALL) if each in clocks)

    def finding(self, claim: str, evidence: str, *others: Series, warning: bool = False) -> Finding:
        text, evidence = f"{self.name} {claim}.", _words.sentence(evidence)
        return Finding(text, self.clock(*others), warning, evidence)

    def speed(self) -> list[Finding]:
        baseline, findings = self.analysis.baseline, []
        if baseline and baseline != self.series:
            comparisons = self._against, self._batches_against, self._cpu_saved
            findings = [each for compare in comparisons for each in compare(baseline)]
        if findings or self.series not in self.analysis.subjects:
            return findings
        rows = [best(c[self.series]) for c in self.analysis.curves.values() if self.series in c]
        first, *rest = (f"{figure(row)} for {Task.of(row)}" for row in rows)
        return [self.finding(f"reaches {first}", f"Also {listed(rest, 3)}." if rest else "")]

    def _against(self, baseline: Series) -> Iterator[Finding]:
        ours, theirs = self.curves, self.analysis.curves_of(baseline)
        pairs = {task: matched(ours[task], theirs[task]) for task in ours if task in theirs}
        here = " here" if baseline.clock == WALL != self.series.clock else ""
        for words, group in grouped(pairs.values(), lambda pair: outcome(*pair)).items():
            rows, (one, other) = [row for row, _ in group], group[0]
            evidence = (
                f"{_example(rows)}{figure(one) if one.callers == other.callers else _loaded(one)} "
                f"against {_loaded(other)}{here}, {ratio(one, other)} times the rate."
            )
            curve, others = ours[Task.of(one)], theirs[Task.of(one)]
            ahead = verdict(one, other) > 0 and overtaking(curve, others)
            if ahead and curve[0].callers == others[0].callers < ahead.callers:
                evidence += f" It is ahead only from {load(ahead)}."
            claim = f"is {words} {self.analysis.name(baseline)} for {_tasks(rows, pairs)}"
            yield self.finding(claim, evidence, baseline)

    def _batches_against(self, baseline: Series) -> Iterator[Finding]:
        for task, curves in self.analysis.batches.items():
            ours, theirs = curves.get(self.series, []), curves.get(baseline, [])
            by_load = {(row.batch, row.callers): row for row in theirs if row.batch}
            pairs = [(r, by_load[key]) for r in ours if (key := (r.batch, r.callers)) in by_load]
            if not pairs:
                continue
            rival = f"{self.analysis.name(baseline)} for {task._replace(variant=None)}"
            if not (ahead := overtaking(ours, theirs)):
                claim = f"does not overtake {rival} in batches of up to {pairs[-1][0].batch:,}"
            elif ahead is pairs[0][0]:
                claim = f"is ahead of {rival} at every batch size tried, from {ahead.batch:,}"
            else:
                claim = f"overtakes {rival} from {load(ahead)}"
            one, other = max(pairs, key=lambda pair: pair[0].rate)
            rates = f"{figure(one)} against {figure(other)}, {ratio(one, other)} times the rate"
            yield self.finding(claim, f"At its best, in {load(one)}: {rates}.", baseline)

    def _cpu_saved(self, baseline: Series) -> Iterator[Finding]:
        series, analysis, savings = self.series, self.analysis, []
        if series.clock != WALL or baseline.clock != WALL or series in analysis.devices:
            return  # it is the CPU of another machine, or of a simulation
        for curves in (c for c in analysis.curves.values() if series in c and baseline in c):
            row = best(curves[series])
            ours, theirs = row.cpu_per_op, best(curves[baseline]).cpu_per_op
            if ours and theirs and theirs > _CPU_SAVED * ours:
                savings.append((row, f"{duration(ours)} an operation against {duration(theirs)}."))
        if rows := [row for row, _ in savings]:
            claim = f"takes less of the callers' CPU than {analysis.name(baseline)}"
            tasks = _tasks(rows, analysis.curves)
            yield self.finding(f"{claim} for {tasks}", _example(rows) + savings[0][1])

    def _about(self, rows: Sequence[Result], claim: str, evidence: str) -> Finding:
        """Make a claim for the tasks of several rows, with evidence from the first."""
        return self.finding(f"{claim} for {_tasks(rows, self.curves)}", _example(rows) + evidence)

    def knees(self) -> Iterator[Finding]:
        for claim, group in grouped(filter(is_swept, self.shapes), self._callers_needed).items():
            curve = group[0]
            first, bend = curve[0], knee(curve)
            gain = f"{ratio(bend, first)} times its rate with {first.callers}"
            evidence = f"{_loaded(bend)}, {f'and {_loaded(curve[-1])}' if bend is first else gain}."
            if bend.unit_utilisation is not None and bend.cpu_utilisation is not None:
                evidence += f" With {bend.callers}, its units are {bend.unit_utilisation:.0%} busy"
                evidence += f" and its CPU {bend.cpu_utilisation:.0%}."
            elif self.analysis.fills_host(bend):
                evidence += f" That fills this host's {count(self.analysis.cores, 'core')}."
            fewer = curve[curve.index(bend) - 1].callers
            if self.analysis.is_still_rising(curve):
                evidence += " No more were tried."
            elif bend.callers > 2 * fewer:
                evidence += f" Fewer may do: nothing between {fewer} and {bend.callers} was tried."
            yield self._about([each[0] for each in group], claim, evidence)

    def _callers_needed(self, curve: Curve) -> str:
        if knee(curve) is curve[0]:
            flat = curve[0].rate >= SATURATED * best(curve).rate
            return f"{'gains nothing' if flat else 'shows no clear gain'} from more callers"
        more = " or more" if self.analysis.is_still_rising(curve) else ""
        return f"needs {knee(curve).callers} callers{more} to saturate"

    def idle(self) -> Iterator[Finding]:
        """One number of callers shows no knee, but idle hardware shows that it lies ahead."""
        unswept = [curve[0] for curve in self.shapes if not is_swept(curve)]
        if rows := [row for row in unswept if self._idleness(row)]:
            evidence = f"{self._idleness(rows[0])} with {load(rows[0])}."
            advice = "Try several numbers of threads to find its best."
            yield self._about(rows, "may do more with more callers", f"{evidence} {advice}")

    def _idleness(self, row: Result) -> str | None:
        if row.unit_utilisation is not None:
            idle = max(row.unit_utilisation, row.cpu_utilisation or 0) < _MOSTLY_IDLE
            return f"only {row.unit_utilisation:.0%} of its units' time is used" if idle else None
        # Python's threads mostly take turns, so a process that fills one core is not waiting.
        limit = _MOSTLY_IDLE * min(row.processes, self.analysis.cores)
        idle = row.clock == WALL and 0 < (row.busy_cores or 0) < limit
        return f"only {row.busy_cores:.0%} of one core is used" if idle else None

    def slowdowns(self) -> Iterator[Finding]:
        ends = [(best(curve), curve[-1]) for curve in self.shapes]
        if fallen := [(a, b) for a, b in ends if verdict(a, b) and b.rate < _SLOWED_DOWN * a.rate]:
            rows, (top, last) = [row for row, _ in fallen], fallen[0]
            evidence = f"{_loaded(top)} falls to {_loaded(last)}."
            yield self._about(rows, "slows down with too many callers", evidence)

    def batches(self) -> Iterator[Finding]:
        for task, [single, *_] in self.curves.items():
            curve = self.analysis.batches.get(task._replace(variant=BATCH), {}).get(self.series)
            if curve and task.variant is None:
                helps = verdict(best(curve), single) > 0
                row = knee(curve) if helps else best(curve)
                needs = f"needs {load(row)} to come near its best"
                claim = needs if helps else "gains little from batches"
                evidence = f"{figure(row)} in {load(row)}, against {_loaded(single)} unbatched."
                yield self.finding(f"{claim} for {task}", evidence)
                return  # the best-known algorithm stands for the rest

    def variants(self) -> Iterator[Finding]:
        pairs = [
            matched(self.curves[once], curve)
            for task, curve in self.curves.items()
            if task.variant == INIT_PER_OP
            and (once := task._replace(variant=INIT_ONCE)) in self.curves
        ]
        if not pairs:
            return
        algorithm = pairs[0][0].algorithm
        sizes = {one.bytes or 0: (one, other) for one, other in pairs if one.algorithm == algorithm}
        ends = min(sizes), max(sizes)
        gains = [f"{ratio(*sizes[n])} times the rate at {_words.size(n)}" for n in ends]
        small, large = (verdict(*sizes[n]) for n in ends)
        words = {1: "is faster than", -1: "is slower than", 0: "is much the same as"}[small]
        only = "" if small == large else f" of {_words.size(ends[0])}"
        claim = f"setting {_words.algorithm(algorithm)} up once {words} setting it up for each"
        text = f"On {self.name}, {claim} message{only}."
        yield Finding(text, self.clock(), evidence=f"{INIT_ONCE} gives {listed(gains)}.")

    def caveats(self) -> Iterator[Finding]:
        """Say what failed, fell back or cannot be taken at face value."""
        own = self.analysis.series[self.series]

        def why(verb: str, rows: list[Result], reason: Callable[[Result], str]) -> Finding:
            reasons = list(dict.fromkeys(reason(row).rstrip(".") for row in rows))
            reasons[_MAX_CAUSES:] = ["and others"] * (len(reasons) > _MAX_CAUSES)
            tasks = _tasks(rows, self.analysis.tasks)
            warning = rows[0].status != UNSUPPORTED
            return self.finding(f"{verb} {tasks}", f"Why: {'; '.join(reasons)}.", warning=warning)

        for status, verb in ((ERROR, "failed for"), (UNSUPPORTED, "cannot do")):
            if rows := [row for row in own if row.status == status]:
                yield why(verb, rows, _words.cause)
        for how, rows in grouped((r for r in own if r.fallback_reason), _words.fell_back).items():
            yield why(f"{how} for", rows, lambda row: row.fallback_reason or "")
        if self.series.extrapolated and self.series.modelled:
            claim = f"has no measurement behind its figures for {_tasks(own, self.analysis.tasks)}"
            advice = "They may be wrong many times over. Fit the profile to a measurement of these."
            yield self.finding(claim, advice, warning=True)
        if rows := [row for row in own if row.kept_up is False and row.clock == WALL]:
            advice = "for that, give the simulator itself to --engine, with --clock model"
            if any(s.modelled and s.engine == self.series.engine for s in self.analysis.subjects):
                advice = "quote the modelled rates"
            yield Finding(
                f"This host could not keep up with {self.name} in {count(len(rows), 'row')}.",
                warning=True,
                evidence=f"The first is {Task.of(rows[0])} with {load(rows[0])}. "
                f"Such rows show this host's limit, not the device's: {advice}.",
            )


def _noise(analysis: Analysis) -> Iterator[Finding]:
    repeated = (row for row in analysis.rows if row.spread is not None)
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


def _tasks(rows: Iterable[Result], among: Iterable[Task]) -> str:
    """Name the rows' tasks. An algorithm's name alone stands for all of its tasks."""
    everything, names = grouped(among, lambda task: task.algorithm), []
    for algorithm, some in grouped(grouped(rows, Task.of), lambda task: task.algorithm).items():
        name, total = _words.algorithm(algorithm), len(everything[algorithm])
        if len(some) == total > 1:
            names.append(name)
        else:
            names += [f"{name} ({len(some)} of its {total} cases)"] if some[2:] else map(str, some)
    return listed(names)


def _example(rows: Sequence[Result]) -> str:
    """Introduce evidence about the first row, which needs naming if there are others."""
    task, mixed = Task.of(rows[0]), len({row.algorithm for row in rows}) > 1
    return f"For {task if mixed else task.part}: " if len(rows) > 1 else ""


def _loaded(row: Result) -> str:
    return f"{figure(row)} with {load(row)}"
