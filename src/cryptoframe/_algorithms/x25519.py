"""X25519 key agreement (RFC 7748)."""

from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from .._errors import InvalidInput
from .base import KeyPairSpec
from .family import Family
from .pyca_adapter import Adapter


@dataclass(frozen=True, repr=False)
class X25519(KeyPairSpec):
    """An X25519 key."""


class _X25519Adapter(Adapter):
    def exchange(self, peer_public_key: X25519PublicKey) -> bytes:
        return self._key.exchange(peer_public_key)


class X25519Family(Family[X25519]):
    name = "x25519"
    spec_type = X25519
    operations = {"exchange": ()}
    pyca_types = {X25519(): (X25519PrivateKey, X25519PublicKey)}
    adapter = _X25519Adapter
    file_method = 8
    group_name = "ecdh"

    def jwk_members(self, spec: X25519, public: X25519PublicKey) -> dict[str, str | bytes]:
        return {"kty": "OKP", "crv": "X25519", "x": public.public_bytes_raw()}

    def ephemeral_exchange(self, peer: X25519PublicKey) -> tuple[bytes, X25519PublicKey]:
        ephemeral = X25519PrivateKey.generate()
        try:
            return ephemeral.exchange(peer), ephemeral.public_key()
        except ValueError:
            raise InvalidInput("the public key is a point of low order") from None

    def encode_ephemeral(self, public: X25519PublicKey) -> bytes:
        return public.public_bytes_raw()

    def decode_ephemeral(self, spec: X25519, encoded: bytes) -> X25519PublicKey:
        return X25519PublicKey.from_public_bytes(encoded)
