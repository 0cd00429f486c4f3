"""Ratios and their intervals, from slices whose noise is chosen."""

import json
import math
import random
import re

import pytest

from cryptoframe_engines._common.results import Result
from cryptoframe_engines.bench.pairing import paired_ratio
from cryptoframe_engines.bench.report import Report
from support.programs import ROOT


def test_the_sides_alternate_and_keep_their_own_rates(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from targets import take_turns

    calls = []
    sides = [lambda side=side: calls.append(side) or side for side in (1, 2)]
    assert take_turns(sides, 3) == [[1, 1, 1], [2, 2, 2]]
    assert calls == [1, 2, 2, 1, 1, 2]


def test_the_interval_is_never_narrower_than_the_exact_sign_tests():
    for count in range(1, 200):
        _, low, high = paired_ratio(range(1, count + 1), [1] * count)
        chance_outside = 2 * sum(math.comb(count, heads) for heads in range(int(low))) / 2**count
        assert chance_outside <= 0.05
        assert high == (count + 1 - low if count >= 6 else math.inf)
    assert paired_ratio(range(1, 51), [1] * 50) == (25.5, 18, 33)


def compared(rate, generator, jitter=0.04):
    """Time two engines on a machine whose speed drifts by half, and which sometimes stalls."""
    speeds = [generator.uniform(500, 1000) for _ in range(50)]

    def row(engine, factor):
        noise = (generator.gauss(1, jitter) / generator.choice([1] * 9 + [3]) for _ in speeds)
        slices = [factor * speed * abs(each) for speed, each in zip(speeds, noise, strict=True)]
        figures = {"slices": slices, "spread": 0.1, "ops_per_second": sum(slices) / 50}
        return Result(engine=engine, algorithm="rsa2048", operation="sign", **figures)

    report = json.loads(Report([row("software", 1), row("hsm", rate)], baseline="software").json())
    return report["results"][1], report["findings"][1]


def test_equal_engines_are_not_told_apart_and_a_tenth_is():
    generator = random.Random(1)
    equal = [compared(1, generator) for _ in range(20)]
    assert all(row["ratio_low"] < 1 < row["ratio_high"] for row, _ in equal)
    assert all("hsm is about as fast as software" in finding["text"] for _, finding in equal)
    for _ in range(10):
        row, finding = compared(1.1, generator)
        assert (row["ratio_to"], row["ratio"]) == ("software", pytest.approx(1.1, abs=0.05))
        assert "hsm is faster than software" in finding["text"]
        assert re.search(r"times the rate \(95% interval 1\.\d\d-1\.\d\d\)", finding["evidence"])


def test_no_claim_is_made_that_the_interval_does_not_support():
    generator = random.Random(2)
    for _ in range(20):
        row, finding = compared(1.1, generator, jitter=0.4)
        assert ("faster" in finding["text"]) == (row["ratio_low"] > 1)
        assert "about as fast" not in finding["text"]
