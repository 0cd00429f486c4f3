"""The algorithms: a file for each family of keys, and the catalogue that derives from them.

A family registers itself when `cryptoframe/__init__.py` imports its spec to export it.
"""

from .catalogue import Algorithm, algorithms, key_type, spec_named, spec_of
from .family import FAMILIES, Family, family_of

__all__ = [
    "FAMILIES",
    "Algorithm",
    "Family",
    "algorithms",
    "family_of",
    "key_type",
    "spec_named",
    "spec_of",
]
