"""EdDSA signatures."""

import cryptoframe as cf

from .._keys import SigningKeyPair


class EdwardsKey(SigningKeyPair):
    specs = (cf.Ed25519,)
    mechanisms = (cf.EdDSA,)
