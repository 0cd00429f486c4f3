"""The families of keys that can be served, and their mechanisms."""

from . import ec, rsa

FAMILIES = {family.spec: family for family in (rsa.FAMILY, ec.FAMILY)}
MECHANISMS = {number: family for family in FAMILIES.values() for number in family.mechanisms}
