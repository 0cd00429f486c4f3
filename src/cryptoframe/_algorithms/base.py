"""The base classes of key specs and mechanisms, and the hashes."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any, ClassVar

from .._errors import InvalidInput
from .._util.arguments import of_type, one_of

DIGEST_BYTES = {"sha1": 20, "sha224": 28, "sha256": 32, "sha384": 48, "sha512": 64}
HASHES = tuple(DIGEST_BYTES)
DEFAULT_HASH = "sha256"

set_field = object.__setattr__
"""Sets a field of a frozen value, from its constructor."""


def _refuse_outside_subclass(cls: type, kind: str) -> None:
    if cls.__module__.rpartition(".")[0] != __package__:
        raise TypeError(f"{kind} cannot be subclassed: engines go by the exact type")


@dataclass(frozen=True, repr=False)
class KeySpec:
    """The base of all specs, which give a key's algorithm and size. They are hashable values.

    Raises:
        InvalidInput: The algorithm has no such size, curve or group.
    """

    def __init_subclass__(cls) -> None:
        _refuse_outside_subclass(cls, "specs")

    def __post_init__(self) -> None:
        if type(self) is KeySpec:
            raise TypeError("KeySpec is only a base class; use RSA, EC, AES and so on")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, vars(self).values()))})"


@dataclass(frozen=True, repr=False)
class KeyPairSpec(KeySpec):
    """The base of the specs of key pairs."""


@dataclass(frozen=True, repr=False)
class SecretKeySpec(KeySpec):
    """The base of the specs of secret keys."""

    bits: int


class Mechanism:
    """The base of all mechanisms, which say how a key is used. They are hashable values.

    Raises:
        InvalidInput: The hash is unknown, or an IV or nonce has the wrong length.
    """

    __slots__ = ()
    _variant: object = None
    """The parameters that decide whether an engine supports the mechanism. An IV never does."""
    _examples: ClassVar[tuple[tuple[Any, ...], ...]] = ((),)
    """The constructor's arguments for one example of each variant."""

    def __init_subclass__(cls) -> None:
        _refuse_outside_subclass(cls, "mechanisms")

    def _describe(self) -> str:
        """Name the mechanism for a message, without the caller's IV, label or AAD."""
        return type(self).__name__ + (f"({hash!r})" if (hash := hash_of(self)) else "")

    def _weakness(self, operation: str) -> str | None:
        """Return why this use of the mechanism needs `allow_weak`, if it does."""
        is_forgeable = operation == "sign" and hash_of(self) == "sha1"
        return "SHA-1 signatures can be forged" if is_forgeable else None


@dataclass(frozen=True, init=False)
class HashedMechanism(Mechanism):
    hash: str
    _examples = tuple((name,) for name in HASHES)

    def __init__(self, hash: str | None = None) -> None:
        set_field(self, "hash", DEFAULT_HASH if hash is None else one_of(hash, HASHES, "hash"))
        set_field(self, "_variant", self.hash)


def hash_of(mechanism: Mechanism | None) -> str | None:
    return getattr(mechanism, "hash", None)


def check_size(spec: KeySpec, name: str, sizes: Container[int], described: str) -> None:
    """Refuse a spec whose field `name` is not one of `sizes`."""
    if (size := of_type(getattr(spec, name), int, name)) not in sizes:
        raise InvalidInput(f"{type(spec).__name__} takes {described}, not {size}")
