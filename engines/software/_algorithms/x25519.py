"""X25519 key agreement."""

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

import cryptoframe as cf
from cryptoframe.provider import raised_by_signal_handler

from .._keys import KeyPair


class X25519Key(KeyPair):
    specs = (cf.X25519,)
    operations = ("exchange",)

    @staticmethod
    def generate(spec: cf.X25519) -> X25519PrivateKey:
        return X25519PrivateKey.generate()

    def exchange(self, peer: object) -> bytes:
        """pyca holds the GIL throughout, so `fork` need not wait for it."""
        try:
            secret: bytes = self._private.exchange(peer)
        except ValueError as error:
            if raised_by_signal_handler(error):
                raise
            raise cf.InvalidInput("the peer's key is a point of low order") from None
        return secret
