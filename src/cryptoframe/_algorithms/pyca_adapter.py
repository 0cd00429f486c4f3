"""The base of the classes that present our private keys as pyca's, for other libraries."""

import abc
from functools import cache
from typing import Any, NoReturn, Protocol, Self

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.utils import Prehashed

from .._errors import PermissionDenied, Unsupported
from .._util.arguments import Buffer
from .base import HASHES, KeySpec, Mechanism


class AdaptedKey(Protocol):
    """What an adapter uses of `PrivateKey`."""

    @property
    def spec(self) -> KeySpec: ...
    def public_key(self) -> Any: ...
    def sign(self, message: Buffer, mechanism: Mechanism | None = ...) -> bytes: ...
    def sign_digest(self, digest: Buffer, mechanism: Mechanism | None = ...) -> bytes: ...
    def decrypt(self, ciphertext: Buffer, mechanism: Mechanism | None = ...) -> bytes: ...
    def exchange(self, peer_public_key: Any) -> bytes: ...
    def decapsulate(self, ciphertext: Buffer) -> bytes: ...


class Adapter(abc.ABC):  # noqa: B024
    def __new__(cls, key: AdaptedKey) -> Self:
        # pyca adds abstract methods now and then. That must not stop an adapter from being made.
        if cls.__abstractmethods__:
            for name in cls.__abstractmethods__:
                setattr(cls, name, Adapter._unknown_method)
            abc.update_abstractmethods(cls)
        return super().__new__(cls)

    def __init__(self, key: AdaptedKey) -> None:
        self._key = key

    def public_key(self) -> Any:
        return self._key.public_key().as_cryptography()

    def private_numbers(self, *arguments: object, **options: object) -> NoReturn:
        """Refuse, even for an extractable key: PyJWT's `to_jwk` would publish the numbers."""
        raise PermissionDenied(
            f"{self!r} never gives out the private key",
            hint="pass its public_key() instead, or call export() on a key that is extractable",
        )

    private_bytes = private_bytes_raw = private_numbers

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<pyca adapter of {self._key!r}>"

    def _sign(self, data: Buffer, algorithm: object, mechanism: Mechanism) -> bytes:
        sign = self._key.sign_digest if isinstance(algorithm, Prehashed) else self._key.sign
        return sign(data, mechanism)

    def _unknown_method(self, *arguments: object, **options: object) -> NoReturn:
        raise Unsupported(f"{self!r} does not have this method of pyca's")


@cache
def adapter_as(adapter: type[Adapter], private_key: type) -> type[Adapter]:
    """Return the adapter as a subclass of pyca's private key, for libraries that test the type."""
    return type(private_key.__name__, (adapter, private_key), {})


def hash_name(algorithm: object) -> str:
    # pyca keeps the hash of a Prehashed in an attribute that is not public.
    inner = algorithm._algorithm if isinstance(algorithm, Prehashed) else algorithm
    if not isinstance(inner, hashes.HashAlgorithm) or inner.name not in HASHES:
        raise Unsupported(f"{type(inner).__name__} is not one of the hashes {', '.join(HASHES)}")
    return inner.name


def is_private_key(key: object) -> bool:
    return hasattr(key, "private_bytes")


def is_public_key(key: object) -> bool:
    return hasattr(key, "public_bytes") and type(key).__name__.endswith("PublicKey")
