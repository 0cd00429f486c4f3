"""The algorithms, spelled as `openssl speed` spells them, and the cases that each is timed in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cryptoframe as cf

INIT_PER_OP, INIT_ONCE, BATCH = "init-per-op", "init-once", "batch"

_CURVES = (256, 384, 521)
_HASHES = ("sha1", "sha224", "sha256", "sha384", "sha512")
_MODES = {
    "cbc": cf.CBC(bytes(16), padding=False),
    "ctr": cf.CTR(bytes(16)),
    "gcm": cf.GCM(nonce=bytes(12)),
}


@dataclass(frozen=True)
class Algorithm:
    spec: Any
    """A key spec, or the name of a hash."""
    mechanism: cf.Mechanism | None
    operations: tuple[str, ...]


@dataclass(frozen=True)
class Case:
    """What a row measures, less the engine and the number of callers."""

    algorithm: str
    operation: str
    variant: str | None = None
    bytes: int | None = None
    batch: int | None = None

    @property
    def spec(self) -> Any:
        return ALGORITHMS[self.algorithm].spec

    @property
    def mechanism(self) -> cf.Mechanism | None:
        mechanism = ALGORITHMS[self.algorithm].mechanism
        if isinstance(mechanism, cf.CBC) and self.bytes and self.bytes % 16:
            return cf.CBC(mechanism.iv, padding=True)
        return mechanism


def _signatures(spec: cf.KeySpec, mechanism: cf.Mechanism) -> Algorithm:
    return Algorithm(spec, mechanism, ("sign", "verify"))


_FAMILIES: dict[str, dict[str, Algorithm]] = {
    "rsa": {
        f"rsa{bits}": _signatures(cf.RSA(bits), cf.PKCS1v15("sha256"))
        for bits in (512, 1024, 2048, 3072, 4096)
    },
    "dsa": {f"dsa{bits}": _signatures(cf.DSA(bits), cf.DSS()) for bits in (512, 1024, 2048)},
    "ecdsa": {f"ecdsap{bits}": _signatures(cf.EC(f"P-{bits}"), cf.ECDSA()) for bits in _CURVES},
    "eddsa": {"ed25519": _signatures(cf.Ed25519(), cf.EdDSA())},
    "ecdh": {
        f"ecdhp{bits}": Algorithm(cf.EC(f"P-{bits}"), None, ("exchange",)) for bits in _CURVES
    },
    "ffdh": {
        f"ffdh{bits}": Algorithm(cf.DH(f"ffdhe{bits}"), None, ("exchange",))
        for bits in (2048, 3072, 4096)
    },
    "aes": {
        f"aes-{bits}-{mode}": Algorithm(cf.AES(bits), mechanism, ("encrypt",))
        for mode, mechanism in _MODES.items()
        for bits in (128, 192, 256)
    },
    "hmac": {"hmac": Algorithm(cf.HMACKey(256), cf.HMAC("sha256"), ("sign",))},
    "sha": {hash: Algorithm(hash, None, ("digest",)) for hash in _HASHES},
}
ALGORITHMS = {name: each for family in _FAMILIES.values() for name, each in family.items()}
NAMES = {name: list(family) for name, family in _FAMILIES.items()} | {
    name: [name] for name in ALGORITHMS
}
DEFAULT = (
    *("rsa", "dsa", "ecdsap256", "ecdsap384", "ed25519", "ecdhp256", "ffdh2048"),
    *("aes-128-cbc", "aes-128-ctr", "aes-256-gcm", "hmac", "sha256"),
)


def expand(names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(algorithm for name in names for algorithm in NAMES[name]))


def cases(algorithm: str, sizes: Sequence[int], batches: Sequence[int] = ()) -> Iterator[Case]:
    spec = ALGORITHMS[algorithm].spec
    bulk = isinstance(spec, cf.AES | cf.HMACKey | str)
    for operation in ALGORITHMS[algorithm].operations:
        for size in sizes if bulk else [None]:
            for variant in (INIT_PER_OP, INIT_ONCE) if isinstance(spec, cf.AES) else [None]:
                yield Case(algorithm, operation, variant, size)
        if operation == "sign" and not bulk:
            yield from (Case(algorithm, operation, BATCH, batch=batch) for batch in batches)
