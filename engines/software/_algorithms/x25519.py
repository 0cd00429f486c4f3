"""X25519 key agreement."""

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

import cryptoframe as cf

from .._keys import KeyPair


class X25519Key(KeyPair):
    specs = (cf.X25519,)
    operations = ("exchange",)

    @staticmethod
    def generate(spec: cf.X25519) -> X25519PrivateKey:
        return X25519PrivateKey.generate()
