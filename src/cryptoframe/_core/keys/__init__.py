"""The keys that applications hold."""

from .base import Key, KeyOwner
from .classes import PrivateKey, PublicKey, SecretKey

__all__ = ["Key", "KeyOwner", "PrivateKey", "PublicKey", "SecretKey"]
