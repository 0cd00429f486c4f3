import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

import cryptoframe as cf
from cryptoframe_engines.bench import _cases
from cryptoframe_engines.bench._cases import INIT_ONCE, Case
from cryptoframe_engines.bench._checker import is_correct
from cryptoframe_engines.bench._measurement import Measurement, Sample
from support.tokens import stored_objects

ALGORITHMS = sorted({each for names in _cases.NAMES.values() for each in names})


def test_every_algorithm_on_every_engine_is_checked_by_another(bench, tmp_path):
    engines = "--engine", "software", "--engine", "pkcs11", "--engine", "mau"
    result = bench(*ALGORITHMS, *engines, "--seconds", "0.005", "--json", "out.json")
    assert "throwaway SoftHSM token" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["out.json"]
    report = json.loads((tmp_path / "out.json").read_text())
    assert report["format"] == 1
    assert re.search("no second engine could check: .*ml-dsa-44", result.stdout)
    assert report["host"]["cores"] >= 1
    assert {row["algorithm"] for row in report["results"]} == set(ALGORITHMS)
    for row in report["results"]:
        if row["clock"] == "model":
            assert (row["engine"], row["status"]) == ("mau", "ok")
            continue
        post_quantum = row["algorithm"].startswith("ml-")
        if post_quantum and row["engine"].startswith("pkcs11"):
            assert row["status"] == "unsupported"
            continue
        on_t1 = row["algorithm"] in ("rsa512", "rsa1024", "rsa2048", "dsa512", "dsa1024")
        if row["engine"] == "mau" and not on_t1:
            assert (row["status"], row["ops_per_second"]) == ("unsupported", None)
            assert "on mau" in row["reason"]
            continue
        assert (row["status"], row["reason"], row["errors"]) == ("ok", None, 0), row
        assert row["engine"].startswith(row["checked_by"]) == post_quantum, row
        assert row["clock"] == "wall"
        assert row["ops_per_second"] == row["ops"] / row["seconds"]
        assert 0 < row["latency"]["p50"] <= row["latency"]["p95"] <= row["latency"]["p99"]
        assert len(row["repeats"]) == 5


def test_sweeps_and_openssls_spellings(rows):
    options = (
        "-evp",
        "aes-128-cbc",
        "-engine",
        "pkcs11:call-timeout=60",
        "-multi",
        "2",
        "-elapsed",
        "-seconds",
        "0.02",
    )
    found = rows(*options, "aes-128-gcm", "-bytes", "1,100,8192", "--threads", "1,3")
    assert [(row["bytes"], row["variant"], row["threads"]) for row in found] == [
        (size, variant, threads)
        for _ in range(2)
        for size in (1, 100, 8192)
        for variant in ("init-per-op", "init-once")
        for threads in (1, 3)
    ]
    assert {(row["status"], row["processes"]) for row in found} == {("ok", 2)}


def test_waiting_for_a_device_counts_as_time(rows, odd_engine):
    """Each call sleeps for 5 ms, so these bounds hold on any machine, however loaded."""
    found = rows("sha256", "--engine", "odd:habit=waits", "--threads", "1,4", "--seconds", "0.25")
    for row in found:
        assert row["ops_per_second"] <= 200 * row["threads"] < row["ops"] / row["cpu_seconds"]
        assert row["latency"]["p50"] >= 0.005
        assert row["seconds"] >= 0.25


def test_a_row_from_its_samples():
    measurement = Measurement(Case("sha256", "digest").row("engine", processes=2))
    latencies = [n / 1000 for n in range(100, 0, -1)]
    measurement.add([Sample(30, 10.0, 11.5, latencies, 0.25), Sample(70, 10.5, 12.0, [], 0.25)])
    measurement.add([Sample(300, 20.0, 22.0, [], 1.0)])
    row = measurement.result()
    assert (row.ops_per_second, row.seconds, row.cpu_seconds) == (100, 4, 1.5)
    assert (row.repeats, row.spread) == ([50, 150], 1)
    assert row.latency == {"p50": 0.05, "p95": 0.095, "p99": 0.099}


