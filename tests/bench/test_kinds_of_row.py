"""Modelled rows, batches, metaslots and the openssl baseline, through the command."""

import json
import os
import re
from dataclasses import replace
from unittest.mock import Mock

import pytest

import cryptoframe as cf
from cryptoframe_engines._common.results import Failure
from cryptoframe_engines.bench._cases import BATCH, Case
from cryptoframe_engines.bench._checker import is_correct
from cryptoframe_engines.bench._driver import Benchmark, Plan
from cryptoframe_engines.bench._measurement import Sample
from cryptoframe_engines.bench._workloads import message
from cryptoframe_engines.bench.compare import OpenSSL, _openssl
from support import conda


def test_model_rows_are_the_engines_own_predictions(bench, tmp_path):
    engines = "--engine", "software", "--engine", "mau"
    outputs = "--json", "out.json", "--html", "out.html"
    shown = bench("rsa2048", "rsa4096", *engines, "--clock", "model", "--threads", "1,32", *outputs)
    report = json.loads((tmp_path / "out.json").read_text())
    assert {(row["engine"], row["clock"]) for row in report["results"]} == {("mau", "model")}
    row = report["results"][1]
    with cf.open("mau") as mau:
        mechanism = cf.PKCS1v15("sha256")
        model = mau.predict(cf.RSA(2048), mechanism, operation="sign", size=32, threads=32)
    assert row["ops_per_second"] == model.ops / model.seconds
    for field in ("device", "latency", "queue_wait", "unit_utilisation", "cpu_utilisation"):
        assert row[field] == getattr(model, field)
    assert row["extrapolated"] is False
    assert report["results"][-1]["status"] == "unsupported"
    claim = f"mau (modelled {model.device}) needs 32 callers to saturate for RSA-2048"
    assert claim in shown.stdout
    assert claim in (tmp_path / "out.html").read_text()
    assert any(claim in finding["text"] for finding in report["findings"])


def test_a_measured_row_says_whether_the_host_kept_up(bench):
    """No host signs in a microsecond."""
    specs = "mau:clock_mhz=1000000", "mau:clock_mhz=40", "mau:pace=false"
    options = [word for spec in specs for word in ("--engine", spec)]
    result = bench("rsa512", *options, "--json", "-")
    found = json.loads(result.stdout)["results"]
    assert [row["clock"] for row in found] == ["wall"] * 6 + ["model"] * 6
    fast, slow, unpaced = found[:3]
    assert (fast["kept_up"], unpaced["kept_up"]) == (False, None)
    assert slow["kept_up"] is (slow["ops_per_second"] >= 0.9 * found[7]["ops_per_second"])
    assert [row["extrapolated"] for row in found[6:9]] == [True, True, False]
    assert (fast["extrapolated"], unpaced["extrapolated"]) == (True, None)
    assert fast["device"] == unpaced["device"] == "UltraSPARC T1"
    assert "could not keep up with mau:clock_mhz=1000000" in result.stderr


def test_a_configured_metaslot_says_who_served_and_is_checked_by_someone_else(bench, tmp_path):
    (tmp_path / "engines.toml").write_text('[metaslots.both]\nengines = ["mau", "software"]\n')
    result = bench(
        *("rsa1024", "aes-128-ctr", "--engine", "both", "--batch", "3", "--json", "-"),
        env={"CRYPTOFRAME_CONFIG": "engines.toml"},
    )
    found = json.loads(result.stdout)["results"]
    assert [(row["served_by"], row["checked_by"]) for row in found] == [
        *[({"mau": 1}, "software")] * 4,
        *[({"software": 1}, "pkcs11")] * 2,
    ]
    assert [row["device"] for row in found] == ["UltraSPARC T1"] * 4 + [None] * 2
    with cf.open("mau", allow_weak=True) as mau:
        model = mau.predict(cf.RSA(1024), cf.PKCS1v15("sha256"), operation="sign", size=32)
    assert found[0]["kept_up"] is (found[0]["ops_per_second"] >= 0.9 * (model.ops / model.seconds))
    assert [row["kept_up"] is None for row in found] == [False, True, False, True, True, True]
    assert found[0]["fallback_reason"] is None
    assert found[-1]["fallback_reason"].startswith("mau: the UltraSPARC T1 does only")
    assert "metaslot fell back to software for AES-128-CTR. Why: mau: the" in result.stderr


def test_batches_count_signatures_and_leave_the_other_rows_alone(rows):
    found = rows("ed25519", "hmac", "--batch", "1,50", "--threads", "1,2", "--clock", "wall")
    assert [(row["operation"], row["variant"], row["batch"], row["threads"]) for row in found] == [
        *[("sign", None, None, 1), ("sign", None, None, 2)],
        *[("sign", "batch", 1, 1), ("sign", "batch", 50, 1)],
        *[("verify", None, None, 1), ("verify", None, None, 2)],
        *[("verify", "batch", 1, 1), ("verify", "batch", 50, 1)],
        *[("sign", None, None, 1), ("sign", None, None, 2)],
    ]
    for batch in found[3], found[7]:
        assert batch["ops"] % 50 == 0
        assert batch["ops"] >= 50 * len(batch["repeats"]) >= 100
        assert batch["checked_by"] == "pkcs11"


