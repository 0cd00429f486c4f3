"""Finite-field Diffie-Hellman."""

from typing import Any

import cryptoframe as cf
from pkcs11 import Attribute, KeyType, Mechanism

from ..._common import host_keys
from ..._common.encodings import byte_length
from ..cryptoki import Attributes, CkMechanism
from ..quirks import Quirks
from .family import TokenFamily, big_integers, numbers
from .key_object import KeyObject, Meter


class TokenDh(TokenFamily):
    spec_type = cf.DH
    key_types = (KeyType.DH,)
    generator = Mechanism.DH_PKCS_KEY_PAIR_GEN
    agreement = (Mechanism.DH_PKCS_DERIVE,)
    usage = essential_usage = frozenset({"exchange"})
    shown = Attribute.PRIME, Attribute.BASE
    public_value = (Attribute.VALUE,)

    def spec_from(self, attributes: Attributes) -> cf.DH | None:
        p, g = numbers(attributes, "PRIME", "BASE")
        spec = cf.DH(f"ffdhe{p.bit_length()}")
        return spec if (p, g) == (spec.prime, 2) else None

    def domain(self, spec: cf.DH, quirks: Quirks) -> Attributes:
        return big_integers(PRIME=spec.prime, BASE=2)

    def public_key(self, spec: cf.DH, attributes: Attributes) -> Any:
        return host_keys.dh_public_key(spec.prime, 2, *numbers(attributes, "VALUE"))

    def public_attributes(self, spec: cf.DH, key: Any, quirks: Quirks) -> Attributes:
        return self.domain(spec, quirks) | big_integers(VALUE=key.public_numbers().y)

    def private_attributes(self, spec: cf.DH, key: Any, quirks: Quirks) -> Attributes:
        return self.domain(spec, quirks) | big_integers(VALUE=key.private_numbers().x)

    def private_key(self, spec: cf.DH, attributes: Attributes) -> Any:
        return host_keys.dh_private_key(spec.prime, 2, *numbers(attributes, "VALUE"))

    def exchange(self, key: KeyObject, peer: Any) -> bytes:
        value = self.public_fingerprint(peer)
        return key.derive(CkMechanism(Mechanism.DH_PKCS_DERIVE, value), len(value))

    def fingerprint(self, key: KeyObject, meter: Meter) -> bytes | None:
        """An exchange with the generator gives the public value."""
        generator = host_keys.dh_public_key(key.spec.prime, 2, 2)
        return key.probe(meter, "exchange", None, lambda: self.exchange(key, generator))

    def public_fingerprint(self, public: Any) -> bytes:
        return int(public.public_numbers().y).to_bytes(byte_length(public.key_size))

    def public_keys_with(self, spec: cf.DH, fingerprint: bytes) -> list[Any]:
        return [host_keys.dh_public_key(spec.prime, 2, int.from_bytes(fingerprint))]
