"""The families of keys that can be served, and their mechanisms."""

from . import ec, edwards, rsa

FAMILIES = {family.spec: family for family in (rsa.FAMILY, ec.FAMILY, edwards.FAMILY)}
FAMILY_NAMES = "RSA, EC or Ed25519"
MECHANISMS = {number: family for family in FAMILIES.values() for number in family.mechanisms}
