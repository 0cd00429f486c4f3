"""X25519 key agreement."""

from typing import Any

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

import cryptoframe as cf
from pkcs11 import KeyType, Mechanism

from ..quirks import Quirks
from ..sessions.client import Client
from .key_object import KeyObject, Meter
from .shared import RawKeyFamily, ecdh

_MONTGOMERY_KEY, _MONTGOMERY_KEY_PAIR_GEN = 0x41, 0x1056
_BASE_POINT = X25519PublicKey.from_public_bytes((9).to_bytes(32, "little"))


class X25519Family(RawKeyFamily):
    spec_type = cf.X25519
    key_types = _MONTGOMERY_KEY, KeyType.EC_EDWARDS
    agreement = (Mechanism.ECDH1_DERIVE,)
    usage = essential_usage = frozenset({"exchange"})
    oid, curve_name, key_bytes = "1.3.101.110", "curve25519", 32
    private_class, public_class = X25519PrivateKey, X25519PublicKey

    def key_type(self, spec: Any, client: Client, quirks: Quirks) -> tuple[int, int]:
        """A token without the standard's Montgomery keys may have them as Edwards keys."""
        if _MONTGOMERY_KEY_PAIR_GEN in client.offered:
            return _MONTGOMERY_KEY, _MONTGOMERY_KEY_PAIR_GEN
        return KeyType.EC_EDWARDS, Mechanism.EC_EDWARDS_KEY_PAIR_GEN

    def is_always_there(self, spec: Any) -> bool:
        return False

    def exchange(self, key: KeyObject, peer: X25519PublicKey) -> bytes:
        return key.derive(ecdh(peer.public_bytes_raw()), self.key_bytes)

    def fingerprint(self, key: KeyObject, meter: Meter) -> bytes | None:
        """An exchange with the base point gives the public key."""
        return key.probe(meter, "exchange", None, lambda: self.exchange(key, _BASE_POINT))

    def public_fingerprint(self, public: X25519PublicKey) -> bytes:
        return public.public_bytes_raw()

    def public_keys_with(self, spec: Any, fingerprint: bytes) -> list[Any]:
        return [X25519PublicKey.from_public_bytes(fingerprint)]
