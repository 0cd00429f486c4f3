"""A module for each algorithm family. Its key class is found here by the `specs` that it names."""

import importlib
import pkgutil

import cryptoframe as cf

from .._keys import SoftwareKey

_KEY_CLASSES = {
    spec: member
    for module in pkgutil.iter_modules(__path__)
    for member in vars(importlib.import_module(f"{__name__}.{module.name}")).values()
    if isinstance(member, type) and issubclass(member, SoftwareKey)
    for spec in member.specs
}


def key_class(spec: cf.KeySpec) -> type[SoftwareKey]:
    if type(spec) not in _KEY_CLASSES:
        raise cf.Unsupported(f"this engine has no {spec} keys")
    return _KEY_CLASSES[type(spec)]
