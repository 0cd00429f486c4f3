"""Measuring one rate against another on a noisy machine.

Each round times the two sides briefly, in turn first, and the median of the rounds' ratios is
reported. The exit status is 1 if a target is missed.
"""

import argparse
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median
from time import perf_counter

SLICE_SECONDS = 0.04

Call = Callable[[], object]
Rate = Callable[[], float]


@dataclass(frozen=True)
class Comparison:
    name: str
    target: float
    """0 for none."""
    measured: Rate
    baseline: Rate
    share_of_rounds: float = 1.0
    """Less than 1 where a round is long."""


def loop(call: Call) -> float:
    count, start = 0, perf_counter()
    while (elapsed := perf_counter() - start) < SLICE_SECONDS:
        call()
        count += 1
    return count / elapsed


def in_threads(count: int, call: Call, pool: ThreadPoolExecutor) -> float:
    """All calls, over the time from the first thread's start to the last one's end."""

    def calls_until(deadline: float) -> int:
        calls = 0
        while perf_counter() < deadline:
            call()
            calls += 1
        return calls

    start = perf_counter()
    return sum(pool.map(calls_until, [start + SLICE_SECONDS] * count)) / (perf_counter() - start)


def compare(comparison: Comparison, rounds: int) -> bool:
    pairs = []
    for number in range(max(3, round(rounds * comparison.share_of_rounds))):
        sides = [comparison.measured, comparison.baseline]
        rates = {side: side() for side in (sides if number % 2 else reversed(sides))}
        pairs.append((rates[comparison.measured], rates[comparison.baseline]))
    ratio = median(measured / baseline for measured, baseline in pairs)
    measured, baseline = map(median, zip(*pairs, strict=True))
    verdict = "" if ratio >= comparison.target else "  MISSED"
    print(
        f"{comparison.name:60}{measured:10,.0f}{baseline:12,.0f}"
        f"{ratio:7.3f}{f'{comparison.target:.2f}' if comparison.target else '':>8}{verdict}",
        flush=True,
    )
    return not verdict


def main(about: str, rounds: int, comparisons: Callable[[ExitStack], Iterator[Comparison]]) -> int:
    parser = argparse.ArgumentParser(description=about.partition("\n")[0])
    parser.add_argument("words", nargs="*", help="run only the comparisons that have them all")
    parser.add_argument("--rounds", type=int, default=rounds, help=f"for each (default {rounds})")
    options = parser.parse_args()
    print(f"{'':60}{'ops/s':>10}{'baseline/s':>12}{'ratio':>7}{'target':>8}")
    with ExitStack() as resources:
        met = [
            compare(comparison, options.rounds)
            for comparison in comparisons(resources)
            if all(word in comparison.name for word in options.words)
        ]
    return 0 if met and all(met) else 1
