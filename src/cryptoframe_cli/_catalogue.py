"""The uses of keys that `list mechanisms` asks about and `doctor` tries."""

from collections.abc import Sequence
from dataclasses import dataclass

import cryptoframe as cf
from cryptoframe.provider import algorithms
from cryptoframe.tools import DIGEST_BYTES, family_of, hash_of, is_weak, key_type

_COMMON_HASHES = ("sha256", "sha384", "sha512")
_OAEP_HASHES = ("sha256", "sha1")  # many tokens have only SHA-1, which is safe in OAEP
# Trying one of these operations also tries its inverse, such as verifying.
_PAIR_OPERATIONS = ("sign", "decrypt", "exchange", "decapsulate")
_SECRET_OPERATIONS = ("encrypt", "wrap", "sign")


@dataclass(frozen=True)
class Use:
    operation: str
    spec: cf.KeySpec | str
    """A key's spec, or the name of a hash."""
    mechanism: cf.Mechanism | None = None

    def described(self) -> dict[str, str | None]:
        if isinstance(self.spec, str):
            return {"key": None, "operation": self.operation, "mechanism": self.spec}
        words = (type(self.mechanism).__name__, hash_of(self.mechanism)) if self.mechanism else ()
        name = " ".join(filter(None, words)) or None
        return {"key": key_type(self.spec), "operation": self.operation, "mechanism": name}

    def __str__(self) -> str:
        return " ".join(filter(None, self.described().values()))

    def explain(self, engine: cf.Engine, key: cf.Key | None = None) -> cf.Explanation:
        """Return which engine would do this, or why none would. Only a timeout is raised."""
        subject = key or self.spec
        try:
            engine.supports(subject, self.mechanism, operation=self.operation)
        except cf.Timeout:  # `explain` would turn it into an answer, after waiting each time
            raise
        except cf.Error as error:
            return cf.Explanation(None, str(error))
        return engine.explain(subject, self.mechanism, operation=self.operation)


SPECS = list(dict.fromkeys(each.spec for each in algorithms() if not each.weak))
SPECS.insert(SPECS.index(cf.HMACKey(256)) + 1, cf.HMACKey(512))  # long enough for every hash
DIGESTS = [Use("digest", hash) for hash in _COMMON_HASHES]


def uses_of(spec: cf.KeySpec) -> list[Use]:
    """Return each operation of such a key, with the mechanisms that are common and not weak."""
    family = family_of(spec)
    return [
        Use(operation, spec, mechanism)
        for operation in (_SECRET_OPERATIONS if family.secret else _PAIR_OPERATIONS)
        if operation in family.operations
        for mechanism in family.mechanisms(spec, operation)
        if mechanism is None or _is_common(spec, mechanism, operation)
    ]


def _is_common(spec: cf.KeySpec, mechanism: cf.Mechanism, operation: str) -> bool:
    hashes: Sequence[str] = _OAEP_HASHES if isinstance(mechanism, cf.OAEP) else _COMMON_HASHES
    if isinstance(spec, cf.HMACKey):  # RFC 2104 discourages a key shorter than the digest
        hashes = [each for each in hashes if 8 * DIGEST_BYTES[each] <= max(spec.bits, 256)]
    return hash_of(mechanism) in (None, *hashes) and not is_weak(mechanism, operation)
