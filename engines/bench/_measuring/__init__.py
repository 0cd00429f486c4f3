"""Timing engines: `Run` has worker processes (`Crew`) time each case and a `Referee` check it."""

from ._crew import Crew, Failed
from ._openssl import OpenSSL
from ._referee import Referee, unchecked
from ._run import Plan, Run

__all__ = ["Crew", "Failed", "OpenSSL", "Plan", "Referee", "Run", "unchecked"]
