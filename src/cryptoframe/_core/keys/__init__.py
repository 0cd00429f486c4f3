"""The keys that applications hold."""

from .base import Key
from .classes import PrivateKey, PublicKey, SecretKey

__all__ = ["Key", "PrivateKey", "PublicKey", "SecretKey"]
