"""scripts/check-multibuffer, the command that checks Intel's library."""

import importlib
from unittest import mock

import pytest

from cryptoframe_engines.multibuffer import _library
from support import conda
from support.programs import ROOT


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return importlib.import_module("check_multibuffer")


@pytest.mark.parametrize("slow", [None, "sign_many / software", "verify_many", "OpenSSL"])
def test_each_target_is_judged(script, stand_in, monkeypatch, capsys, slow):
    """The jobs run, but are given rates that just meet each of Ed25519's targets, or miss one."""

    def rate(job, seconds):
        job(1)
        if job.args[0].engine.name == "multibuffer":
            return 40
        if job.func.__name__ == "sign":
            return 5.01 if slow == "sign_many / software" else 5
        return 16.01 if slow == "verify_many" else 16

    monkeypatch.setattr(script, "CASES", [script.CASES[3]])
    monkeypatch.setattr(script, "suite_passes", lambda: True)
    monkeypatch.setattr(script, "rate", rate)
    monkeypatch.setattr(script, "openssl_rate", lambda *_: 25.01 if slow == "OpenSSL" else 25)
    monkeypatch.setattr(script.subprocess, "check_output", lambda *_, **__: "OpenSSL 4.0.1")
    assert script.main(["--runs=6"]) == (1 if slow else 0)
    missed = [line for line in capsys.readouterr().out.splitlines() if "MISSED" in line]
    assert [slow in line for line in missed] == ([True] if slow else [])


def test_a_rate_comes_from_a_job_that_is_long_enough(script, monkeypatch):
    counts = []
    monkeypatch.setattr(script, "time", mock.Mock(perf_counter=lambda: sum(counts) / 1000))
    assert script.rate(counts.append, 2) == pytest.approx(1000)
    assert counts[-1] >= 2000


def test_without_the_library_nothing_is_checked(script, monkeypatch, capsys):
    monkeypatch.setattr(_library, "load", _library.load.__wrapped__)
    monkeypatch.setattr(_library, "_LIBRARY", "absent.so")
    assert script.main([]) == 2
    assert "nothing was checked: ipp-crypto's absent.so" in capsys.readouterr().err


@pytest.mark.conda
@pytest.mark.parametrize("name", ["ecdsap256", "ed25519"])
def test_openssl_4s_rate_is_read(script, name):
    assert 100 < script.openssl_rate(conda.prefix("openssl=4.0.1") / "bin/openssl", name, 1) < 1e8
