"""The `software` engine: keys in process memory, on pyca/cryptography, and optionally on disk."""

from ._provider import SoftwareProvider

__all__ = ["SoftwareProvider"]
