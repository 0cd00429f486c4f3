"""DSA signatures."""

from typing import Any

import cryptoframe as cf
from pkcs11 import Attribute, KeyType, Mechanism

from ..._common import host_keys
from ..cryptoki import Attributes
from ..quirks import Quirks
from .family import TokenFamily, big_integers, numbers
from .signing import SignatureScheme

_NUMBERS = "PRIME", "SUBPRIME", "BASE", "VALUE"


class TokenDsa(TokenFamily):
    spec_type = cf.DSA
    key_types = (KeyType.DSA,)
    generator = Mechanism.DSA_KEY_PAIR_GEN
    usage = frozenset({"sign"})
    shown = Attribute.PRIME, Attribute.SUBPRIME, Attribute.BASE
    public_value = (Attribute.VALUE,)
    secret_attributes = *shown, Attribute.VALUE
    challenge = cf.DSS("sha256")
    commonplace = False  # SoftHSM lists 512 to 1024 bits, but does 2048 and cannot generate 512

    def spec_from(self, attributes: Attributes) -> cf.DSA:
        return cf.DSA(numbers(attributes, "PRIME", "SUBPRIME")[0].bit_length())

    def domain(self, spec: cf.DSA, quirks: Quirks) -> Attributes:
        p, q, g = host_keys.dsa_parameters(spec.bits)
        return big_integers(PRIME=p, SUBPRIME=q, BASE=g)

    def public_key(self, spec: cf.DSA, attributes: Attributes) -> Any:
        return host_keys.dsa_public_key(*numbers(attributes, *_NUMBERS))

    def public_attributes(self, spec: cf.DSA, key: Any, quirks: Quirks) -> Attributes:
        public = key.public_numbers()
        group = public.parameter_numbers
        return big_integers(PRIME=group.p, SUBPRIME=group.q, BASE=group.g, VALUE=public.y)

    def private_attributes(self, spec: cf.DSA, key: Any, quirks: Quirks) -> Attributes:
        value = big_integers(VALUE=key.private_numbers().x)
        return self.public_attributes(spec, key.public_key(), quirks) | value

    def private_key(self, spec: cf.DSA, attributes: Attributes) -> Any:
        return host_keys.dsa_private_key(*numbers(attributes, *_NUMBERS))

    def signature(self, spec: cf.DSA, mechanism: cf.DSS, attributes: Attributes) -> SignatureScheme:
        order = attributes.get(Attribute.SUBPRIME, b"").lstrip(b"\0")
        return SignatureScheme.r_and_s(Mechanism.DSA, mechanism.hash, len(order))
