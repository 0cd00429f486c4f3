"""Comparing two rates on a noisy machine. The benchmark and the timing scripts both use this.

The sides take turns in short slices, so that a disturbance tends to fall on both slices of a pair.
The ratio is the median of the pairs' ratios, which ignores the pairs that it fell on unevenly.
"""

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple, TypeVar

T = TypeVar("T")

FEWEST_PAIRS = 6
"""With fewer pairs, even the whole range of their ratios is not a 95% interval."""


class Ratio(NamedTuple):
    """One rate divided by another, with the ends of its 95% confidence interval."""

    value: float
    low: float
    high: float


def in_turn(sides: Sequence[T], round_number: int) -> Sequence[T]:
    """Return the order for one round. It alternates, so that no side gains from going first."""
    return sides[::-1] if round_number % 2 else sides


def paired_ratio(ours: Sequence[float], theirs: Sequence[float]) -> Ratio:
    """Return the median ratio of rates that were measured in the same rounds.

    The interval is that of the sign test, which assumes nothing about the shape of the noise. With
    fewer than `FEWEST_PAIRS` it runs from 0 to infinity.
    """
    ratios = sorted(one / other for one, other in zip(ours, theirs, strict=True))
    # Each ratio is below the true median as often as a coin shows heads. This is the normal
    # approximation to the number of heads that 39 runs in 40 reach.
    outside = int((len(ratios) + 1 - 1.96 * math.sqrt(len(ratios))) / 2)
    ends = [0, *ratios, math.inf]
    return Ratio(median(ratios), ends[outside], ends[-1 - outside])
