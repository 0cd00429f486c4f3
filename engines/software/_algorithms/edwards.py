"""Ed25519 and Ed448 signatures."""

from cryptography.hazmat.primitives.asymmetric.ed448 import Ed448PrivateKey
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import cryptoframe as cf

from .._keys import SigningKeyPair


class EdwardsKey(SigningKeyPair):
    specs = cf.Ed25519, cf.Ed448
    mechanisms = (cf.EdDSA,)

    @staticmethod
    def generate(spec: cf.Ed25519 | cf.Ed448) -> Ed25519PrivateKey | Ed448PrivateKey:
        return (Ed448PrivateKey if isinstance(spec, cf.Ed448) else Ed25519PrivateKey).generate()
