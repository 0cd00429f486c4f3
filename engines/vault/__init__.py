"""The `vault` engine: keys in the Transit secrets engine of Vault or OpenBao.

It uses only the library's public interface, and is the worked example of a remote key service.
"""

from ._provider import VaultProvider

__all__ = ["VaultProvider"]
