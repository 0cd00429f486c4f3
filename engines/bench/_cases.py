"""What can be timed: the library's algorithms and the hashes, and the cases of each."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import cryptoframe as cf
from cryptoframe.provider import algorithms

from .._common.results import Result

INIT_PER_OP, INIT_ONCE, BATCH = "init-per-op", "init-once", "batch"
DEFAULT = ("rsa2048", "ecdsap256", "ed25519", "ml-dsa-65", "aes-128-cbc", "aes-256-gcm")

_HASHES = ("sha1", "sha224", "sha256", "sha384", "sha512")
_SECRET_KEY_OPERATIONS = ("sign", "encrypt")
_KEY_PAIR_OPERATIONS = ("keygen", "sign", "verify", "exchange", "encaps", "decaps")
_METHODS = {"keygen": "generate", "encaps": "encapsulate", "decaps": "decapsulate"}
# cmac is in the catalogue once for each size of key. Like openssl speed, we keep the smallest.
_CATALOGUE = {each.name: each for each in reversed(algorithms())}
_OPAQUE, _OPAQUE_BYTES = "aes-256-opaque", 4096  # A key service encrypts only short messages.
_CATALOGUE[_OPAQUE] = _CATALOGUE["aes-256-gcm"]


@dataclass(frozen=True)
class Case:
    """What a row measures, less the engine and the load."""

    algorithm: str
    operation: str
    variant: str | None = None
    bytes: int | None = None
    batch: int | None = None
    padding: str | None = None

    @property
    def spec(self) -> cf.KeySpec | str:
        """The spec of the key, or the name of a hash."""
        return self.algorithm if self.algorithm in _HASHES else _CATALOGUE[self.algorithm].spec

    @property
    def method(self) -> str:
        """The operation as `Engine.explain` names it."""
        method = _METHODS.get(self.operation, self.operation)
        return "encryptor" if self.variant == INIT_ONCE else method

    @property
    def mechanism(self) -> cf.Mechanism | None:
        """The mechanism that `openssl speed` times, or else the library's default."""
        entry = _CATALOGUE.get(self.algorithm)
        match default := entry.mechanisms(self.operation)[0] if entry else None:
            case cf.PSS() if not self.padding:
                return cf.PKCS1v15("sha256")
            case cf.GCM():
                return cf.Opaque() if self.algorithm == _OPAQUE else cf.GCM(nonce=bytes(12))
            case cf.CBC():
                return cf.CBC(bytes(16), padding=bool((self.bytes or 0) % 16))
        return default

    @property
    def unchecked_mechanism(self) -> cf.Mechanism | None:
        """For a key whose outputs are not checked, the engine may choose GCM's nonce."""
        one_shot_gcm = isinstance(self.mechanism, cf.GCM) and self.variant == INIT_PER_OP
        return cf.GCM() if one_shot_gcm else self.mechanism

    def row(self, engine: str, threads: int = 1, processes: int = 1) -> Result:
        return Result(engine=engine, **asdict(self), threads=threads, processes=processes)


def cases(
    algorithm: str, sizes: Sequence[int], batches: Sequence[int] = (), padding: str | None = None
) -> list[Case]:
    if algorithm in _HASHES:
        return [Case(algorithm, "digest", bytes=size) for size in sizes]
    if algorithm == _OPAQUE:
        sizes = sorted({min(size, _OPAQUE_BYTES) for size in sizes})
        return [Case(algorithm, "encrypt", INIT_PER_OP, size) for size in sizes]
    entry, found = _CATALOGUE[algorithm], []
    # As in openssl speed, key generation is timed for the post-quantum schemes.
    methods = {*entry.operations, *["generate"] * entry.group.startswith("ml-")}
    padding = padding if isinstance(entry.spec, cf.RSA) else None
    for operation in _SECRET_KEY_OPERATIONS if entry.secret else _KEY_PAIR_OPERATIONS:
        case = Case(algorithm, operation, padding=padding)
        if case.method not in methods:
            continue
        for size in sizes if entry.secret else [None]:
            variants = (INIT_PER_OP, INIT_ONCE) if operation == "encrypt" else (None,)
            found += [replace(case, variant=variant, bytes=size) for variant in variants]
        if operation in ("sign", "verify") and not entry.secret:
            found += [replace(case, variant=BATCH, batch=batch) for batch in batches]
    return found


def algorithms_of(key: cf.Key) -> list[str]:
    """Return the algorithms that an existing key has the spec and the permission for."""
    spec = cf.HMACKey(256) if isinstance(key.spec, cf.HMACKey) else key.spec
    fitting = [name for name, each in reversed(_CATALOGUE.items()) if each.spec == spec]
    uses = (case for name in fitting for case in cases(name, [16]) if case.operation != "keygen")
    allowed = (
        c for c in uses if key.engine.explain(key, c.unchecked_mechanism, operation=c.method)
    )
    return list(dict.fromkeys(case.algorithm for case in allowed))


def _names() -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    groups = {each.name: each.group for each in algorithms()} | dict.fromkeys(_HASHES, "sha")
    for name, group in sorted(groups.items(), key=lambda item: item[1]):
        if cases(name, [1]):
            names.setdefault(group, []).append(name)
            names[name] = [name]
    return names | {"ecdhx25519": ["x25519"]}  # That is openssl speed's name for it.


NAMES = _names()
"""Each name that the command takes, with the algorithms that it stands for."""
