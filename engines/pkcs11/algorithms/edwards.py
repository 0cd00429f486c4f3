"""Ed25519 and Ed448 signatures."""

from typing import Any, ClassVar

from cryptography.hazmat.primitives.asymmetric import ed448, ed25519

import cryptoframe as cf
from pkcs11 import KeyType, Mechanism

from ..cryptoki import Attributes, CkMechanism
from .key_object import KeyObject, Meter
from .shared import RawKeyFamily
from .signing import SignatureScheme


class Ed25519Family(RawKeyFamily):
    spec_type: ClassVar[type[cf.KeySpec]] = cf.Ed25519
    key_types = (KeyType.EC_EDWARDS,)
    generator = Mechanism.EC_EDWARDS_KEY_PAIR_GEN
    usage = frozenset({"sign"})
    oid, curve_name, key_bytes = "1.3.101.112", "edwards25519", 32
    private_class: ClassVar[Any] = ed25519.Ed25519PrivateKey
    public_class: ClassVar[Any] = ed25519.Ed25519PublicKey

    def signature(self, spec: Any, mechanism: Any, attributes: Attributes) -> SignatureScheme:
        return SignatureScheme(2 * self.key_bytes, CkMechanism(Mechanism.EDDSA))

    def challenge_mechanism(self, spec: Any) -> cf.Mechanism:
        return cf.EdDSA()

    def fingerprint(self, key: KeyObject, meter: Meter) -> bytes | None:
        return self.sign_challenge(key, meter)


class Ed448Family(Ed25519Family):
    spec_type = cf.Ed448
    oid, curve_name, key_bytes = "1.3.101.113", "edwards448", 57
    private_class, public_class = ed448.Ed448PrivateKey, ed448.Ed448PublicKey

    def is_always_there(self, spec: Any) -> bool:
        return False

    def signature(self, spec: Any, mechanism: Any, attributes: Attributes) -> SignatureScheme:
        """Ed448 must have CK_EDDSA_PARAMS: here no prehash, and an empty context."""
        pure = CkMechanism.of(Mechanism.EDDSA, "CK_EDDSA_PARAMS")
        return SignatureScheme(2 * self.key_bytes, pure)
