"""`python -m engines.bench.https`: that it counts truly, and never how fast anything is."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import pytest

from cryptoframe_engines.bench.https import _command, _load, _programs, _sites
from cryptoframe_engines.bench.https._benchmark import HandshakeBenchmark, Target
from support.programs import openssl, run
from support.served import serve
from support.tokens import wait_until

BENCHMARK = sys.executable, "-m", "engines.bench.https"


@pytest.fixture
def scratch():
    """For TMPDIR. Every server's command line names a file in it, so it shows what is left."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)
        assert list(Path(name).iterdir()) == []
        for command_line in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                assert name.encode() not in command_line.read_bytes()


def benchmark(scratch, *arguments):
    options = "--clients", 2, "--workers", 2, "--json", "-"
    result = run(*BENCHMARK, *options, *arguments, env={"TMPDIR": str(scratch)}, check=False)
    rows = {row["engine"]: row for row in json.loads(result.stdout)["results"]}
    return result.returncode, rows, " ".join(result.stderr.split())


def test_it_measures_and_proves_the_offload(scratch, tmp_path):
    engines = "--engine", "software", "--engine", "mau", "--p11-kit"
    # With this many workers, SoftHSM seldom survives their logging in together.
    options = "--html", tmp_path / "report.html", "--workers", 8, "--clients", 8
    status, rows, said = benchmark(
        scratch, "ecdsap256", *engines, "--requests", 41, "--tls", "1.2", *options
    )
    assert status == 0
    assert list(rows) == ["nginx key file", "software", "mau", "p11-kit server on SoftHSM"]
    assert rows.pop("mau")["status"] == "unsupported"
    for row in rows.values():
        assert (row["status"], row["ops"], row["variant"], row["clock"]) == (
            "ok",
            41,
            "tls1.2",
            "wall",
        )
        assert row["ops_per_second"] == pytest.approx(41 / row["seconds"])
        assert 0 < row["latency"]["p50"] <= row["latency"]["p99"] < row["seconds"]
    assert rows["software"]["served_by"] == {"software": 1}
    proof = "nginx logged 41 full handshakes, and software made 41 signatures"
    assert proof in said
    assert proof in (tmp_path / "report.html").read_text()


def test_it_says_when_the_accelerator_served_nothing_and_why(scratch):
    metaslot = "--engine", "metaslot:engines=mau,software"
    status, rows, said = benchmark(scratch, "rsa4096", *metaslot, "--requests", 10)
    row = rows["metaslot:mau,software"]
    assert (status, row["served_by"]) == (0, {"software": 1})
    assert "2048" in row["fallback_reason"]
    assert "fell back to software for RSA-4096 handshakes (tls1.3). Why: mau: " in said


def test_failed_requests_are_an_error_and_no_rate(scratch):
    faulty = "--engine", "mau:outage=true;fault_calls=15-16"
    status, rows, _ = benchmark(scratch, *faulty, "--requests", 20)
    sound, failed = rows.values()
    assert (status, sound["status"], failed["status"]) == (1, "ok", "error")
    assert failed["ops_per_second"] is None
    assert "of 20 requests failed" in failed["reason"]
    assert "CKR_DEVICE_ERROR" in failed["reason"]


def test_an_nginx_that_does_not_use_the_engine_is_caught(tmp_path):
    @contextmanager
    def bypassing(folder, workers):
        with _sites.with_key_file(folder, workers) as site:
            yield replace(site, socket=served.socket)

    benchmark = HandshakeBenchmark(["1.3"], [1], 5, 1)
    (tmp_path / "a.key").write_bytes(openssl("genpkey", "-algorithm", "rsa"))
    with serve("--engine", "software", "--key", tmp_path / "a.key") as served:
        benchmark.run([Target("bypassed", bypassing)], "ecdsap256")
    [row] = benchmark.rows
    assert (row.status, row.ops_per_second) == ("error", None)
    assert "5 full handshakes, but the engine made 0 signatures" in row.reason


def test_a_site_that_hangs_is_an_error_and_is_stopped(scratch, monkeypatch):
    @contextmanager
    def hanging(folder, workers):
        with _sites.with_key_file(folder, workers) as site:
            [worker] = wait_until(site.nginx.workers)
            os.kill(worker, signal.SIGSTOP)
            yield site
        wait_until(lambda: is_dead(worker))

    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(_load, "_STALL_SECONDS", 0.2)
    monkeypatch.setattr(_programs, "_STOP_SECONDS", 0.1)
    benchmark = HandshakeBenchmark(["1.3"], [2], 5, 1)
    benchmark.run([Target("hung", hanging)], "ecdsap256")
    [row] = benchmark.rows
    assert (row.status, row.ops_per_second) == ("error", None)
    assert "no request was answered for 0.2 s" in row.reason


def is_dead(pid):
    with suppress(OSError):
        return "zombie" in Path(f"/proc/{pid}/status").read_text()
    return True


def test_it_stops_everything_when_it_is_stopped(scratch):
    command = "env", f"TMPDIR={scratch}", *BENCHMARK, "ecdsap256", "--requests", "1000000"
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(
                lambda: (
                    sum(bool(log.stat().st_size) for log in scratch.glob("*/handshakes.log")) == 2
                )
            )
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 130


def test_a_missing_program_gives_its_install_command(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("OPENSSL_ENGINES", str(tmp_path))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    assert _command.main([]) == 1
    assert (
        "`sudo apt-get install apache2-utils libengine-pkcs11-openssl`" in capsys.readouterr().err
    )
