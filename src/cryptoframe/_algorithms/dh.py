"""Finite-field Diffie-Hellman, in the groups of RFC 7919."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from .._errors import InvalidInput, Unsupported
from .._util.arguments import one_of
from .base import KeyPairSpec
from .family import Family

# RFC 7919, appendix A: the least offset that makes each group's modulus a safe prime.
_OFFSETS = {"ffdhe2048": 560316, "ffdhe3072": 2625351, "ffdhe4096": 5736041}


@dataclass(frozen=True, repr=False)
class DH(KeyPairSpec):
    """A Diffie-Hellman key in the `group` "ffdhe2048", "ffdhe3072" or "ffdhe4096" of RFC 7919."""

    group: str

    def __post_init__(self) -> None:
        one_of(self.group, tuple(_OFFSETS), "group")

    @property
    def bits(self) -> int:
        """The size of the group's modulus."""
        return int(self.group.removeprefix("ffdhe"))

    @property
    def prime(self) -> int:
        """The group's modulus. Its generator is 2."""
        return _prime(self.bits, _OFFSETS[self.group])


class DHFamily(Family[DH]):
    name = "dh"
    spec_type = DH
    usual_specs = tuple(map(DH, _OFFSETS))
    operations = {"exchange": ()}
    key_type_format = "ffdh{0.bits}"
    group_name = "ffdh"

    def check_peer(self, spec: DH, peer: Any) -> None:
        if not 1 < peer.public_numbers().y < spec.prime - 1:  # RFC 7919, section 5.1
            raise InvalidInput("the peer's DH value is out of range")

    def spec_of(self, public: Any) -> DH | None:
        if type(public).__name__ != "DHPublicKey":  # pyca warns whenever its DH classes are named
            return None
        numbers = public.public_numbers().parameter_numbers
        for spec in self.usual_specs:
            if (numbers.p, numbers.g) == (spec.prime, 2):
                return spec
        raise Unsupported(f"the key's DH group is not one of {', '.join(_OFFSETS)}")

    def ephemeral_exchange(self, peer: Any) -> tuple[bytes, Any]:
        ephemeral = peer.parameters().generate_private_key()
        return ephemeral.exchange(peer), ephemeral.public_key()


@cache
def _prime(bits: int, offset: int) -> int:
    """Follow RFC 7919's definition: the binary digits of e, between two runs of 64 ones."""
    guard_bits = 64
    scaled_e, term, n = 0, 1 << (bits - 130 + guard_bits), 0
    while term:
        scaled_e += term
        n += 1
        term //= n
    return (1 << bits) - (1 << (bits - 64)) + (((scaled_e >> guard_bits) + offset) << 64) - 1
