"""The command's tables, which read well in a terminal and are Markdown too."""

from collections.abc import Iterable, Sequence

from ..._common.tables import table
from .._model.profile import Profile
from .._model.simulation import simulate
from .measurements import Measurements
from .published import Claim, Comparison, bcm5820_gap


def published(comparisons: Sequence[Comparison], claims: Sequence[Claim]) -> str:
    gap = [
        [str(card.units), "on" if card.crt else "off", str(callers), _rate(signs), f"{share:.0%}"]
        for card, callers, signs, share in bcm5820_gap()
    ]
    verdicts = ([each.text, each.modelled, "yes" if each.holds else "NO"] for each in claims)
    headings = "device|work|MHz|callers|published|modelled|error|allowed|left out"
    tables = [
        _table(headings, map(_compared, comparisons), text_columns=2),
        _table("claim|modelled|holds", verdicts, text_columns=1),
        _table("bcm5820's units|CRT|callers|modelled RSA-1024 signs/s|of the gap to 800", gap),
    ]
    return "\n".join(tables)


def fitted(profile: Profile, measurements: Measurements, threads: Iterable[int]) -> str:
    rows = []
    for callers in sorted({*threads, *measurements.callers}):
        model = simulate(profile, measurements.work, callers)
        rate = model.ops / model.seconds
        times = callers / rate, model.queue_wait
        modelled = [*(f"{each * 1e3:,.3f}" for each in times), f"{model.unit_utilisation:.0%}"]
        measured = [each.per_second for each in measurements.rates if each.callers == callers]
        compared = [(_rate(each), _error(rate / each - 1)) for each in measured] or [("", "")]
        rows += [[str(callers), each, _rate(rate), error, *modelled] for each, error in compared]
    return _table("callers|measured/s|modelled/s|error|mean ms|queued ms|units busy", rows)


def _compared(each: Comparison) -> list[str]:
    figure = each.figure
    show = (lambda rate: f"{rate / 1e9:.2f} GB/s") if figure.unit == "bytes/s" else _rate
    work = f"{figure.algorithm} {figure.operation}"
    row = [figure.device, work, str(figure.clock_mhz or ""), str(each.callers), show(figure.value)]
    if each.error is None:
        return [*row, "declined", "", "" if each.unmodelled else "MISSED", ""]
    allowed = f"{each.tolerance:.0%}" + ("" if each.holds else " MISSED")
    left_out = "too few" if each.left_out_error is None else _error(each.left_out_error)
    return [*row, show(figure.value * (1 + each.error)), _error(each.error), allowed, left_out]


def _rate(rate: float) -> str:
    return f"{rate:,.1f}"


def _error(share: float) -> str:
    return f"{share:+z.1%}"


def _table(headings: str, rows: Iterable[list[str]], text_columns: int = 0) -> str:
    names = headings.split("|")
    return "\n".join(table(names, rows, right=names[text_columns:], markdown=True)) + "\n"
