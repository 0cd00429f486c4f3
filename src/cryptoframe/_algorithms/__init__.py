"""The algorithms: a file for each family of keys, and the catalogue that derives from them.

A family registers itself when `cryptoframe/__init__.py` imports its spec to export it.
"""

from .catalogue import key_type, spec_named, spec_of
from .family import FAMILIES, family_of

__all__ = ["FAMILIES", "family_of", "key_type", "spec_named", "spec_of"]
