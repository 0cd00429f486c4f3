"""Any engine as a read-only PKCS#11 token, on a Unix socket that p11-kit-client.so connects to.

A request travels `_server` (the socket), `_connection` (frames), `_wire` (values), `_client` (the
PKCS#11 calls and sessions), `_operations` (the engine). `_token` is what all clients share.
"""

from ._commands import add_commands

__all__ = ["add_commands"]
