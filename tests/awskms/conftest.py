"""Every test here runs against MiniStack, and fails if it connects to anything else."""

import os
import sys
from functools import cache
from pathlib import Path
from unittest import mock

import boto3
import botocore.loaders
import pytest

import cryptoframe as cf
from support import kms as emulator
from support import only_connect

_loader = cache(botocore.loaders.create_loader)
sys.addaudithook(only_connect.hook)


@pytest.fixture(scope="session")
def port(tmp_path_factory):
    with emulator.running_ministack(tmp_path_factory.mktemp("ministack")) as port:
        yield port


@pytest.fixture(autouse=True)
def strays(port, monkeypatch, tmp_path_factory):
    """Isolates the test and its child processes. It is the file that lists stray connections."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    folder = tmp_path_factory.mktemp("guard")
    (folder / "sitecustomize.py").write_text(
        Path(only_connect.__file__).read_text() + "\nimport sys\nsys.addaudithook(hook)\n"
    )
    (log := folder / "strays").touch()
    variables = emulator.variables(f"http://127.0.0.1:{port}") | {"PYTHONPATH": str(folder)}
    for name, value in (variables | {"OWN_PORTS": str(port), "STRAY_LOG": str(log)}).items():
        monkeypatch.setenv(name, value)
    # Each engine would otherwise parse AWS's models anew, and wait up to 3 s between attempts.
    monkeypatch.setattr("botocore.session.create_loader", _loader)
    monkeypatch.setattr("botocore.endpoint.time", mock.Mock())
    yield log
    assert not log.read_text()


@pytest.fixture
def empty_account(port):
    emulator.post(port, "/_ministack/reset")


@pytest.fixture
def account(empty_account):
    """boto3's own client, as an operator would use it."""
    client = boto3.Session().client("kms")
    yield client
    client.close()


@pytest.fixture
def proxy(port, empty_account, strays, monkeypatch):
    with emulator.Proxy(port) as proxy:
        monkeypatch.setenv("OWN_PORTS", f"{port} {proxy.server_port}")
        yield proxy


@pytest.fixture
def kms(proxy):
    with cf.open("awskms", endpoint=proxy.endpoint) as engine:
        yield engine
