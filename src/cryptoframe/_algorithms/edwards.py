"""Ed25519 and Ed448 signatures (RFC 8032)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed448 import Ed448PrivateKey, Ed448PublicKey
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from .._util.arguments import Buffer
from .base import KeyPairSpec, Mechanism
from .family import Family
from .pyca_adapter import Adapter

# These are the bytes of each half of a signature, and the order of the curve's group.
_CURVES = {
    "ed25519": (32, 2**252 + 27742317777372353535851937790883648493),
    "ed448": (57, 2**446 - 13818066809895115352007386748515426880336692474882178609894547503885),
}


@dataclass(frozen=True, repr=False)
class Ed25519(KeyPairSpec):
    """An Ed25519 key."""


@dataclass(frozen=True, repr=False)
class Ed448(KeyPairSpec):
    """An Ed448 key."""


@dataclass(frozen=True)
class EdDSA(Mechanism):
    """Pure EdDSA with no context, which signs whole messages only."""


class _EdwardsAdapter(Adapter):
    def sign(self, data: Buffer) -> bytes:
        return self._key.sign(data)


class Ed25519Family(Family[Any]):
    name = "ed25519"
    spec_type: type[KeyPairSpec] = Ed25519
    operations = {"sign": (EdDSA,), "verify": (EdDSA,)}
    pyca_types: Mapping[Any, Any] = {Ed25519(): (Ed25519PrivateKey, Ed25519PublicKey)}
    adapter = _EdwardsAdapter
    group_name = "eddsa"

    def input_check(self, spec: KeyPairSpec, public: Any) -> Callable[[bytes], bool]:
        """A signature is R followed by S, and RFC 8032 requires S to be below the group's order."""
        size, order = _CURVES[self.name]
        return lambda data: len(data) == 2 * size and int.from_bytes(data[size:], "little") < order

    def jwk_members(self, spec: KeyPairSpec, public: Any) -> dict[str, str | bytes]:
        return {"kty": "OKP", "crv": type(spec).__name__, "x": public.public_bytes_raw()}


class Ed448Family(Ed25519Family):
    name = "ed448"
    spec_type = Ed448
    pyca_types = {Ed448(): (Ed448PrivateKey, Ed448PublicKey)}
