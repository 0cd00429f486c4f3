"""ECDSA signatures and ECDH key agreement."""

import hashlib
from itertools import repeat

from cryptography.hazmat.primitives.asymmetric import ec

import cryptoframe as cf
from cryptoframe._concurrency import openssl_lock
from cryptoframe.provider import signing_arguments

from .._keys import SigningKeyPair


class EcKey(SigningKeyPair):
    specs = (cf.EC,)
    operations = "sign", "verify", "exchange"
    mechanisms = (cf.ECDSA,)
    exchange_arguments = (ec.ECDH(),)

    def sign_batch(self, messages: list[bytes], mechanism: cf.ECDSA) -> list[bytes]:
        """Run little Python between signatures, so that threads seldom wait for the GIL."""
        hash = getattr(hashlib, mechanism.hash or "")
        digests = [hash(message).digest() for message in messages]
        [algorithm] = signing_arguments(mechanism, prehashed=True)
        with openssl_lock.shared():
            return list(map(self._private.sign, digests, repeat(algorithm)))
