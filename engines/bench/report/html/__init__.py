"""The HTML report: one page that needs no script, font or network."""

import re
from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from ...._common.results import Source
from .._analysis import Analysis
from .._findings import Topics, draw_verdict
from .._listings import TEXT_COLUMNS, listings
from ._sections import KINDS, Sections


def render(
    analysis: Analysis, topics: Topics, host: Mapping[str, object], sources: Sequence[Source]
) -> str:
    loader = PackageLoader(__name__)
    templates = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters["typeset"] = _typeset
    return templates.get_template("page.html").render(
        analysis=analysis,
        sections=Sections(analysis),
        verdict=list(draw_verdict(analysis)),
        listings=list(listings(analysis)),
        text_columns=TEXT_COLUMNS,
        topics=topics,
        kinds=KINDS,
        host=host,
        sources=sources,
    )


def _typeset(text: str) -> str:
    """Set units of time apart from their numbers, and spell microseconds properly."""
    return re.sub(r"(?<=\d)([um]?s)\b", lambda unit: "\xa0" + unit[1].replace("u", "µ"), text)
