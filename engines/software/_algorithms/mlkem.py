"""ML-KEM key encapsulation. pyca holds the GIL throughout, so `fork` need not wait for it."""

from collections.abc import Callable

from cryptography.hazmat.primitives.asymmetric import mlkem

import cryptoframe as cf

from .._keys import KeyPair, Material

_GENERATORS: dict[int, Callable[[], Material]] = {
    768: mlkem.MLKEM768PrivateKey.generate,
    1024: mlkem.MLKEM1024PrivateKey.generate,
}


class MlKemKey(KeyPair):
    specs = (cf.MLKEM,)
    operations = "encapsulate", "decapsulate"

    @staticmethod
    def generate(spec: cf.MLKEM) -> Material:
        return _GENERATORS[spec.parameter_set]()

    def encapsulate(self) -> tuple[bytes, bytes]:
        secret_and_ciphertext: tuple[bytes, bytes] = self.public.encapsulate()
        return secret_and_ciphertext

    def decapsulate(self, ciphertext: bytes) -> bytes:
        secret: bytes = self._private.decapsulate(ciphertext)
        return secret
