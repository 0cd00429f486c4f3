"""DSA signatures (FIPS 186-4)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature

from .._errors import raised_by_signal_handler
from .base import HashedMechanism, KeyPairSpec, check_size
from .family import Family


@dataclass(frozen=True, repr=False)
class DSA(KeyPairSpec):
    """A DSA key whose prime p has 512 to 1024 `bits` in steps of 64, or 2048 or 3072."""

    bits: int

    def __post_init__(self) -> None:
        sizes = (*range(512, 1025, 64), 2048, 3072)
        check_size(self, "bits", sizes, "512 to 1024 bits in steps of 64, 2048 or 3072")


class DSS(HashedMechanism):
    """DSA signatures in DER, with a `hash` that is "sha256" by default."""


class DSAFamily(Family[DSA]):
    name = "dsa"
    spec_type = DSA
    key_type_format = "dsa{0.bits}"
    usual_specs = tuple(map(DSA, (512, 1024, 2048)))
    operations = {"sign": (DSS,), "verify": (DSS,)}
    min_strong_bits = 2048
    signs_digests = True

    def input_check(self, spec: DSA, public: Any) -> Callable[[bytes], bool]:
        q = public.public_numbers().parameter_numbers.q if public else 1 << spec.bits
        return partial(is_well_formed, q)

    def spec_of(self, public: Any) -> DSA | None:
        # pyca warns whenever its DSA classes are named.
        return DSA(public.key_size) if type(public).__name__ == "DSAPublicKey" else None


def is_well_formed(order: int, signature: bytes) -> bool:
    """Return whether a DSA or ECDSA signature is strict DER, with both numbers in range."""
    try:
        r, s = decode_dss_signature(signature)
    except ValueError as error:
        if raised_by_signal_handler(error):
            raise
        return False
    return 0 < r < order and 0 < s < order
