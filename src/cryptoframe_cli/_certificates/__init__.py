"""X.509 certificates and requests, signed by a key of any engine."""

from .command import add_commands

__all__ = ["add_commands"]
