"""ECDSA and ECDH on the NIST curves."""

from cryptography.hazmat.primitives.asymmetric import ec

import cryptoframe as cf

from .._model.cost import montgomery_cycles
from .._model.profile import Profile
from .._model.work import Work
from .base import AsymmetricKey

_CURVES = cf.EC("P-256"), cf.EC("P-384"), cf.EC("P-521")


class EcKey(AsymmetricKey):
    operations = ("sign", "verify", "exchange")
    mechanisms = (cf.ECDSA,)
    exchange_arguments = (ec.ECDH(),)
    size_limit = "max_ec_bits"

    @classmethod
    def accepts(cls, profile: Profile, work: Work) -> bool:
        return work.spec in _CURVES and super().accepts(profile, work)

    @staticmethod
    def _cycles(profile: Profile, bits: int, operation: str) -> float:
        # Double (4S + 4M) and add (3S + 8M) in Jacobian form, then invert by exponentiation.
        squares, multiplies = bits * (4 + 3 / 2 + 1), bits * (4 + 8 / 2 + 1 / 2)
        points = 2 if operation == "verify" else 1
        return points * montgomery_cycles(profile, bits, squares=squares, multiplies=multiplies)
