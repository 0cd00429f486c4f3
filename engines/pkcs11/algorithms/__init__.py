"""The algorithm families. To add one, define a subclass of `TokenFamily` in a file here."""

import importlib
import pkgutil
from contextlib import suppress

import cryptoframe as cf
from pkcs11 import Attribute

from ..cryptoki import Attributes
from .family import TokenFamily

FAMILIES = {
    member.spec_type: member()
    for module in pkgutil.iter_modules(__path__)
    for member in vars(importlib.import_module(f"{__name__}.{module.name}")).values()
    if isinstance(member, type) and issubclass(member, TokenFamily) and hasattr(member, "spec_type")
}


def family_of(spec: cf.KeySpec) -> TokenFamily:
    if type(spec) not in FAMILIES:
        raise cf.Unsupported(f"this engine has no {spec} keys")
    return FAMILIES[type(spec)]


def families_for(attributes: Attributes) -> list[TokenFamily]:
    """Return the families to which an object of this key type may belong."""
    key_type = attributes.get(Attribute.KEY_TYPE)
    return [family for family in FAMILIES.values() if key_type in family.key_types]


def spec_from(attributes: Attributes) -> cf.KeySpec | None:
    for family in families_for(attributes):
        with suppress(KeyError, cf.InvalidInput):
            if spec := family.spec_from(attributes):
                return spec
    return None
