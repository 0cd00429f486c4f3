"""What the commands print: tables that read well in a terminal, and are Markdown too."""

from collections.abc import Iterable, Sequence

from ._measurements import Measurements
from ._profile import Profile
from ._published import Claim, Comparison, bcm5820_gap
from ._virtual_time import simulate


def published(comparisons: Sequence[Comparison], claims: Sequence[Claim]) -> str:
    gap = [
        [str(card.units), "on" if card.crt else "off", str(callers), _rate(signs), f"{share:.0%}"]
        for card, callers, signs, share in bcm5820_gap()
    ]
    return "\n".join(
        [
            _table(
                "device|work|MHz|callers|published|modelled|error|allowed|left out",
                map(_compared, comparisons),
                text_columns=2,
            ),
            _table(
                "claim|modelled|holds",
                ([each.text, each.modelled, "yes" if each.holds else "NO"] for each in claims),
                text_columns=1,
            ),
            _table("bcm5820's units|CRT|callers|modelled RSA-1024 signs/s|of the gap to 800", gap),
        ]
    )


def fitted(profile: Profile, seen: Measurements, threads: Iterable[int]) -> str:
    rows = []
    for callers in sorted({*threads, *(each.callers for each in seen.rates)}):
        model = simulate(profile, seen.work, callers)
        rate = model.ops / model.seconds
        times = callers / rate, model.queue_wait
        modelled = [*(f"{each * 1e3:,.3f}" for each in times), f"{model.unit_utilisation:.0%}"]
        measured = [each.per_second for each in seen.rates if each.callers == callers]
        compared = [(_rate(each), _error(rate / each - 1)) for each in measured] or [("", "")]
        rows += [[str(callers), each, _rate(rate), error, *modelled] for each, error in compared]
    return _table("callers|measured/s|modelled/s|error|mean ms|queued ms|units busy", rows)


def _compared(each: Comparison) -> list[str]:
    figure = each.figure
    show = (lambda rate: f"{rate / 1e9:.2f} GB/s") if figure.unit == "bytes/s" else _rate
    work = f"{figure.algorithm} {figure.operation}"
    row = [figure.device, work, str(figure.clock_mhz or ""), str(each.callers), show(figure.value)]
    if each.error is None:
        return [*row, "declined", "", "", ""]
    allowed = f"{each.tolerance:.0%}" + ("" if each.holds else " MISSED")
    left_out = "too few" if each.left_out_error is None else _error(each.left_out_error)
    return [*row, show(figure.value * (1 + each.error)), _error(each.error), allowed, left_out]


def _rate(rate: float) -> str:
    return f"{rate:,.1f}"


def _error(share: float) -> str:
    return f"{share:+z.1%}"


def _table(headings: str, rows: Iterable[list[str]], text_columns: int = 0) -> str:
    cells = [headings.split("|"), *rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(
        1, ["-" * (width - 1) + "-:"[at >= text_columns] for at, width in enumerate(widths)]
    )
    lines = (
        " | ".join(
            cell.ljust(width) if at < text_columns else cell.rjust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in cells
    )
    return "".join(f"| {line} |\n" for line in lines)
