"""The `vault` engine: keys in the Transit secrets engine of Vault or OpenBao."""

from ._provider import VaultProvider

__all__ = ["VaultProvider"]
