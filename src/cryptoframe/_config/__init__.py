"""From what a user writes to a provider: spec strings, the registry and the configuration file."""

from .file import load

__all__ = ["load"]
