"""The HTML report: one page that needs no script, font or network."""

import re
from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ...._common.results import Source
from .._analysis import Analysis
from .._findings import Topics
from .._listings import TEXT_COLUMNS, listings
from ._cards import KINDS, Styles
from ._comparisons import at_a_glance, cpu_use, published_machines, side_by_side
from ._sweeps import batch_sizes, callers, key_sizes, latency, message_sizes, offered_load

_SECTIONS = (
    *(offered_load, side_by_side, callers, batch_sizes, latency),
    *(key_sizes, message_sizes, cpu_use, published_machines),
)


def render(
    analysis: Analysis, topics: Topics, host: Mapping[str, object], sources: Sequence[Source]
) -> str:
    templates = Environment(
        loader=PackageLoader(__name__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"breakable": _breakable, "typeset": _typeset}
    styles = Styles(analysis)
    return templates.get_template("page.html").render(
        analysis=analysis,
        styles=styles,
        glance=at_a_glance(analysis, styles),
        sections=[each for section in _SECTIONS if (each := section(analysis, styles)).cards],
        listings=list(listings(analysis)),
        text_columns=TEXT_COLUMNS,
        topics=topics,
        kinds=KINDS,
        host=host,
        sources=sources,
    )


def _breakable(name: str) -> Markup:
    """Let a narrow column break a spec, which has no spaces, after its punctuation."""
    return Markup("<wbr>").join(re.split("(?<=[:;=,])", name))


def _typeset(text: str) -> str:
    """Set units of time apart from their numbers, and spell microseconds properly."""
    return re.sub(r"(?<=\d)([um]?s)\b", lambda unit: "\xa0" + unit[1].replace("u", "µ"), text)
