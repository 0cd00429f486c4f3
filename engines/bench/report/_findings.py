"""Conclusions in plain words. Each is drawn from the rows, and gives figures that bear it out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ..._common.results import ERROR, IMPORTED, MODEL, UNSUPPORTED, WALL, Finding, Result
from ..._common.tables import counted
from .._cases import INIT_ONCE, INIT_PER_OP
from .._measurement import SATURATED
from . import _analysis, _words
from ._analysis import Analysis, Curve, Series, Task, best, grouped, knee, matched, ratio, verdict
from ._words import duration, figure, listed, load, times

Topics = dict[str, list[Finding]]

CAVEATS = "What else is there to know?"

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
    usage = _Subject.knees, _Subject.idle, _Subject.slowdowns, _Subject.variants
    caveats = [*(each for one in everyone for each in one.caveats()), *_noise(analysis), *given]
    return {
        "How fast is it?": [each for one in everyone for each in one.speed()],
        "What does it take to get that?": [f for draw in usage for s in subjects for f in draw(s)],
        CAVEATS: sorted(caveats, key=lambda each: not each.warning),
    }


def draw_verdict(analysis: Analysis) -> Iterator[Finding]:
    """Say how each engine compares with the baseline, and how many callers fill it."""
    for series in [s for s in analysis.subjects if s != analysis.baseline] or analysis.subjects:
        subject = _Subject(analysis, series)
        first, *others = subject.speed()
        yield from (first, *(replace(each, evidence="") for each in others))
        subject.shapes = subject.shapes[:1]  # The best-known task stands for the rest.
        yield from (replace(each, evidence="") for each in subject.knees())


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
        """Compare with the baseline, or else give the rates."""
        baseline, is_subject = self.analysis.baseline, self.series in self.analysis.subjects
        findings: list[Finding] = []
        if baseline and baseline != self.series:
            findings += self._against(baseline) if is_subject else ()
            findings += [*self._batches_against(baseline), *self._cpu_saved(baseline)]
        if findings or not is_subject:
            return findings
        rows = [best(c[self.series]) for c in self.analysis.curves.values() if self.series in c]
        first, *rest = (f"{figure(row)} for {Task.of(row)}" for row in rows)
        return [self.finding(f"reaches {first}", f"Also {listed(rest, 3)}." if rest else "")]

    def _against(self, baseline: Series) -> Iterator[Finding]:
        ours, theirs = self.curves, self.analysis.curves_of(baseline)
        pairs = {task: matched(ours[task], theirs[task]) for task in ours if task in theirs}
        here = " here" if baseline.clock == WALL != self.series.clock else ""
        for words, group in grouped(pairs.values(), lambda pair: _analysis.outcome(*pair)).items():
            rows, (one, other) = [row for row, _ in group], group[0]
            evidence = (
                f"{_example(rows)}{figure(one) if one.callers == other.callers else _loaded(one)} "
                f"against {_loaded(other)}{here}, {times(ratio(one, other))}."
            )
            curve, others = ours[Task.of(one)], theirs[Task.of(one)]
            ahead = verdict(one, other) > 0 and _analysis.overtaking(curve, others)
            if ahead and curve[0].callers == others[0].callers < ahead.callers:
                evidence += f" It is ahead only from {load(ahead)}."
            claim = f"is {words} {self.analysis.name(baseline)} for {_tasks(rows, pairs)}"
            yield self.finding(claim, evidence, baseline)

    def _batches_against(self, baseline: Series) -> Iterator[Finding]:
        for task, ours in self.analysis.curves_of(self.series, batches=True).items():
            theirs = self.analysis.curves[task].get(baseline, [])
            by_load = {(row.batch, row.callers): row for row in theirs if row.batch}
            pairs = [(r, by_load[key]) for r in ours if (key := (r.batch, r.callers)) in by_load]
            if not pairs:
                continue
            rival = f"{self.analysis.name(baseline)} for {task._replace(variant=None)}"
            claim = f"does not overtake {rival} in batches of up to {pairs[-1][0].batch:,}"
            if ahead := _analysis.overtaking(ours, theirs):
                claim = f"overtakes {rival} from {load(ahead)}"
            one, other = max(pairs, key=lambda pair: pair[0].rate)
            rates = f"{figure(one)} against {figure(other)}, {times(ratio(one, other))}"
            yield self.finding(claim, f"At its best, in {load(one)}: {rates}.", baseline)

    def _cpu_saved(self, baseline: Series) -> Iterator[Finding]:
        series, analysis, savings = self.series, self.analysis, []
        if series.clock != WALL or baseline.clock != WALL or series.device:
            return  # The CPU time is that of another machine, or of a simulation.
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
        swept = filter(_analysis.is_swept, self.shapes)
        for claim, group in grouped(swept, self._callers_needed).items():
            curve = group[0]
            first, bend = curve[0], knee(curve)
            more = curve[-1] if bend is first else bend
            evidence = f"{_loaded(more)} against {_loaded(first)}, {times(ratio(more, first))}."
            if bend.unit_utilisation is not None and bend.cpu_utilisation is not None:
                evidence += f" With {bend.callers}, its units are {bend.unit_utilisation:.0%} busy"
                evidence += f" and its CPU {bend.cpu_utilisation:.0%}."
            elif self.analysis.fills_host(bend):
                evidence += f" That fills this host's {counted(self.analysis.cores, 'core')}."
            yield self._about([each[0] for each in group], claim, evidence)

    def _callers_needed(self, curve: Curve) -> str:
        if knee(curve) is curve[0]:
            flat = all(SATURATED * ratio(row, curve[0]).high <= 1 for row in curve)
            return f"{'gains little' if flat else 'shows no clear gain'} from more callers"
        unsure = (
            self.analysis.is_still_rising(curve) or knee(curve).rate < SATURATED * best(curve).rate
        )
        return f"needs {knee(curve).callers} callers{' or more' * unsure} to saturate"

    def idle(self) -> Iterator[Finding]:
        """One number of callers shows no knee, but idle hardware shows that it lies ahead."""
        unswept = [curve[0] for curve in self.shapes if not _analysis.is_swept(curve)]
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

    def variants(self) -> Iterator[Finding]:
        """Say what it costs to set a cipher up, at the smallest size, where that weighs most."""
        pairs = [
            matched(self.curves[streamed], curve)
            for task, curve in self.curves.items()
            if task.variant == INIT_PER_OP
            and (streamed := task._replace(variant=INIT_ONCE)) in self.curves
        ]
        if pairs:
            once, each = min(pairs, key=lambda pair: pair[0].bytes or 0)
            claim = f"{INIT_ONCE} is {_analysis.outcome(once, each)} {INIT_PER_OP}"
            text = f"On {self.name}, {claim} for {Task.of(once)._replace(variant=None)}."
            evidence = f"{figure(once)} against {figure(each)}, {times(ratio(once, each))}."
            yield Finding(text, self.clock(), evidence=evidence)

    def caveats(self) -> Iterator[Finding]:
        """Say what failed, fell back or cannot be taken at face value."""
        own = self.analysis.series[self.series]

        def why(claim: str, causes: Iterable[str], warning: bool = True) -> Finding:
            reasons = list(dict.fromkeys(each.rstrip(".") for each in causes))
            reasons[_MAX_CAUSES:] = ["and others"] * (len(reasons) > _MAX_CAUSES)
            return self.finding(claim, f"Why: {'; '.join(reasons)}.", warning=warning)

        tasks = self.analysis.tasks
        if rows := [row for row in own if row.status == ERROR]:
            yield why(f"failed for {_tasks(rows, tasks)}", map(_words.cause, rows))
        # A simulator refuses the same work on both clocks, which is said once.
        owner = self.series.engine, self.series.source
        rows = [row for row in self.analysis.rows if (row.engine, row.source) == owner]
        if (rows := [row for row in rows if row.status == UNSUPPORTED]) and rows[0] in own:
            claim = f"cannot do {_tasks(rows, tasks, most=len(rows))} ({UNSUPPORTED})"
            yield why(claim, map(_words.cause, rows), warning=False)
        for how, rows in grouped((r for r in own if r.fallback_reason), _words.fell_back).items():
            yield why(f"{how} for {_tasks(rows, tasks)}", (r.fallback_reason or "" for r in rows))
        if self.series.extrapolated and self.series.modelled:
            claim = f"has no measurement behind its figures for {_tasks(own, tasks)}"
            advice = "They may be wrong many times over. Fit the profile to a measurement of these."
            yield self.finding(claim, advice, warning=True)
        if rows := [row for row in own if row.kept_up is False and row.clock == WALL]:
            text = f"This host could not keep up with {self.name} in {counted(len(rows), 'row')}."
            advice = "For the device's own rates, quote its model's, as --clock model gives them."
            yield Finding(text, WALL, True, advice)


def _noise(analysis: Analysis) -> Iterator[Finding]:
    repeated = (row for row in analysis.rows if row.spread is not None)
    for source, rows in grouped(repeated, lambda row: row.source).items():
        if noisy := [row.spread for row in rows if row.spread and row.spread > _NOISY_SPREAD]:
            among = counted(len(rows), "measured row") + (f" in {source}" if source else "")
            yield Finding(
                f"The timing is noisy in {len(noisy)} of {among}.",
                rows[0].clock,
                warning=True,
                evidence=f"Their repeats differ by over {_NOISY_SPREAD:.0%}, and at worst by "
                f"{max(noisy):.0%}. Run for longer, or on a quieter machine, before quoting them.",
            )


def _tasks(rows: Iterable[Result], among: Iterable[Task], most: int = 6) -> str:
    """Name the rows' tasks. An algorithm's name alone stands for all of its tasks."""
    everything, names = grouped(among, lambda task: task.algorithm), []
    for algorithm, some in grouped(grouped(rows, Task.of), lambda task: task.algorithm).items():
        name, total = _words.algorithm(algorithm), len(everything[algorithm])
        if len(some) == total > 1:
            names.append(name)
        else:
            names += [f"{name} ({len(some)} of its {total} cases)"] if some[2:] else map(str, some)
    return listed(names, most)


def _example(rows: Sequence[Result]) -> str:
    """Introduce evidence about the first row, which needs naming if there are others."""
    return f"For {Task.of(rows[0])}: " if rows[1:] else ""


def _loaded(row: Result) -> str:
    return f"{figure(row)} with {load(row)}"
