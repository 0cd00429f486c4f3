"""No branch or address depends on a secret: in the host build, or in NVRTC's code for sm_90."""

import re
from collections import defaultdict
from functools import cache

import pytest

import cryptoframe as cf
from cryptoframe_engines.cuda import _compiler, _layout
from cryptoframe_engines.cuda._pipeline import SIGN
from support import gpu
from support.programs import run
from support.rsa_keys import rsa_key

shapes = pytest.mark.parametrize("shape", gpu.SHAPES, ids=lambda shape: str(32 * shape.words))
WITH_SECRETS = {"blind", "halves", "combine", "release"}
MARKS = "secret", "pointer", "public pointer"
registers = cache(re.compile(r"%\w+").findall)


def memcheck(shape, secrets):
    key = _layout.PackedKey(rsa_key(16 * shape.words).private_numbers())
    request = _layout.request([b"message"], 1, cf.PKCS1v15(), False)
    inputs = {"key": key.public, "request": request, "primes": key.primes, "seed": b"s" * 32}
    return run(
        *("valgrind", "--quiet", "--error-exitcode=9", "--exit-on-first-error=yes"),
        *(gpu.memcheck_program(), gpu.host_build(shape), shape.work_bytes, 4 * shape.words + 4),
        *("?" * (name in secrets) + value.hex() for name, value in inputs.items()),
        *(f"{step}_{shape.words}_{shape.limbs}" for step in SIGN),
        check=False,
    )


def test_memcheck_sees_no_use_of_a_secret(expected, scale):
    for shape in scale(gpu.SHAPES[:1], gpu.SHAPES):
        result = memcheck(shape, {"primes", "seed"})
        assert (result.returncode, result.stderr) == (0, "")
        [signature] = expected([b"message"], rsa_key(16 * shape.words))
        assert result.stdout == signature.hex() + "01000000"


def test_memcheck_would_see_one():
    result = memcheck(gpu.SHAPES[0], {"key"})  # whose exponent is branched on
    assert result.returncode == 9
    assert "depends on uninitialised value" in result.stderr


def functions(ptx):
    """Each function's labels and instructions, as (label, guard, operation, operands)."""
    for name, body in re.findall(r"\.(?:entry|func) (\w+)\([^;{]*\{(.*?)^\}", ptx, re.S | re.M):
        yield name, re.findall(r"^(\$\w+):|^\s*(@\S+ )?([a-z][\w.]*)\s+([^;]*);", body, re.M)


def leaks(instructions, public_arguments):
    """Follows secrets through the registers, along every path.

    All that is loaded is secret, unless it was through one of the first, public, arguments.
    """
    at_label, known, found = defaultdict(set), -1, set()

    def marks_of(text):
        return {mark for name in registers(text) for mark in MARKS if (name, mark) in marked}

    while known < (known := sum(map(len, at_label.values()))):
        marked = set()
        for label, guard, operation, text in instructions:
            kind, _, space = operation.partition(".")
            written = "" if kind == "st" else re.match(r"\{.*?\}|[^,]*", text)[0]
            exposed = text[len(written) :]
            new = marks_of(exposed)
            if kind not in ("setp", "div", "rem", "brx") and not space.startswith("param"):
                exposed = "".join(re.findall(r"\[.*?\]", text))
            if "secret" in marks_of(exposed):
                found.add(f"{operation} {text}")
            if label:
                marked |= at_label[label]
            elif kind == "bra":
                at_label[text] |= marked
                marked = marked if guard else set()
            elif operation.startswith("ld.param") and operation.endswith("64"):
                public = int(re.search(r"_param_(\d+)", text)[1]) < public_arguments
                new = {"public pointer" if public else "pointer"}
            elif kind == "ld" and not space.startswith(("param", "const")):
                new = set() if new == {"public pointer"} else {"secret"}
            for register in registers(written):
                marked -= set() if guard else {(register, mark) for mark in MARKS}
                marked |= {(register, mark) for mark in new}
    return sorted(found)


@shapes
def test_the_ptx_never_compares_a_secret_or_uses_it_as_an_address(shape):
    found = dict(functions(gpu.device_build(shape)[0]))
    [multiply] = [found[name] for name in found if "multiply" in name]
    assert leaks(multiply, 1) == []
    for kernel in WITH_SECRETS:
        assert leaks(found[f"{kernel}_{shape.words}_{shape.limbs}"], 2) == []
    assert leaks(found[f"combine_{shape.words}_{shape.limbs}"], 1), (
        "the count of messages is compared"
    )


@pytest.mark.parametrize("leak", ["if (*secret > 3) out[1] = 1;", "*out = open[*secret & 7];"])
def test_that_reading_of_the_ptx_would_see_a_leak(leak):
    source = f'extern "C" __global__ void leaky(int *open, int *secret, int *out) {{ {leak} }}'
    [(_, instructions)] = functions(_compiler.build(source.encode(), [], 90).ptx)
    assert len(leaks(instructions, 1)) == 1


@shapes
def test_secrets_reach_no_local_memory_that_is_not_scrubbed(shape):
    log = gpu.device_build(shape)[1]
    frames = re.findall(r"properties for ([a-z]+)_\d+_\d+\n.*?(\d+) bytes stack frame", log)
    frames = {name: int(size) for name, size in frames}
    largest = max(frames[kernel] for kernel in WITH_SECRETS)
    assert largest <= frames["scrub"]
    assert largest == 0 or shape.words == 128
    assert "warning" not in log
