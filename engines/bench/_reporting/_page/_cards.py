"""What the templates draw: sections of cards, each a chart with the table behind it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from markupsafe import Markup

from ..._results import IMPORTED, WALL, Result
from .._notes import HOST_LIMITED, MAYBE_CPU_TIME, fell_back
from .._study import KINDS, Series, Study
from ._plot import Plot, Point

COLOURS = 8
_SIGNS = {"†": HOST_LIMITED, "‡": MAYBE_CPU_TIME}


@dataclass(frozen=True)
class Key:
    """How a line or bar is told from the others."""

    name: str
    kind: str
    """measured, simulated, modelled, imported or published: a pattern, and always a word."""
    colour: int | None = None
    detail: str = ""


@dataclass(frozen=True)
class Bar:
    key: Key
    value: float
    cells: Sequence[str]
    remark: str = ""


@dataclass(frozen=True)
class Bars:
    """A chart and its table in one."""

    title: str
    columns: Sequence[str]
    groups: dict[str, list[Bar]]
    notes: Sequence[str] = ()
    subtitle: str = ""
    one_scale: bool = False

    def share(self, bar: Bar, group: list[Bar]) -> float:
        """In percent of the longest bar that it is compared with."""
        among = self.groups.values() if self.one_scale else [group]
        return round(100 * bar.value / max(each.value for bars in among for each in bars), 2)


@dataclass(frozen=True)
class Lines:
    title: str
    plot: Plot
    keys: Sequence[Key]
    table: dict[str, list[Point | None]]
    """For each value of x, a cell for each key."""
    notes: Sequence[str] = ()
    subtitle: str = ""


@dataclass(frozen=True)
class Section:
    anchor: str
    title: str
    lead: str
    shown: int = 2
    """Of many cards, how many are not folded away."""
    cards: list[Bars | Lines] = field(default_factory=list)


class Keys(dict[Series, Key]):
    """An engine has one colour throughout, whether measured or modelled."""

    def __init__(self, study: Study) -> None:
        owners = list(dict.fromkeys((each.engine, each.source) for each in study.series))
        for series in study.series:
            device = study.devices.get(series)
            kind = "simulated" if device and series.clock == WALL else KINDS[series.clock]
            if device and not series.modelled and series.source:
                device = f"simulated {device}"
            self[series] = Key(
                study.short[series.engine],
                "modelled" if series.modelled else kind,
                owners.index((series.engine, series.source)) % COLOURS,
                ", ".join(filter(None, [device, series.source])),
            )

    def of(self, row: Result) -> Key:
        return self[Series.of(row)]


def sign(row: Result) -> str:
    """Follows a figure that must not be taken at face value."""
    if row.kept_up is False:
        return "†"
    return "‡" if row.clock == IMPORTED and row.source_clock is None else ""


def footnotes(rows: Iterable[Result]) -> list[str]:
    notes = []
    for row in rows:
        if mark := sign(row):
            notes.append(f"{mark} {_SIGNS[mark][0].upper()}{_SIGNS[mark][1:]}.")
        if row.fallback_reason:
            notes.append(f"{row.engine} {fell_back(row)}.")
    return list(dict.fromkeys(notes))


def breakable(name: str) -> Markup:
    """A spec has no spaces, so a narrow column may break it after its punctuation."""
    return Markup("<wbr>").join(re.split("(?<=[:;=,])", name))


def typeset(text: str) -> str:
    """The terminal's ASCII, with the signs that a page can afford."""
    text = re.sub(r"(?<=\d)(us|ms|s)\b", "\N{NO-BREAK SPACE}\\1", text)
    return text.replace("\N{NO-BREAK SPACE}us", "\N{NO-BREAK SPACE}µs")
