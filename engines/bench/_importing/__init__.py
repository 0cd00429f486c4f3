"""Figures from elsewhere: the benchmark's earlier files, and the output of `openssl speed`."""

from ._file import read_file
from ._speed import read_speed
from ._text import Unreadable

__all__ = ["Unreadable", "read_file", "read_speed"]
