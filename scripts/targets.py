"""The command line of the timing scripts, which holds ratios of two rates to their targets.

The timed loop and the pairing are the benchmark's. The exit status is 1 if a target is missed.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import repeat
from statistics import median
from time import perf_counter

from cryptoframe_engines.bench._callers import closed_loop
from cryptoframe_engines.bench.pairing import FEWEST_PAIRS, in_turn, paired_ratio

SLICE_SECONDS = 0.04
HEADINGS = f"{'':60}{'ops/s':>10}{'baseline/s':>12}{'ratio':>7}{'95% interval':>14}{'target':>8}"

Call = Callable[[], object]
Rate = Callable[[], float]


@dataclass(frozen=True)
class Comparison:
    name: str
    target: float
    """The least ratio that passes, or 0 for none."""
    measured: Rate
    baseline: Rate
    share_of_rounds: float = 1.0
    """Less than 1 where a round is long."""


def loop(call: Call) -> float:
    """Return the calls a second over one slice."""
    starts, ends, _ = closed_loop(perf_counter() + SLICE_SECONDS, call)
    return len(ends) / (ends[-1] - starts[0])


def tight_loop(call: Call) -> float:
    """Do as `loop` does for a call of a few microseconds.

    Reading the clock after each call would slow both sides alike, and so pull their ratio to 1.
    """

    def hundred_calls() -> None:
        for _ in repeat(None, 100):
            call()

    return 100 * loop(hundred_calls)


def in_threads(count: int, call: Call, pool: ThreadPoolExecutor) -> float:
    """Return the calls a second over one slice, from the first start to the last thread's end."""
    start = perf_counter()
    threads = pool.map(closed_loop, [start + SLICE_SECONDS] * count, [call] * count)
    return sum(len(each.ends) for each in threads) / (perf_counter() - start)


def take_turns(sides: Sequence[Rate], rounds: int) -> list[list[float]]:
    """Call each side once in each round, and return the rates that each side gave."""
    rates: list[list[float]] = [[] for _ in sides]
    for number in range(rounds):
        for index in in_turn(range(len(sides)), number):
            rates[index].append(sides[index]())
    return rates


def compare(comparison: Comparison, rounds: int) -> bool:
    """Measure and print one row, and return whether it meets its target."""
    rounds = max(FEWEST_PAIRS, round(rounds * comparison.share_of_rounds))
    measured, baseline = take_turns([comparison.measured, comparison.baseline], rounds)
    ratio, target = paired_ratio(measured, baseline), comparison.target
    print(
        f"{comparison.name:60}{median(measured):10,.0f}{median(baseline):12,.0f}{ratio.value:7.3f}"
        f"{f'{ratio.low:.2f}-{ratio.high:.2f}':>14}{f'{target:.2f}' if target else '':>8}"
        f"{'' if ratio.value >= target else '  MISSED'}",
        flush=True,
    )
    return ratio.value >= target


def main(about: str, rounds: int, comparisons: Callable[[ExitStack], Iterator[Comparison]]) -> int:
    parser = argparse.ArgumentParser(description=about.partition("\n")[0])
    parser.add_argument("words", nargs="*", help="run only the comparisons that have them all")
    parser.add_argument("--rounds", type=int, default=rounds, help=f"for each (default {rounds})")
    options = parser.parse_args()
    print(HEADINGS)
    with ExitStack() as resources:
        met = [
            compare(comparison, options.rounds)
            for comparison in comparisons(resources)
            if all(word in comparison.name for word in options.words)
        ]
    return 0 if met and all(met) else 1
