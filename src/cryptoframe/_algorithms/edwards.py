"""Ed25519 and Ed448 signatures (RFC 8032)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from cryptography.hazmat.primitives.asymmetric import ed448, ed25519

from .base import KeyPairSpec, Mechanism
from .family import Family
from .pyca_adapter import Adapter

if TYPE_CHECKING:
    from typing_extensions import Buffer

_ED25519_ORDER = 2**252 + 27742317777372353535851937790883648493
_ED448_ORDER = 2**446 - 13818066809895115352007386748515426880336692474882178609894547503885


@dataclass(frozen=True, repr=False)
class Ed25519(KeyPairSpec):
    """An Ed25519 key."""


@dataclass(frozen=True, repr=False)
class Ed448(KeyPairSpec):
    """An Ed448 key."""


@dataclass(frozen=True)
class EdDSA(Mechanism):
    """Pure EdDSA with no context, which signs whole messages only."""


class Ed25519Family(Family[Ed25519]):
    name = "ed25519"
    spec_type = Ed25519
    usual_specs = (Ed25519(),)
    operations = {"sign": (EdDSA,), "verify": (EdDSA,)}

    def group(self, spec: Ed25519, operation: str) -> str:
        return "eddsa"

    def input_check(self, spec: Ed25519, public: Any) -> Callable[[bytes], bool]:
        return partial(_is_well_formed, 32, _ED25519_ORDER)

    def spec_of(self, public: object) -> Ed25519 | None:
        return Ed25519() if isinstance(public, ed25519.Ed25519PublicKey) else None

    def jwk_members(
        self, spec: Ed25519, public: ed25519.Ed25519PublicKey
    ) -> dict[str, str | bytes]:
        return {"kty": "OKP", "crv": "Ed25519", "x": public.public_bytes_raw()}

    def adapter_type(self, spec: Ed25519) -> type[Adapter]:
        return _Ed25519PrivateKey

    def from_seed(self, spec: Ed25519, seed: bytes) -> ed25519.Ed25519PrivateKey:
        return ed25519.Ed25519PrivateKey.from_private_bytes(seed)


class Ed448Family(Family[Ed448]):
    name = "ed448"
    spec_type = Ed448
    usual_specs = (Ed448(),)
    operations = Ed25519Family.operations

    def group(self, spec: Ed448, operation: str) -> str:
        return "eddsa"

    def input_check(self, spec: Ed448, public: Any) -> Callable[[bytes], bool]:
        return partial(_is_well_formed, 57, _ED448_ORDER)

    def spec_of(self, public: object) -> Ed448 | None:
        return Ed448() if isinstance(public, ed448.Ed448PublicKey) else None

    def jwk_members(self, spec: Ed448, public: ed448.Ed448PublicKey) -> dict[str, str | bytes]:
        return {"kty": "OKP", "crv": "Ed448", "x": public.public_bytes_raw()}

    def adapter_type(self, spec: Ed448) -> type[Adapter]:
        return _Ed448PrivateKey

    def from_seed(self, spec: Ed448, seed: bytes) -> ed448.Ed448PrivateKey:
        return ed448.Ed448PrivateKey.from_private_bytes(seed)


def _is_well_formed(half: int, order: int, signature: bytes) -> bool:
    """A signature is R followed by S, and RFC 8032 requires S to be below the group's order."""
    return len(signature) == 2 * half and int.from_bytes(signature[half:], "little") < order


class _EdwardsAdapter(Adapter):
    def sign(self, data: Buffer) -> bytes:
        return self._key.sign(data)


class _Ed25519PrivateKey(_EdwardsAdapter, ed25519.Ed25519PrivateKey):
    pass


class _Ed448PrivateKey(_EdwardsAdapter, ed448.Ed448PrivateKey):
    pass
