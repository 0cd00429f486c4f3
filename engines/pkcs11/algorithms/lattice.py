"""What ML-DSA and ML-KEM share: a parameter set, a public value and a seed (PKCS#11 3.2)."""

from typing import Any, ClassVar, NamedTuple

import cryptoframe as cf
from pkcs11 import Attribute

from ..cryptoki import Attributes
from ..quirks import Quirks
from .family import TokenFamily


class ParameterSet(NamedTuple):
    number: int
    """The value of CKA_PARAMETER_SET."""
    private_class: Any
    public_class: Any
    output_bytes: int
    """The size of a signature or a ciphertext."""


class LatticeFamily(TokenFamily):
    shown = (Attribute.PARAMETER_SET,)
    public_value = (Attribute.VALUE,)
    secret_attributes = (Attribute.SEED,)
    parameter_sets: ClassVar[dict[cf.KeySpec, ParameterSet]]

    def spec_from(self, attributes: Attributes) -> cf.KeySpec:
        specs = {each.number: spec for spec, each in self.parameter_sets.items()}
        return specs[attributes[Attribute.PARAMETER_SET]]

    def domain(self, spec: Any, quirks: Quirks) -> Attributes:
        return {Attribute.PARAMETER_SET: self.parameter_sets[spec].number}

    def public_key(self, spec: Any, attributes: Attributes) -> Any:
        return self.parameter_sets[spec].public_class.from_public_bytes(attributes[Attribute.VALUE])

    def public_attributes(self, spec: Any, key: Any, quirks: Quirks) -> Attributes:
        return self.domain(spec, quirks) | {Attribute.VALUE: key.public_bytes_raw()}

    def private_attributes(self, spec: Any, key: Any, quirks: Quirks) -> Attributes:
        return self.domain(spec, quirks) | {Attribute.SEED: key.private_bytes_raw()}

    def private_key(self, spec: Any, attributes: Attributes) -> Any:
        return self.parameter_sets[spec].private_class.from_seed_bytes(attributes[Attribute.SEED])

    def generate_on_host(self, spec: Any) -> Any:
        return self.parameter_sets[spec].private_class.generate()
