"""DSA signatures."""

import cryptoframe as cf

from .._model.cost import exponentiation_cycles
from .._model.profile import Profile
from .base import AsymmetricKey


class DsaKey(AsymmetricKey):
    operations = ("sign", "verify")
    mechanisms = (cf.DSS,)
    size_limit = "max_dsa_bits"

    @staticmethod
    def _cycles(profile: Profile, bits: int, operation: str) -> float:
        bases = 2 if operation == "verify" else 1
        return bases * exponentiation_cycles(profile, bits, 160 if bits <= 1024 else 256)
