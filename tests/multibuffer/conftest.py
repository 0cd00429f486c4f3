"""Tests that use `library` run on the stand-in and, where the CPU allows, on Intel's library."""

import pytest

import cryptoframe as cf
from cryptoframe_engines.multibuffer import _library
from support import crypto_mb


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(_library, "load", crypto_mb.stand_in)
    return crypto_mb.stand_in()


@pytest.fixture(params=["stand_in", "intel"] if crypto_mb.RUNS_HERE else ["stand_in"])
def library(request):
    return _library.load() if request.param == "intel" else request.getfixturevalue("stand_in")


@pytest.fixture
def engine(library):
    with cf.open("multibuffer", allow_weak=True) as engine:
        yield engine


@pytest.fixture
def calls(monkeypatch):
    """Records the function's name and the number of items of each use of the library."""
    made, call = [], _library.Library.call

    def recorded(self, name, count, *arguments):
        made.append((name, count))
        return call(self, name, count, *arguments)

    monkeypatch.setattr(_library.Library, "call", recorded)
    return made
