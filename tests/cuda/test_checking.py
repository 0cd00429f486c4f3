"""scripts/check-gpu, the command that checks a GPU."""

import importlib
import sys
from argparse import Namespace

import pytest

import cryptoframe as cf
from cryptoframe_engines._common import host_keys
from support.programs import ROOT, run
from support.rsa_keys import rsa_key

FEW = "--signatures=4", "--runs=1", "--multi=1"


@pytest.fixture
def script(stand_in, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    script = importlib.import_module("check_gpu")
    monkeypatch.setattr(script.rsa, "generate_private_key", lambda *_: rsa_key(1024))
    monkeypatch.setattr(host_keys, "generate", lambda spec: rsa_key(spec.bits // 2))
    return script


@pytest.fixture
def check(script, engine):
    return script.Check(Namespace(signatures=4, runs=1, multi=1), engine)


def test_it_runs_through_and_gives_no_figure_for_the_stand_in(script, monkeypatch, capfd, scale):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k test_each_batch_zeroes -p no:cacheprovider")
    monkeypatch.setattr(script, "openssl_rate", scale(lambda *_: 1.0, script.openssl_rate))
    assert script.main(FEW) == 3
    report = capfd.readouterr().out.partition("2 passed")[2]
    assert "ok     4 PKCS#1 v1.5 signatures equal pyca's\n" in report
    assert "share of the multiply-add ceiling\nThat was no GPU" in report
    assert ":" not in report


def test_a_failing_suite_fails_it(script, monkeypatch):
    monkeypatch.setattr(script.subprocess, "call", lambda *_, **__: 1)
    monkeypatch.setattr(script.Check, "everything", lambda _: None)
    assert script.main(FEW) == 1


@pytest.mark.parametrize(
    ("rate", "openssl", "failures"),
    [(300_000, 30_000, 0), (299_999, 1, 1), (300_000, 30_001, 1), (1, 1, 2)],
)
def test_both_speed_targets_are_judged(script, check, monkeypatch, rate, openssl, failures):
    monkeypatch.setattr(script, "openssl_rate", lambda *_: openssl)
    check.real, check.rate = True, lambda *_: rate
    check.targets()
    assert check.failures == failures


def test_one_signature_that_is_not_pycas_fails_it(check, monkeypatch):
    signatures = check.key.sign_many(check.messages, cf.PKCS1v15())
    monkeypatch.setattr(cf.PrivateKey, "sign_many", lambda *_: [*signatures[:-1], signatures[0]])
    check.same_bytes()
    assert check.failures == 1


def test_a_failing_device_fails_each_step(script, check, monkeypatch, capsys):
    monkeypatch.setattr(script, "openssl_rate", lambda *_: 1.0)
    with monkeypatch.context() as patch:
        patch.setenv("STAND_IN_FAILING_CALL", "cuLaunchKernel")
        check.everything()
    assert check.failures == capsys.readouterr().out.count("cuLaunchKernel failed") == 6


def test_without_a_gpu_it_says_so_and_needs_no_network(stand_in, monkeypatch):
    monkeypatch.delenv("STAND_IN_BUILDS")
    settings = {"PYTHON": sys.executable, "PIP_NO_INDEX": "1"}
    result = run(ROOT / "scripts/check-gpu", env=settings, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("nothing was checked: the NVIDIA driver says")
