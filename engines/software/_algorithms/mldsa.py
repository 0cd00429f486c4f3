"""ML-DSA signatures, of a message or of its external mu."""

from collections.abc import Callable
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import mldsa

import cryptoframe as cf
from cryptoframe._concurrency import openssl_lock

from .._keys import Material, SigningKeyPair

_GENERATORS: dict[int, Callable[[], Material]] = {
    44: mldsa.MLDSA44PrivateKey.generate,
    65: mldsa.MLDSA65PrivateKey.generate,
    87: mldsa.MLDSA87PrivateKey.generate,
}


class MlDsaKey(SigningKeyPair):
    specs = (cf.MLDSA,)
    mechanisms = (cf.PureMLDSA,)

    @staticmethod
    def generate(spec: cf.MLDSA) -> Material:
        return _GENERATORS[spec.parameter_set]()

    def sign_digest(self, digest: bytes, mechanism: Any) -> bytes:
        with openssl_lock.shared():
            return bytes(self._private.sign_mu(digest))

    def verify_digest(self, signature: bytes, digest: bytes, mechanism: Any) -> None:
        try:
            self.public.verify_mu(signature, digest)
        except InvalidSignature:
            raise cf.InvalidSignature from None
