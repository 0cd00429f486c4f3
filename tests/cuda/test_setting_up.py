"""Availability, options, and the cache of compiled code."""

import os
import re
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

import cryptoframe as cf
from cryptoframe_engines.cuda import _availability, _cache, _compiler
from cryptoframe_engines.cuda._layout import Shape
from support import gpu
from support.programs import python

NO_NVRTC = mock.Mock(
    **{f"nvrtc{name}.side_effect": RuntimeError for name in ("Version", "GetSupportedArchs")}
)


def test_it_is_available_and_still_never_the_default(device):
    assert cf.available()["cuda"]
    with cf.open() as engine:
        assert engine.name == "software"


def test_the_device_and_its_driver_are_named(stand_in, monkeypatch):
    monkeypatch.setenv("STAND_IN_VERSION", "12090")
    with cf.open("cuda") as engine:
        maker, model, module = engine.device_info().values()
    assert (maker, model, module) == ("NVIDIA", "stand-in", "a driver for CUDA 12.9")


@pytest.mark.parametrize(
    ("lack", "reason"),
    [
        (lambda patch: patch.setattr(_availability, "_DRIVER", "absent.so"), "no NVIDIA driver"),
        (
            lambda patch: patch.setattr(_availability, "find_spec", lambda _: None),
            r"extra \[cuda\]",
        ),
        (lambda patch: patch.delenv("STAND_IN_BUILDS"), "no CUDA-capable device"),
        (lambda patch: patch.setattr(_compiler, "nvrtc", NO_NVRTC), "NVRTC does not load"),
        (lambda patch: patch.setenv("STAND_IN_VERSION", "11080"), "older than CUDA 12"),
    ],
)
def test_what_is_lacking_is_named(stand_in, monkeypatch, lack, reason):
    lack(monkeypatch)
    assert re.search(reason, cf.available()["cuda"].reason)
    with pytest.raises(cf.EngineUnavailable, match=reason):
        cf.open("cuda")


def test_an_application_that_embeds_python_is_not_started_again(stand_in, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    monkeypatch.setattr(_availability, "subprocess", None)
    assert cf.available()["cuda"]


def test_an_older_nvrtc_is_given_no_option_that_it_lacks(monkeypatch):
    assert "--no-cache" in _compiler._options(90)
    monkeypatch.setattr(_compiler, "nvrtc", mock.Mock(nvrtcVersion=lambda: (0, 12, 8)))
    assert "--no-cache" not in _compiler._options(90)


def test_asking_without_a_driver_loads_none_of_nvidias_packages():
    program = """
        import sys, cryptoframe as cf
        from cryptoframe_engines.cuda import _availability
        _availability._DRIVER = "absent.so"
        print(not cf.available()["cuda"], "cuda.bindings" in sys.modules)
    """
    assert python(program).stdout == "True False\n"


@pytest.mark.parametrize(
    "option",
    [
        "device=99",
        "device=-1",
        "batch_size=-1",
        "batch_size=65537",
        "gather_ms=-1",
        "gather_ms=nan",
    ],
)
def test_a_bad_option_is_refused(device, option):
    with pytest.raises(cf.InvalidInput, match=option.partition("=")[0]):
        cf.open(f"cuda:{option}")


def test_the_name_tells_devices_apart(stand_in):
    with cf.open("cuda", batch_size=8) as first, cf.open("cuda:device=1") as second:
        assert (first.name, second.name) == ("cuda", "cuda:device=1")


def test_a_public_key_with_an_even_modulus_is_refused(engine):
    with pytest.raises(cf.InvalidInput):
        engine.import_key(rsa.RSAPublicNumbers(65537, 1 << 2047).public_key())


def test_code_is_compiled_for_the_nearest_architecture_that_runs():
    assert [_compiler.architecture(*chip) for chip in [(9, 0), (8, 6), (9, 7)]] == [90, 86, 90]
    with pytest.raises(cf.EngineUnavailable, match="not for this GPU, which is sm_990"):
        _compiler.architecture(99, 0)


def test_a_layout_that_differs_from_the_kernels_does_not_compile():
    sizes = [re.sub(r"(PRIME_BYTES=)", r"\g<1>1", each) for each in gpu.SHAPES[0].definitions]
    with pytest.raises(cf.Error, match="static assertion failed"):
        _compiler.build(b'#include "layout.h"', sizes, 90)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "cryptoframe-cuda"


def test_the_cache_is_private_and_mends_itself(cache):
    assert [_cache.cached("name", lambda made=made: made) for made in (b"1", b"2")] == [b"1", b"1"]
    [file] = cache.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (cache, file)] == [0o700, 0o600]
    whole = file.read_bytes()
    (cache / "other").write_bytes(whole)
    assert _cache.cached("other", lambda: b"3") == b"3"
    for damaged in (b"", whole[:-1], whole + b"!"):
        file.write_bytes(damaged)
        assert _cache.cached("name", lambda: b"4") == b"4"
        assert _cache.cached("name", lambda: b"5") == b"4"


@pytest.mark.parametrize("fault", ["shared", "another's", "a file"])
def test_a_cache_that_is_not_private_is_neither_read_nor_written(cache, monkeypatch, caplog, fault):
    _cache.cached("name", lambda: b"planted")
    before = (cache / "name").read_bytes()
    if fault == "shared":
        cache.chmod(0o770)
    elif fault == "another's":
        monkeypatch.setattr(os, "geteuid", lambda: cache.stat().st_uid + 1)
    else:
        monkeypatch.setenv("XDG_CACHE_HOME", str(cache / "name"))
    assert _cache.cached("name", lambda: b"fresh") == b"fresh"
    assert (cache / "name").read_bytes() == before
    assert "compiled again next time" in caplog.text


def test_writers_at_once_leave_one_atomic_write(cache):
    contents = [bytes([number]) * 100_000 for number in range(16)]
    with ThreadPoolExecutor(16) as threads:
        seen = set(threads.map(lambda each: _cache.cached("name", lambda: each), contents))
    assert seen | {_cache.cached("name", bytes)} <= set(contents)
    assert [file.name for file in cache.iterdir()] == ["name"]


def test_the_cache_is_keyed_on_all_that_goes_into_the_code(monkeypatch):
    monkeypatch.setattr(_compiler, "cached", lambda name, make: name)
    shape, sources = gpu.SHAPES[0], _compiler.sources()
    assert re.search(r"V\d+\.\d+\.\d+", _compiler._identity())
    names = [_compiler.kernels(*each) for each in [(shape, 90), (shape, 80), (Shape(64, 55), 90)]]
    for part, changed in [
        ("sources", lambda: sources | {"sha.h": b""}),
        ("_identity", lambda: "another"),
        ("_options", lambda _: []),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(_compiler, part, changed)
            names.append(_compiler.kernels(shape, 90))
    assert len(set(names)) == 6
