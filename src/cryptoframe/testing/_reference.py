"""The software engine, which checks the work of the engine under test."""

from functools import cache
from typing import Any

from cryptography.hazmat.primitives.serialization import load_pem_private_key

import cryptoframe as cf

from ._samples import MESSAGE, is_secret, operations


@cache
def software() -> cf.Engine:
    return cf.open("software", allow_weak=True)


def new_material(spec: cf.KeySpec) -> Any:
    """Return a new private or secret key, in a form that can be imported."""
    exported = software().generate_key(spec, extractable=True).export()
    if isinstance(spec, cf.RSA):  # parsing one checks its primes, which is slow
        return load_pem_private_key(exported, None)
    return exported


sample = cache(new_material)
"""Return key material of the spec, the same each time."""


def import_sample(engine: cf.Engine, spec: Any, material: Any = None, **options: Any) -> Any:
    if is_secret(spec):
        return engine.import_secret(spec, material or sample(spec), **options)
    return engine.import_key(material or sample(spec), **options)


def public_half(key: Any) -> Any:
    return key.public_key() if isinstance(key, cf.PrivateKey) else key


def counterpart(key: Any, **options: Any) -> Any:
    """Return the software key that checks a key's work. A key that cannot leave checks itself."""
    if not isinstance(key, cf.SecretKey):
        return software().import_key(public_half(key).der())
    try:
        return import_sample(software(), key.spec, key.export(), **options)
    except (cf.PermissionDenied, cf.Unsupported):
        return key


def private_counterpart(key: Any) -> Any:
    """Return the private key in software if the engine imported it, or else the key itself."""
    imported = key.engine.supports(key.spec, operation="import")
    return import_sample(software(), key.spec) if imported else key


def supported_uses(engine: cf.Engine, spec: cf.KeySpec) -> dict[str, Any]:
    """Return the operations that `exercise` has and the engine supports, each with a mechanism."""
    left_out = {"verify", "encapsulate", "wrap", "unwrap"}
    if not is_secret(spec):
        left_out.add("encrypt")
    uses: dict[str, Any] = {}
    for operation, mechanisms in operations(spec).items():
        for mechanism in () if operation in left_out else [*mechanisms, None]:
            if engine.supports(spec, mechanism, operation=operation):
                uses[operation] = mechanism
                break
    return uses


def exercise(key: Any, operation: str, mechanism: Any) -> None:
    """Use a private or secret key once, and check the result in software."""
    other = counterpart(key)
    match operation:
        case "sign":
            other.verify(key.sign(MESSAGE, mechanism), MESSAGE, mechanism)
        case "encrypt":
            assert other.decrypt(key.encrypt(MESSAGE, mechanism), mechanism) == MESSAGE
        case "decrypt":
            assert key.decrypt(other.encrypt(MESSAGE, mechanism), mechanism) == MESSAGE
        case "exchange":
            peer = software().generate_key(key.spec)
            assert key.exchange(peer.public_key()) == peer.exchange(other)
        case "decapsulate":
            secret, ciphertext = other.encapsulate()
            assert key.decapsulate(ciphertext) == secret
        case _:
            raise AssertionError(f"the contract suite has no check for {operation}")


def exercise_all(key: Any) -> None:
    """Use a key in each way that its engine supports, or in its one way if it has only one."""
    for operation, mechanism in supported_uses(key.engine, key.spec).items():
        if operation in key.usage or len(key.usage) != 1:
            exercise(key, operation, mechanism)
