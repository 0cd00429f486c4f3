"""`doctor`: open the engine, try it, and say what to fix."""

from .command import add_commands

__all__ = ["add_commands"]
