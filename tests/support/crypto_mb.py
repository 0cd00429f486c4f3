"""The stand-in for Intel's crypto_mb, and helpers for the multibuffer engine's tests."""

import ctypes
import tempfile
from functools import cache
from importlib.metadata import files
from pathlib import Path

import cryptoframe as cf
from cryptoframe_engines._common import host_keys
from cryptoframe_engines.multibuffer._library import Library

from .programs import ROOT, run
from .rsa_keys import rsa_key

# The kernel is asked, so that a fault in the engine's own check cannot switch the tests off.
RUNS_HERE = {"avx512ifma", "avx512_vbmi2"} <= set(Path("/proc/cpuinfo").read_text().split())
RSA = [cf.RSA(2048), cf.RSA(3072), cf.RSA(4096)]
CURVES = [cf.EC("P-256"), cf.EC("P-384"), cf.EC("P-521")]
ED25519_ORDER = 2**252 + 27742317777372353535851937790883648493
SPECS = [*RSA, *CURVES, cf.Ed25519()]
FAMILIES = [RSA[0], CURVES[0], cf.Ed25519()]


@cache
def headers():
    [header] = (file for file in files("ipp-crypto-include") if file.name == "ed25519.h")
    return Path(header.locate()).parent


@cache
def stand_in():
    with tempfile.TemporaryDirectory() as folder:
        source, built = ROOT / "tests/multibuffer/stand_in.c", f"{folder}/stand_in.so"
        options = "-O1", "-Wall", "-Werror", "-shared", "-fPIC", "-isystem", headers().parent
        run("cc", *options, source, "-o", built, "-lcrypto")
        return Library(built)


def setting(name, kind=ctypes.c_int):
    """Return one of the stand-in's variables, whose `value` can be set."""
    return kind.in_dll(stand_in()._functions, f"stand_in_{name}")


@cache
def key(spec):
    """Return a private key of pyca's, the same for the whole run."""
    return rsa_key(spec.bits // 2) if isinstance(spec, cf.RSA) else host_keys.generate(spec)


def verdicts(public, pairs, mechanism=None):
    """Return whether `verify_many` finds each pair valid."""
    try:
        public.verify_many(pairs, mechanism)
    except cf.InvalidSignature as error:
        return [index not in error.indexes for index in range(len(pairs))]
    return [True] * len(pairs)
