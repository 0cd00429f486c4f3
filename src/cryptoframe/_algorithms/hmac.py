"""HMAC (RFC 2104)."""

from dataclasses import dataclass

from .base import HashedMechanism, Mechanism, SecretKeySpec, check_size
from .family import Family

_MIN_SECURE_BITS = 112  # NIST SP 800-131A


@dataclass(frozen=True, repr=False)
class HMACKey(SecretKeySpec):
    """An HMAC key for any hash. Its size is 8 to 4096 `bits`, in whole bytes."""

    def __post_init__(self) -> None:
        check_size(self, "bits", range(8, 4097, 8), "8 to 4096 bits, in whole bytes")


class HMAC(HashedMechanism):
    """A MAC that is as long as the digest of its `hash`, which is "sha256" by default."""

    def _weakness(self, operation: str) -> None:
        """SHA-1's collisions do not weaken HMAC."""


class HMACFamily(Family[HMACKey]):
    name = "hmac"
    spec_type = HMACKey
    key_type_format = "hmac{0.bits}"
    usual_specs = (HMACKey(256),)
    operations = {"sign": (HMAC,), "verify": (HMAC,)}

    def algorithm(self, spec: HMACKey, operation: str, mechanism: Mechanism | None) -> str:
        return "hmac"

    def generation_warning(self, spec: HMACKey) -> str | None:
        if spec.bits >= _MIN_SECURE_BITS:
            return None
        return (
            f"{spec} is under {_MIN_SECURE_BITS} bits, so it can be guessed. The size is in bits:"
            f" for {spec.bits} bytes, use HMACKey({8 * spec.bits})"
        )
