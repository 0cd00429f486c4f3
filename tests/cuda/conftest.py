"""Tests that use the fixture `device` run on the stand-in driver, or with CRYPTOFRAME_TEST_GPU=1 on
the real one. No others run then, nor do those that need the stand-in itself.
"""

import ctypes
from pathlib import Path

import pytest

import cryptoframe as cf
from cryptoframe_engines.cuda import _compiler
from support import gpu
from support.rsa_keys import rsa_key

# Before any test can load a real driver. It finds no device until the fixture switches it on.
_driver = None if gpu.ON_GPU else ctypes.CDLL(gpu.stand_in())


def pytest_collection_modifyitems(items):
    def belongs(item):
        uses = set(item.fixturenames) & {"device", "stand_in"}
        return item.path.parent != Path(__file__).parent or uses == {"device"}

    if gpu.ON_GPU:
        items[:] = filter(belongs, items)


@pytest.fixture
def device(monkeypatch):
    if not gpu.ON_GPU:
        for name, value in gpu.environment().items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(_compiler, "kernels", gpu.kernels)
        gpu.kernels(gpu.SHAPES[0], 90)  # for the programs that tests start


@pytest.fixture
def stand_in(device):
    _driver.stand_in_held.restype = ctypes.c_long
    return _driver


@pytest.fixture
def engine(device):
    with cf.open("cuda", allow_weak=True) as engine:
        yield engine


@pytest.fixture
def key(engine):
    return engine.import_key(rsa_key(1024))


@pytest.fixture
def expected(software):
    """pyca's PKCS#1 v1.5 signatures, by default under `key`."""

    def sign(messages, private=None):
        return software.import_key(private or rsa_key(1024)).sign_many(messages, cf.PKCS1v15())

    return sign


@pytest.fixture
def launches(monkeypatch):
    """Functions to call as `f(stream, kernel's name, offsets)` before each launch."""
    from cryptoframe_engines.cuda._driver import Device, Stream

    names, watchers, load, launch = {}, [], Device.load, Stream.launch

    def named(self, cubin, wanted):
        kernels = load(self, cubin, wanted)
        names.update(zip(map(int, kernels), wanted, strict=True))
        return kernels

    def watched(self, kernel, blocks, rows, offsets):
        for watch in watchers:
            watch(self, names[int(kernel)].partition("_")[0], offsets)
        launch(self, kernel, blocks, rows, offsets)

    monkeypatch.setattr(Device, "load", named)
    monkeypatch.setattr(Stream, "launch", watched)
    return watchers