@pytest.mark.parametrize(("method", "batch"), [("verify", None), ("verify_many", 4)])
def test_an_engine_that_verifies_anything_is_noticed(workload_of, monkeypatch, method, batch):
    monkeypatch.setattr(cf.PublicKey, method, lambda *_: None)
    with pytest.raises(Failure, match="accepted a signature for another message"):
        workload_of(Case("ed25519", "verify", batch and BATCH, batch=batch))


def test_pss_is_timed_for_rsa_alone_and_is_really_pss(rows, software, workload_of):
    found = rows("rsa1024", "ed25519", "--padding", "PSS")
    assert [(row["padding"], row["status"]) for row in found[::2]] == [("pss", "ok"), (None, "ok")]
    case = Case("rsa1024", "sign", padding="pss")
    workload = workload_of(case)
    with workload.caller() as call:
        [evidence] = workload.evidence(1, call())
    software.import_key(evidence.key).verify(evidence.output, message(case), cf.PSS("sha256"))
    assert not is_correct(software, replace(case, padding=None), evidence)


@pytest.mark.conda
def test_the_new_algorithms_line_up_with_openssl_4(rows):
    path = f"{conda.prefix('openssl=4.0.1') / 'bin'}:{os.environ['PATH']}"
    names = "ML-KEM-768", "ml-dsa-44", "ecdhx25519", "cmac"
    found = rows(*names, "--openssl", "--multi", "2", env={"PATH": path})
    timed = {"software": [], "openssl 4.0.1": []}
    for row in found:
        assert row["status"] == "ok"
        timed[row["engine"]].append(f"{row['algorithm']} {row['operation']}")
    assert timed["openssl 4.0.1"] == timed["software"]
    assert timed["software"] == [
        *("ml-kem-768 keygen", "ml-kem-768 encaps", "ml-kem-768 decaps"),
        *("ml-dsa-44 keygen", "ml-dsa-44 sign", "ml-dsa-44 verify", "x25519 exchange", "cmac sign"),
    ]


def test_a_batch_out_of_order_or_cut_short_is_noticed(software, workload_of):
    case = Case("rsa512", "sign", BATCH, batch=20)
    workload = workload_of(case)
    with workload.caller() as call:
        signatures = call()

    def verdicts(output):
        return {is_correct(software, case, each) for each in workload.evidence(1, output)}

    assert verdicts(signatures) == {True}
    assert verdicts(signatures[::-1]) == {False}
    with pytest.raises(Failure, match="20 messages were given 19"):
        verdicts(signatures[1:])


def test_openssl_is_timed_in_the_same_run_and_is_the_baseline(bench):
    options = "--engine", "pkcs11", "--threads", "1,2", "--bytes", "64", "--json", "-"
    result = bench("hmac", "--openssl", *options)
    assert re.search(r"- pkcs11 is [a-z ]+ openssl \d", result.stderr)
    found = json.loads(result.stdout)["results"]
    theirs = [row for row in found if row["engine"].startswith("openssl ")]
    assert [(row["algorithm"], row["bytes"], row["processes"]) for row in theirs] == [
        *[("hmac", 64, 1), ("hmac", 64, 2)]
    ]
    assert {(row["clock"], row["status"], row["source"]) for row in theirs} == {
        ("wall", "ok", None)
    }
    assert theirs[0]["ops_per_second"] == theirs[0]["ops"] / theirs[0]["seconds"]
    assert len(found) == 4


@pytest.mark.parametrize(
    ("seconds", "order", "rate", "spread"),
    [(0.5, "eeeoeee", 100, None), (2, "eeoeeeoe", 200, 1), (5, "eoeoeoeeoeo", 200, 1)],
)
def test_openssls_seconds_are_spread_among_the_repeats(
    monkeypatch, idle_pool, seconds, order, rate, spread
):
    turns, rates = [], iter([100, 300, 200, 200, 200])

    def speed(*_):
        turns.append("o")
        ops = next(rates)
        return {"digest": replace(case.row(""), ops=ops, seconds=1.0, ops_per_second=ops)}, None

    monkeypatch.setattr(_openssl, "_speed", speed)

    def measure(_, job, seconds, check):
        turns.append("e")
        job.measurement.add([Sample(1, 0, 1, [1])])

    monkeypatch.setattr(Benchmark, "_measure", measure)
    case, openssl = Case("sha256", "digest"), OpenSSL([1])
    plan = Plan([[case]], seconds=seconds, openssl=openssl.time)
    Benchmark(plan).run([idle_pool], Mock())
    assert "".join(turns) == f"e{order}"  # The first warms up.
    [row] = openssl.rows
    assert (row.ops_per_second, row.seconds, row.spread) == (rate, order.count("o"), spread)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["sha256", "--batch", "8"], 2, "--batch times signatures"),
        (["sha256", "--padding", "pss"], 2, "--padding is for RSA"),
        (["--rate", "5", "--batch", "8"], 2, "leave out --batch"),
        (["--rate", "5,0"], 2, "'0' is not a positive number"),
        (["--min-ratio", "0.9"], 2, "needs --compare"),
        (["--clock", "model", "--openssl"], 2, "which --clock model rules out"),
        (["sha256", "--clock", "model"], 1, "no engine has a model of these algorithms"),
        (["rsa512", "--clock", "model", "--engine", "mau:outage=true", "--csv", "-"], 1, "failed"),
        (["sha256", "--openssl"], 1, "needs the openssl command on PATH"),
    ],
)
def test_what_cannot_be_done_is_explained(complaint, tmp_path, arguments, status, words):
    assert words in complaint(arguments, status, env={"PATH": str(tmp_path)})
