import ctypes
import re
import shutil
from collections import Counter
from dataclasses import replace

import pytest

from support.programs import ROOT, run
from support.tokens import module


class Spy:
    """OpenSC's pkcs11-spy in front of a token. Both are copies, so that they start afresh."""

    def __init__(self, token, monkeypatch):
        self._log = token.directory / "spy.log"
        monkeypatch.setenv("PKCS11SPY", shutil.copy(token.module, token.directory))
        monkeypatch.setenv("PKCS11SPY_OUTPUT", str(self._log))
        self.token = replace(token, module=shutil.copy(module("pkcs11-spy"), token.directory))
        self._read = 0

    def new_text(self):
        ctypes.CDLL(None).fflush(None)
        text = self._log.read_text(errors="replace")
        text, self._read = text[self._read :], len(text)
        return text

    def new_calls(self):
        """The calls since the last look, counted by name."""
        return Counter(re.findall(r"^\d+: (C_\w+)", self.new_text(), re.MULTILINE))


@pytest.fixture
def spy(softhsm, monkeypatch):
    return Spy(softhsm, monkeypatch)


@pytest.fixture(scope="session")
def built_shim(tmp_path_factory):
    built = tmp_path_factory.mktemp("shim") / "faulty.so"
    source = ROOT / "tests/support/faulty_module.c"
    run("cc", "-I/usr/include/p11-kit-1", "-shared", "-fPIC", source, "-ldl", "-o", built)
    return built


@pytest.fixture
def faulty(softhsm, built_shim, monkeypatch):
    """Sets the faults. Gives the token, and a way to read the shim's counters."""
    monkeypatch.setenv("REAL_MODULE", shutil.copy(softhsm.module, softhsm.directory))
    shim = shutil.copy(built_shim, softhsm.directory)

    def faulty(faults):
        monkeypatch.setenv("FAULTS", faults)
        library = ctypes.CDLL(shim)
        return replace(softhsm, module=shim), lambda name: ctypes.c_int.in_dll(library, name).value

    return faulty
