"""The suite's fixtures, and its way of getting keys."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, ClassVar

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key

import cryptoframe as cf

MESSAGE = b"The quick brown fox jumps over the lazy dog, too"  # three whole blocks


class Base:
    required: ClassVar[Sequence[tuple[Any, ...]]] = ()
    """What the engine must support: `(spec, mechanism)` or `(spec, mechanism, operation)`.

    The first entry, which must sign or be an AES mode, serves wherever any key will do.
    """

    @pytest.fixture
    def engine(self, engine_spec: str) -> Iterator[cf.Engine]:
        with cf.open(engine_spec, allow_weak=True) as engine:
            yield engine

    @pytest.fixture
    def reference(self) -> Iterator[cf.Engine]:
        with cf.open("software", allow_weak=True) as engine:
            yield engine

    @pytest.fixture
    def any_key(self, engine: cf.Engine) -> Any:
        return key_on(engine, self.required[0][0])

    def use(self, key: Any, data: Any = MESSAGE) -> bytes:
        """Do the first required thing with a key."""
        operation = key.encrypt if isinstance(key.spec, cf.AES) else key.sign
        return bytes(operation(data, self.required[0][1]))

    def check(self, key: Any, output: bytes, data: bytes = MESSAGE) -> None:
        """Fail unless `output` is what `use` may give for `data`."""
        mechanism = self.required[0][1]
        with cf.open("software", allow_weak=True) as reference:
            other = counterpart(reference, key)
            if isinstance(key.spec, cf.AES):
                assert other.decrypt(output, mechanism) == data
            else:
                other.verify(output, data, mechanism)


def key_on(engine: cf.Engine, spec: Any) -> Any:
    """A private or secret key of the spec, or None if the engine has no way to have one."""
    ways: dict[str, Any] = {
        "import": partial(import_sample, engine),
        "generate": engine.generate_key,
    }
    for operation, make in ways.items():
        if engine.supports(spec, operation=operation):
            if isinstance(spec, cf.AES | cf.HMACKey):  # so that another engine can check its work
                with suppress(cf.Unsupported, cf.PermissionDenied):
                    return make(spec, extractable=True)
            return make(spec)
    held = (key for key in engine.keys() if not isinstance(key, cf.PublicKey))
    return next((key for key in held if key.spec == spec), None)


def key_if_supported(
    engine: cf.Engine,
    spec: cf.KeySpec,
    mechanism: cf.Mechanism | None,
    operation: str,
    attempt: Callable[[Any], object],
) -> Any:
    """A key with which to test the operation, or None after checking that it is refused."""
    key = key_on(engine, spec)
    if key is None:
        with pytest.raises(cf.Unsupported):
            engine.generate_key(spec)
    elif engine.supports(spec, mechanism, operation=operation):
        return key
    else:
        with pytest.raises(cf.Unsupported):
            attempt(key)
    return None


def counterpart(reference: cf.Engine, key: Any) -> Any:
    """What checks a key's work on the reference engine. A secret that must stay checks itself."""
    if isinstance(key, cf.PrivateKey):
        return reference.import_key(key.public_key().der())
    try:
        return reference.import_secret(key.spec, key.export())
    except (cf.PermissionDenied, cf.Unsupported):
        return key


def import_sample(engine: cf.Engine, spec: Any, **options: Any) -> Any:
    if isinstance(spec, cf.AES | cf.HMACKey):
        return engine.import_secret(spec, sample(spec), **options)
    return engine.import_key(sample(spec), **options)


@cache
def sample(spec: cf.KeySpec) -> Any:
    """Key material of the spec, made once."""
    with cf.open("software", allow_weak=True) as software:
        exported = software.generate_key(spec, extractable=True).export()
    if isinstance(spec, cf.RSA):  # parsing one checks its primes, which is slow
        return load_pem_private_key(exported, None)
    return exported


def pattern(size: int) -> bytes:
    return hashlib.shake_128(b"pattern").digest(size)


def flipped(data: bytes, position: int = -1) -> bytes:
    altered = bytearray(data)
    altered[position] ^= 1
    return bytes(altered)


def case_id(value: Any) -> str:
    """Short, and the same in every run."""
    if isinstance(value, cf.CBC):
        return "CBC-padded" if value.padding else "CBC"
    if isinstance(value, cf.CTR):
        return f"CTR-{value.counter_block[:1].hex()}"
    if isinstance(value, cf.GCM):
        return f"GCM-{len(value.nonce or b'')}-{len(value.aad)}"
    return str(value).replace(" ", "")
