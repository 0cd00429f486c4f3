"""These names have moved to `_common.results`."""

from .._common.results import MODEL as MODEL
from .._common.results import WALL as WALL
from .._common.results import Failure as Failure
from .._common.results import Finding as Finding
from .._common.results import Result as Result