@pytest.mark.parametrize(
    ("habit", "reason"),
    [("errs", "wrong, according to software"), ("fails", "gone away"), ("crashes", "died")],
)
def test_a_failed_row_has_no_rate_and_fails_the_run(rows, odd_engine, habit, reason):
    """It goes wrong after 20 calls, which four callers make however little time they get."""
    options = "--engine", f"odd:habit={habit}", "--threads", "4"
    failed, next_one = rows("sha256", "sha1", *options, status=1)
    assert (failed["status"], failed["errors"], failed["ops_per_second"]) == ("error", 1, None)
    assert reason in failed["reason"]
    assert next_one["status"] == "ok"


@pytest.mark.parametrize(
    "algorithm",
    ["rsa512", "ecdhp256", "aes-128-gcm", "hmac", "cmac", "sha1", "ml-dsa-44", "ml-kem-768"],
)
def test_the_check_notices_a_wrong_output_of_any_kind(software, workload_of, algorithm):
    for case in _cases.cases(algorithm, [64]):
        workload = workload_of(case)
        with workload.caller() as call:
            right, *_ = workload.evidence(1, call())
        wrong = right._replace(output=right.output[:-1] + bytes([right.output[-1] ^ 1]))
        assert is_correct(software, case, right)
        assert not is_correct(software, case, wrong)


@pytest.mark.parametrize("algorithm", ["aes-128-cbc", "aes-128-ctr", "aes-128-gcm"])
@pytest.mark.parametrize("size", [64, 100, 8192])
def test_the_timed_stream_itself_is_checked(software, workload_of, algorithm, size):
    case = Case(algorithm, "encrypt", INIT_ONCE, size)
    workload = workload_of(case)
    with workload.caller() as call:
        outputs = [call() for _ in range(9)]
    for calls, output in enumerate(outputs, 1):
        assert is_correct(software, case, *workload.evidence(calls, output))
    for wrong in (b"", output[:-32], bytes(size)):
        assert not is_correct(software, case, *workload.evidence(9, wrong))


def test_a_hung_engine_costs_its_rows_and_not_the_run(rows, odd_engine):
    options = "--engine", "odd:habit=hangs;call-timeout=1", "--threads", "4"
    [row] = rows("sha256", *options, status=1, timeout=60)
    assert (row["status"], row["ops_per_second"]) == ("error", None)
    assert "1 s" in row["reason"]


def test_an_engine_that_gives_no_secret_away_is_timed_all_the_same(bench, odd_engine):
    result = bench("hmac", "--engine", "odd", "--json", "-")
    [row] = json.loads(result.stdout)["results"]
    assert (row["status"], row["checked_by"]) == ("ok", None)
    assert "Not checked, as the key could be known nowhere else: hmac" in result.stderr


def test_a_users_token_is_left_as_it_was_even_beside_a_throwaway(bench, softhsm, token):
    token.generate_key(cf.EC("P-256"), label="precious", persistent=True)
    before = stored_objects(softhsm), sorted(softhsm.directory.rglob("*"))
    engines = "--engine", softhsm.spec, "--engine", "pkcs11"
    result = bench("ecdsap256", "ecdhp256", "aes-128-gcm", *engines, "--json", "-")
    found = json.loads(result.stdout)["results"]
    assert {row["status"] for row in found} == {"ok"}
    assert len({row["engine"] for row in found} - {token.name}) == 1
    assert softhsm.pin not in result.stdout + result.stderr
    assert (stored_objects(softhsm), sorted(softhsm.directory.rglob("*"))) == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_prints_what_it_has_and_cleans_up(tmp_path, stop):
    command = [sys.executable, "-m", "engines.bench", "sha", "aes", "rsa", "--engine", "pkcs11"]
    command += ["--seconds", "0.2"]
    terminal, its_end = os.openpty()
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=its_end,
        env=os.environ | {"TMPDIR": str(tmp_path), "TERM": "xterm"},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(its_end)
        shown = b""
        while not re.search(rb"sha\d{3}|aes", shown):  # the progress bar is past the first
            shown += os.read(terminal, 4096)
        os.killpg(process.pid, stop)
        with suppress(OSError):
            while more := os.read(terminal, 4096):
                shown += more
        table = process.stdout.read().decode()
    os.close(terminal)
    assert process.returncode == 130
    assert b"Interrupted" in shown
    assert b"Traceback" not in shown
    assert "sha1 " in table
    assert "rsa4096" not in table
    assert list(tmp_path.iterdir()) == []
