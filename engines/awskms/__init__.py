"""The `awskms` engine: keys in AWS Key Management Service."""

from ._provider import KmsProvider

__all__ = ["KmsProvider"]
