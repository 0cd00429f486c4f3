"""The HTML report: one page that needs no script, font or network."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from ..._results import Source
from .._findings import Topics
from .._lines import TEXT_COLUMNS, listings
from .._study import KINDS, Study
from ._cards import Keys, breakable, typeset
from ._comparisons import at_a_glance, cpu_use, for_scale, side_by_side
from ._sweeps import batch_sizes, callers, key_sizes, latency, message_sizes

_SECTIONS = (
    *(side_by_side, callers, batch_sizes, latency),
    *(key_sizes, message_sizes, cpu_use, for_scale),
)


def render(study: Study, topics: Topics, host: dict[str, Any], sources: Sequence[Source]) -> str:
    keys = Keys(study)
    return _template().render(
        study=study,
        keys=keys,
        glance=at_a_glance(study, keys),
        sections=[each for section in _SECTIONS if (each := section(study, keys)).cards],
        listings=list(listings(study)),
        text_columns=TEXT_COLUMNS,
        topics=topics,
        kinds=KINDS,
        host=host,
        sources=sources,
    )


@cache
def _template() -> Template:
    templates = Environment(
        loader=PackageLoader(__name__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"breakable": breakable, "typeset": typeset}
    return templates.get_template("page.html")
