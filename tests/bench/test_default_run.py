"""The run that names no algorithm, the device's name, and billed engines."""

import json
from unittest.mock import Mock

import pytest

from cryptoframe_engines.bench._cases import Case
from cryptoframe_engines.bench._driver import Benchmark, Plan
from cryptoframe_engines.bench._measurement import Sample


def test_it_leads_with_a_verdict_on_todays_algorithms_and_fits_a_page(bench, tmp_path):
    files = "--json", "out.json", "--html", "out.html"
    text = bench("--engine", "pkcs11", "--seconds", "0.006", *files).stdout
    lines = text.splitlines()
    assert len(lines) <= 40
    assert max(map(len, lines)) <= 100
    assert lines[0] == "Verdict"
    assert lines[1].startswith("- pkcs11 is ")
    assert [line for line in lines if "ML-DSA" in line] == [
        next(line for line in lines if "cannot do ML-DSA-65 (unsupported)" in line)
    ]
    assert "model SoftHSM v2, firmware 2." in text
    assert "model SoftHSM v2, firmware 2." in (tmp_path / "out.html").read_text()
    rows = json.loads((tmp_path / "out.json").read_text())["results"]
    on_token = [row for row in rows if row["engine"] != "software"]
    assert {tuple(row["device_info"]) for row in on_token} == {
        ("maker", "model", "firmware", "module")
    }
    timed = {(row["algorithm"], row["variant"]) for row in rows if row["engine"] == "software"}
    assert timed == {
        *((name, None) for name in ("rsa2048", "ecdsap256", "ed25519")),
        *((name, "init-per-op") for name in ("aes-128-cbc", "aes-256-gcm")),
        *((name, "init-once") for name in ("aes-128-cbc", "aes-256-gcm")),
    }
    assert on_token[0]["ratio_low"] < on_token[0]["ratio"] < on_token[0]["ratio_high"]
    assert on_token[1]["threads"] > 1


def test_the_simulated_t1_is_shown_on_both_clocks(bench):
    text = bench("--engine", "mau", "--seconds", "0.006").stdout
    assert "mau (modelled UltraSPARC T1), in virtual time" in text
    assert "mau (simulated UltraSPARC T1), by the wall clock" in text
    assert text.count("unsupported") == 1


@pytest.mark.parametrize(
    ("units", "loads"), [(1, [1, 2]), (6, [1, 8, 16]), (32, [1, 32, 64]), (1000, [1, 256])]
)
def test_it_finds_how_many_callers_fill_a_slow_device(monkeypatch, idle_pool, units, loads):
    lengths = set()

    def measure(_, job, seconds, check):
        lengths.add(seconds)
        job.measurement.add([Sample(100 * min(units, job.measurement.row.threads), 0, 1, [0.01])])

    monkeypatch.setattr(Benchmark, "_measure", measure)
    benchmark = Benchmark(Plan([[Case("sha256", "digest")]], threads=(), seconds=20))
    benchmark.run([idle_pool], Mock())
    assert [row.threads for row in benchmark.rows] == loads
    assert max(lengths) >= 0.2  # A slice has room for 20 calls.


def test_a_billed_engine_is_timed_only_on_a_key_that_it_has(bench, odd_engine):
    billed = "hmac", "--engine", "odd:habit=bills"
    refused = bench(*billed, status=1)
    assert "odd is billed for each key, so the benchmark creates none there" in refused.stderr
    assert not refused.stdout
    timed = bench(*billed, "--label", "paid")
    assert timed.stderr.startswith("Every request to odd is billed")
    assert "odd reaches" in timed.stdout
