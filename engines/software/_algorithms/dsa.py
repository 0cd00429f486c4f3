"""DSA signatures."""

import cryptoframe as cf

from .._keys import SigningKeyPair


class DsaKey(SigningKeyPair):
    specs = (cf.DSA,)
    mechanisms = (cf.DSS,)
