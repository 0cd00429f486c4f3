"""Compiling the kernels with NVRTC, which needs neither a GPU nor the CUDA toolkit."""

import hashlib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from cuda.bindings import nvrtc

import cryptoframe as cf

from ._cache import cached
from ._layout import Shape


@dataclass(frozen=True)
class Compiled:
    cubin: bytes
    ptx: str
    log: str
    """The compiler's report, which includes each kernel's registers and local memory."""


def why_unavailable() -> str | None:
    try:
        _call("nvrtcVersion")
    except cf.Error as error:
        return str(error)
    return None


def architecture(major: int, minor: int) -> int:
    """Choose the architecture to compile for. Code also runs on later chips of its generation."""
    known = _call("nvrtcGetSupportedArchs")
    if fitting := [each for each in known if each // 10 == major and each % 10 <= minor]:
        return int(max(fitting))
    raise cf.EngineUnavailable(
        f"the installed NVRTC compiles for sm_{min(known)} to sm_{max(known)},"
        f" and not for this GPU, which is sm_{major}{minor}"
    )


def kernels(shape: Shape, architecture: int) -> bytes:
    """Return the cubin of kernels/rsa.cu, from the cache if it is there."""
    inputs = sorted(sources().items()), shape.definitions, _options(architecture), _identity()
    name = f"sm_{architecture}-{hashlib.sha256(repr(inputs).encode()).hexdigest()}"
    return cached(name, lambda: build(sources()["rsa.cu"], shape.definitions, architecture).cubin)


def build(source: bytes, definitions: list[str], architecture: int) -> Compiled:
    headers = sources()
    names = [name.encode() for name in headers]
    program = _call(
        "nvrtcCreateProgram", source, b"main.cu", len(names), [*headers.values()], names
    )
    try:
        options = [each.encode() for each in _options(architecture) + definitions]
        [status] = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise cf.Error(f"the CUDA kernels do not compile ({status.name}): {log}")
        ptx = _fetch(program, "PTX").rstrip(b"\0").decode()
        return Compiled(_fetch(program, "CUBIN"), ptx, log)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
def sources() -> dict[str, bytes]:
    found = (files(__package__) / "kernels").iterdir()
    return {file.name: file.read_bytes() for file in found if file.name.endswith((".cu", ".h"))}


def _options(architecture: int) -> list[str]:
    options = [f"-arch=sm_{architecture}", "-std=c++17", "--ptxas-options=-v"]
    # NVRTC's own cache would start the driver, and may not be private. Another library may have
    # loaded an older NVRTC, which has no cache and refuses this option.
    return [*options, "--no-cache"] if nvrtc.nvrtcVersion()[1:] >= (12, 9) else options


@cache
def _identity() -> str:
    """Return text that identifies the compiler's build. Only the head of its output has that."""
    return build(b"", [], max(_call("nvrtcGetSupportedArchs"))).ptx


def _fetch(program: Any, part: str) -> bytes:
    content = bytearray(_call(f"nvrtcGet{part}Size", program))
    _call(f"nvrtcGet{part}", program, content)
    return bytes(content)


def _call(name: str, *arguments: Any) -> Any:
    try:
        status, *results = getattr(nvrtc, name)(*arguments)
    except RuntimeError as error:
        raise cf.EngineUnavailable(
            f"NVRTC does not load: {str(error).strip()}", hint="install cryptoframe's extra [cuda]"
        ) from error
    if status:
        raise cf.Error(f"{name} failed with {status.name}")
    return results[0] if results else None
