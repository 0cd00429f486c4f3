"""Finite-field Diffie-Hellman key agreement."""

import cryptoframe as cf

from .._keys import KeyPair


class DhKey(KeyPair):
    specs = (cf.DH,)
    operations = ("exchange",)
