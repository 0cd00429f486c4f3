"""The suite's cases, which derive from the catalogue, and its sample data."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from functools import cache
from typing import Any

from cryptography.hazmat.primitives.serialization import load_pem_private_key

import cryptoframe as cf
from cryptoframe.provider import algorithms

Case = tuple[cf.KeySpec, Any]
"""A spec, and a mechanism or None."""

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
    first: dict[type, cf.KeySpec] = {}
    for spec in specs:
        first.setdefault(type(spec), spec)
    return list(first.values())


def operations(spec: cf.KeySpec) -> dict[str, list[Any]]:
    """Return each operation of the spec, with its mechanisms, the default first."""
    if spec not in SPECS:
        spec = next(each for each in SPECS if type(each) is type(spec))
    found: dict[str, list[Any]] = {}
    for algorithm in _ALGORITHMS:
        for operation in algorithm.operations if algorithm.spec == spec else ():
            found.setdefault(operation, []).extend(algorithm.mechanisms(operation))
    return found


def default_cases(operation: str, specs: Iterable[cf.KeySpec]) -> list[Case]:
    """Return each spec that has the operation, with its default mechanism."""
    return [(s, operations(s)[operation][0]) for s in specs if operation in operations(s)]


def new_material(spec: cf.KeySpec) -> Any:
    """Return a new private or secret key, in a form that can be imported."""
    with cf.open("software", allow_weak=True) as software:
        exported = software.generate_key(spec, extractable=True).export()
    if isinstance(spec, cf.RSA):  # parsing one checks its primes, which is slow
        return load_pem_private_key(exported, None)
    return exported


sample = cache(new_material)
"""Return key material of the spec, the same each time."""


def is_secret(spec: cf.KeySpec) -> bool:
    return type(spec) in map(type, SECRET_SPECS)


def wrapping_usage(spec: cf.KeySpec) -> set[str]:
    return {"wrap", "unwrap"} if is_secret(spec) else {"unwrap"}


def import_sample(engine: cf.Engine, spec: Any, material: Any = None, **options: Any) -> Any:
    if is_secret(spec):
        return engine.import_secret(spec, material or sample(spec), **options)
    return engine.import_key(material or sample(spec), **options)


def pattern(size: int) -> bytes:
    return hashlib.shake_128(b"pattern").digest(size)


def flipped(data: bytes, position: int = -1) -> bytes:
    altered = bytearray(data)
    altered[position] ^= 1
    return bytes(altered)


def case_id(value: object) -> str:
    """Return a short name that is the same in every run."""
    if isinstance(value, cf.CBC):
        return "CBC-padded" if value.padding else "CBC"
    if isinstance(value, cf.CTR):
        return f"CTR-{value.counter_block[:1].hex()}"
    if isinstance(value, cf.GCM):
        return f"GCM-{len(value.nonce or b'')}-{len(value.aad)}"
    return str(value).replace(" ", "")
