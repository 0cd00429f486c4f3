"""Capacity planning: the open loop, the search for a rate, and the gate on earlier rates."""

import json
from dataclasses import replace
from unittest.mock import Mock

import pytest

from cryptoframe_engines._common.results import Result, Source
from cryptoframe_engines.bench._cases import Case
from cryptoframe_engines.bench._driver import Benchmark, Plan
from cryptoframe_engines.bench._measurement import Sample
from cryptoframe_engines.bench.report import Goals, Report

WAITS = "sha256", "--engine", "odd:habit=waits"  # each call sleeps for 5 ms


def test_latency_counts_from_when_a_call_was_due(bench, odd_engine):
    """One caller serves at most 200 a second, so the last of 160 calls is 0.4 s late or more."""
    options = "--rate", "400", "--seconds", "0.4", "--max-p99", "60000", "--json", "-"
    result = bench(*WAITS, *options, status=3)
    [row] = json.loads(result.stdout)["results"]
    assert row["offered_rate"] == 400
    assert row["ops_per_second"] < 202
    assert row["latency"]["p99"] > 0.3
    assert "the queue keeps growing" in result.stderr


def test_processes_and_threads_share_the_offered_calls(rows, odd_engine):
    options = "--rate", "10,30", "--seconds", "0.5", "--multi", "2", "--threads", "8"
    found = rows(*WAITS, *options)
    assert [(row["offered_rate"], row["ops"]) for row in found] == [(10, 5), (30, 15)]
    for row in found:
        assert row["seconds"] >= 0.5
        assert row["latency"]["p50"] >= 0.005
        assert row["checked_by"] == "software"


def test_a_hopeless_rate_ends_soon(rows, odd_engine):
    [row] = rows(*WAITS, "--rate", "1e9", timeout=60)
    assert row["ops"] <= 21


@pytest.mark.parametrize(("capacity", "found"), [(700, 688), (5, None)])
def test_the_search_finds_the_highest_rate_that_holds(monkeypatch, idle_pool, capacity, found):
    def measure(_, job, seconds, check):
        rate = job.measurement.row.offered_rate or 1000
        job.measurement.add([Sample(rate, 0, 1, [0.01 if rate <= capacity else 0.03])])

    monkeypatch.setattr(Benchmark, "_measure", measure)
    benchmark = Benchmark(Plan([[Case("sha256", "digest")]], max_p99=0.02))
    benchmark.run([idle_pool], Mock())
    report = Report(benchmark.rows, goals=Goals(0.02, searched=True))
    [verdict] = report.topics["Will it hold?"]
    assert report.missed_goal == verdict.warning == (not found)
    assert (f"within 20ms up to {found}/s" if found else "misses the goal") in verdict.text


def row(engine="hsm", rate=100, **fields):
    usual = {"algorithm": "rsa2048", "operation": "sign", "ops": 100, "seconds": 1.0}
    return Result(engine=engine, ops_per_second=rate, **usual | fields)


@pytest.mark.parametrize(
    ("served", "p50", "p99", "limit", "missed", "words"),
    [
        (100, 0.01, 0.1, 0.2, False, "holds p99 within 200ms at 100/s"),
        (100, 0.01, 0.3, 0.2, True, "misses the goal of p99 within 200ms at 100/s"),
        (90, 0.05, 0.1, 0.2, True, "misses"),  # the queue would pass the limit in a longer run
        (90, 0.01, 0.1, 0.2, False, "holds"),  # only the last call stalled
        (90, 0.05, 0.1, None, False, "falls behind at 100/s"),
    ],
)
def test_the_verdict_on_a_rate(served, p50, p99, limit, missed, words):
    measured = row(rate=served, offered_rate=100, latency={"p50": p50, "p95": p99, "p99": p99})
    report = Report([measured], goals=Goals(limit))
    [verdict] = report.topics["Will it hold?"]
    assert (report.missed_goal, words in verdict.text) == (missed, True)


def test_an_engine_that_cannot_do_the_work_misses_the_goal():
    assert Report([row(rate=None, status="unsupported")], goals=Goals(0.2)).missed_goal


@pytest.mark.parametrize(
    ("now", "then", "missed"),
    [
        ([row(rate=91)], [row()], False),
        ([row(rate=89)], [row()], True),
        ([row(rate=80, spread=0.4)], [row(spread=0.2)], False),
        ([row(rate=70, spread=0.4)], [row(spread=0.2)], True),
        ([row(rate=None, status="unsupported")], [row()], True),
        ([row(threads=8)], [row()], True),  # nothing could be compared
        ([row(padding="pss")], [row()], True),
        ([row(clock="model")], [row()], True),
        ([row("pkcs11:a", 10), row("software")], [row("pkcs11:b", 10), row("software")], False),
        ([row("pkcs11:a", 10), row("software")], [row("pkcs11:b", 20), row("software")], True),
        ([row("mau", 10), row("mau#2")], [row("mau", 10), row("mau#2")], False),
        ([row(rate=50)], [row("openssl 3.5")], True),
    ],
)
def test_the_gate_on_earlier_rates(now, then, missed):
    rows = [replace(each, clock="imported", source="old", source_clock="wall") for each in then]
    report = Report(now, sources=[Source("old", "", rows)], goals=Goals(min_ratio=0.9))
    assert report.missed_goal == missed
    assert report.topics["Will it hold?"]


def test_a_slower_run_fails_the_gate_with_status_3(bench):
    model = "rsa1024", "--clock", "model", "--engine"
    bench(*model, "mau", "--json", "old.json")
    gate = "--compare", "old.json", "--min-ratio", "0.9"
    assert "meets the goal of 0.9 times" in bench(*model, "mau", *gate).stdout
    assert "0.50 times the rate" in bench(*model, "mau:clock_mhz=600", *gate, status=3).stdout
