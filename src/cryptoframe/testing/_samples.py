"""The specs that the cases run over, which derive from the catalogue, and sample data."""

import hashlib
import secrets
from collections.abc import Iterable
from itertools import groupby
from typing import Any

import pytest

import cryptoframe as cf
from cryptoframe.provider import algorithms

MESSAGE = b"The quick brown fox jumps over the lazy dog, too"  # three whole blocks
HASHES = ("sha1", "sha224", "sha256", "sha384", "sha512")

# One size stands for each of these families, whose large keys are slow to make.
_ONE_SIZE: dict[type, cf.KeySpec] = {
    type(spec): spec for spec in (cf.RSA(2048), cf.DSA(1024), cf.DH("ffdhe2048"))
}
_ALGORITHMS = [a for a in algorithms() if _ONE_SIZE.get(type(a.spec), a.spec) == a.spec]

SPECS = list(dict.fromkeys(each.spec for each in _ALGORITHMS))
SECRET_SPECS = list(dict.fromkeys(each.spec for each in _ALGORITHMS if each.secret))
PAIR_SPECS = [spec for spec in SPECS if spec not in SECRET_SPECS]


def one_of_each_family(specs: Iterable[cf.KeySpec]) -> list[cf.KeySpec]:
    return [next(of_family) for _, of_family in groupby(specs, type)]


def operations(spec: cf.KeySpec) -> dict[str, list[Any]]:
    """Return each operation of the spec, with its mechanisms, the default first."""
    if spec not in SPECS:
        spec = next(each for each in SPECS if type(each) is type(spec))
    found: dict[str, list[Any]] = {}
    for algorithm in _ALGORITHMS:
        for operation in algorithm.operations if algorithm.spec == spec else ():
            found.setdefault(operation, []).extend(algorithm.mechanisms(operation))
    return found


def specs_that(operation: str, specs: Iterable[cf.KeySpec]) -> list[cf.KeySpec]:
    return [spec for spec in specs if operation in operations(spec)]


def is_secret(spec: cf.KeySpec) -> bool:
    return type(spec) in map(type, SECRET_SPECS)


def new_label() -> str:
    return f"contract {secrets.token_hex(8)}"


def pattern(size: int) -> bytes:
    return hashlib.shake_128(b"pattern").digest(size)


def flipped(data: bytes, position: int = -1) -> bytes:
    altered = bytearray(data)
    altered[position] ^= 1
    return bytes(altered)


def for_each(names: str, values: Iterable[Any]) -> pytest.MarkDecorator:
    return pytest.mark.parametrize(names, list(values), ids=_case_id)


def _case_id(value: object) -> str:
    """Return a short name that is the same in every run."""
    if isinstance(value, cf.CBC):
        return "CBC-padded" if value.padding else "CBC"
    if isinstance(value, cf.CTR):
        return f"CTR-{value.counter_block[:1].hex()}"
    if isinstance(value, cf.GCM):
        return f"GCM-{len(value.nonce or b'')}-{len(value.aad)}"
    return str(value).replace(" ", "")[:60]
