"""The `software` engine: keys in process memory, on pyca/cryptography."""

from ._provider import SoftwareProvider

__all__ = ["SoftwareProvider"]
