"""Builds of the cuda engine's kernels, for sm_90 and for the host, and of the stand-in driver.

They are kept between runs, and shared between the processes of one run.
"""

import fcntl
import hashlib
import importlib.metadata
import os
import shutil
from functools import cache
from unittest import mock

from cryptoframe_engines.cuda import _compiler
from cryptoframe_engines.cuda._layout import Shape

from .programs import ROOT, run

ON_GPU = os.environ.get("CRYPTOFRAME_TEST_GPU") == "1"
SHAPES = Shape(64, 37), Shape(96, 55), Shape(128, 74)
SOURCES = ROOT / "tests/cuda"
KERNELS = ROOT / "engines/cuda/kernels"
_CEILING = ROOT / "scripts/ceiling.cu"
_kernels = _compiler.kernels


@cache
def folder():
    inputs = [*KERNELS.iterdir(), *SOURCES.glob("*.cpp"), *SOURCES.glob("*.h"), _CEILING]
    inputs += [ROOT / "tests/support/gpu.py", *KERNELS.parent.glob("_[cl]*.py")]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(inputs)))
    digest.update(importlib.metadata.version("nvidia-cuda-nvrtc-cu12").encode())
    current = ROOT / ".cuda_cache" / digest.hexdigest()[:16]
    current.mkdir(parents=True, exist_ok=True)
    for outdated in set(current.parent.iterdir()) - {current}:
        shutil.rmtree(outdated, ignore_errors=True)
    return current


def _once(name, make):
    path = folder() / name
    with (folder() / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            make(draft := folder() / f"{name}.draft")
            draft.rename(path)
    return path


def _compile(name, *arguments):
    return _once(name, lambda draft: run("g++", "-std=c++17", "-pthread", *arguments, "-o", draft))


def stand_in():
    headers = importlib.metadata.distribution("nvidia-cuda-runtime-cu12").locate_file("nvidia")
    options = "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", f"-I{headers}/cuda_runtime/include"
    return _compile("libcuda.so.1", *options, SOURCES / "stand_in.cpp")


def memcheck_program():
    return _compile("memcheck", SOURCES / "memcheck.cpp")


def host_build(shape):
    options = "-O1", "-funroll-loops", "-shared", "-fPIC", f"-I{KERNELS}", f"-I{_CEILING.parent}"
    options += tuple(shape.definitions)
    return _compile(f"host_{shape.words}_{shape.limbs}.so", *options, SOURCES / "host.cpp")


def device_build(shape):
    """NVRTC's PTX and log. The cubin goes into the engine's cache, by the engine's own code."""

    def make(draft):
        def build(source, *arguments, build=_compiler.build):
            compiled = build(source, *arguments)
            if source:
                draft.write_text(f"{compiled.ptx}\0{compiled.log}")
            return compiled

        shutil.rmtree(scratch := draft.with_suffix(".cache"), ignore_errors=True)
        with (
            mock.patch.dict(os.environ, XDG_CACHE_HOME=str(scratch)),
            mock.patch.object(_compiler, "build", build),
        ):
            _kernels(shape, 90)
        [cubin] = scratch.glob("*/*")
        (cache := folder() / cubin.parent.name).mkdir(0o700, exist_ok=True)
        cubin.rename(cache / cubin.name)

    return _once(f"sm_90_{shape.words}_{shape.limbs}", make).read_text().split("\0")


def kernels(shape, architecture):
    """In place of the engine's function of this name, to have the host build ready too."""
    host_build(shape)
    device_build(shape)
    return _kernels(shape, architecture)


def environment():
    """What switches the stand-in on."""
    path = str(stand_in().parent)
    return {"LD_LIBRARY_PATH": path, "STAND_IN_BUILDS": path, "XDG_CACHE_HOME": path}
