"""What the families of secret keys share."""

import os
from typing import Any

import cryptoframe as cf
from pkcs11 import Attribute

from ..cryptoki import Attributes
from ..quirks import Quirks
from .family import TokenFamily


class SecretFamily(TokenFamily):
    secret = True
    shown = Attribute.VALUE_LEN, Attribute.CHECK_VALUE

    def spec_from(self, attributes: Attributes) -> cf.KeySpec:
        spec_type: Any = self.spec_type
        spec: cf.KeySpec = spec_type(8 * attributes[Attribute.VALUE_LEN])
        return spec

    def domain(self, spec: Any, quirks: Quirks) -> Attributes:
        return {Attribute.VALUE_LEN: spec.bits // 8}

    def private_attributes(self, spec: Any, key: bytes, quirks: Quirks) -> Attributes:
        return {Attribute.VALUE: key}

    def private_key(self, spec: Any, attributes: Attributes) -> bytes:
        return bytes(attributes[Attribute.VALUE])

    def generate_on_host(self, spec: Any) -> bytes:
        return os.urandom(spec.bits // 8)
