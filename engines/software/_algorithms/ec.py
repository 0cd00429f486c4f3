"""ECDSA signatures and ECDH key agreement."""

from cryptography.hazmat.primitives.asymmetric import ec

import cryptoframe as cf

from .._keys import SigningKeyPair


class EcKey(SigningKeyPair):
    specs = (cf.EC,)
    operations = "sign", "verify", "exchange"
    mechanisms = (cf.ECDSA,)
    exchange_arguments = (ec.ECDH(),)
