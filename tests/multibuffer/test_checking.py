"""scripts/check-multibuffer, the command that checks Intel's library."""

import importlib

import pytest

from cryptoframe_engines.multibuffer import _library
from support import conda
from support.programs import ROOT


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return importlib.import_module("check_multibuffer")


def test_a_library_that_is_no_faster_than_software_fails_it(script, stand_in, monkeypatch, capsys):
    monkeypatch.setattr(script, "CASES", [script.CASES[3]._replace(least_signing=1000)])
    monkeypatch.setattr(script, "suite_passes", lambda: True)
    monkeypatch.setattr(script, "openssl_rate", lambda *_: 0.001)
    assert script.main(["--runs=1", "--seconds=0.01"]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert lines[-3].startswith("FAILED ed25519 sign_many")
    assert lines[-2].startswith("ok     ed25519 sign_many")


@pytest.mark.parametrize("slow", [None, "software sign", "openssl sign", "software verify"])
def test_each_target_is_judged(script, slow):
    run = {"ours sign": 8, "software sign": 4, "openssl sign": 5}
    run |= {"ours verify": 5, "software verify": 2}
    if slow:
        run[slow] *= 1.01
    assert script.report(script.CASES[0], [run]) == (slow is None)


def test_without_the_library_nothing_is_checked(script, monkeypatch, capsys):
    monkeypatch.setattr(_library, "load", _library.load.__wrapped__)
    monkeypatch.setattr(_library, "_LIBRARY", "absent.so")
    assert script.main([]) == 2
    assert "nothing was checked: ipp-crypto's absent.so" in capsys.readouterr().err


@pytest.mark.conda
@pytest.mark.parametrize("name", ["ecdsap256", "ed25519"])
def test_openssl_4s_rate_is_read(script, name):
    assert 100 < script.openssl_rate(conda.prefix("openssl=4.0.1") / "bin/openssl", name, 1) < 1e8
