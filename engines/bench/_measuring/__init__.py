"""Timing engines: `Run` has worker processes (`Crew`) time each case and a `Referee` check it."""

from ._crew import Crew, Failed
from ._referee import Referee
from ._run import Run

__all__ = ["Crew", "Failed", "Referee", "Run"]
