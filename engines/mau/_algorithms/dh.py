"""Finite-field Diffie-Hellman."""

from .._model.cost import exponentiation_cycles
from .._model.profile import Profile
from .base import AsymmetricKey

# RFC 7919, appendix A: the shortest private exponent advised for each group.
_EXPONENT_BITS = {2048: 225, 3072: 275, 4096: 325}


class DhKey(AsymmetricKey):
    operations = ("exchange",)
    size_limit = "max_dh_bits"

    @staticmethod
    def _cycles(profile: Profile, bits: int, operation: str) -> float:
        return exponentiation_cycles(profile, bits, _EXPONENT_BITS[bits])
