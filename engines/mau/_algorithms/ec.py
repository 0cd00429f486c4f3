"""ECDSA and ECDH on the NIST curves. pyca computes the results."""

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec

import cryptoframe as cf
from cryptoframe._concurrency import openssl_lock

from ..._common.host_mechanisms import signing_arguments
from .._model.cost import montgomery_cycles
from .._model.profile import Profile
from .._model.work import Work
from .base import AsymmetricKey

_CURVES = cf.EC("P-256"), cf.EC("P-384"), cf.EC("P-521")


class EcKey(AsymmetricKey):
    operations = ("sign", "verify", "exchange")
    mechanisms = (cf.ECDSA,)
    size_limit = "max_ec_bits"

    @classmethod
    def accepts(cls, profile: Profile, work: Work) -> bool:
        return work.spec in _CURVES and super().accepts(profile, work)

    def exchange(self, peer: object) -> bytes:
        return self._run("exchange", lambda _: self._exchange(ec.ECDH(), peer))

    @staticmethod
    def _cycles(profile: Profile, bits: int, operation: str) -> float:
        # Double (4S + 4M) and add (3S + 8M) in Jacobian form, then invert by exponentiation.
        squares, multiplies = bits * (4 + 3 / 2 + 1), bits * (4 + 8 / 2 + 1 / 2)
        points = 2 if operation == "verify" else 1
        return points * montgomery_cycles(profile, bits, squares=squares, multiplies=multiplies)

    def _sign(self, digest: bytes, mechanism: cf.ECDSA, corrupt: bool) -> bytes:
        with openssl_lock.shared():
            signature = bytearray(self._key.sign(digest, *signing_arguments(mechanism, True)))
        signature[-1] ^= corrupt
        return self._checked(bytes(signature), digest, mechanism)

    def _verify(self, signature: bytes, digest: bytes, mechanism: cf.ECDSA) -> None:
        try:
            self._public.verify(signature, digest, *signing_arguments(mechanism, True))
        except InvalidSignature:
            raise cf.InvalidSignature from None
