"""Conclusions in plain words. Each is drawn from the rows, and gives figures that bear it out."""

from collections.abc import Sequence

from ..._results import Finding
from .._study import Study
from . import _caveats, _load, _speed

Topics = dict[str, list[Finding]]


def draw(study: Study, extra: Sequence[Finding]) -> Topics:
    """Under the questions that they answer. `extra` are those that rows cannot show."""
    caveats = [*_caveats.draw(study), *extra]
    topics = {
        "How fast is it?": list(_speed.draw(study)),
        "What does it take to get that?": list(_load.draw(study)),
        "What else is there to know?": sorted(caveats, key=lambda each: not each.warning),
    }
    return {question: findings for question, findings in topics.items() if findings}
