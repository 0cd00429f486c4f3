"""The `cryptoframe` command, in the manner of Solaris's cryptoadm and pktool."""

from ._main import main

__all__ = ["main"]
