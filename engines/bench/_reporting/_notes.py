"""What has to be said beside a row."""

from collections.abc import Iterator

from .._results import IMPORTED, MODEL, OK, Result
from . import _words

HOST_LIMITED = "the host could not keep up with the simulated device, so this is not its rate"
MAYBE_CPU_TIME = "as printed, which may be over CPU time"


def notes(row: Result) -> Iterator[str]:
    """Without what the row itself shows, so that rows with one cause share a note."""
    if row.status != OK:
        yield cause(row)
    if row.fallback_reason:
        yield f"{fell_back(row)}: {row.fallback_reason}"
    elif row.served_by and not all(row.engine.startswith(each) for each in row.served_by):
        yield f"served by {_servers(row)}"
    if row.kept_up is False:
        yield HOST_LIMITED
    elif row.kept_up:
        yield f"a simulated {row.device}, paced in real time"
    elif row.status == OK and row.device and MODEL not in (row.clock, row.source_clock):
        yield f"a simulator on this host: not the speed of a real {row.device}"
    if row.clock == IMPORTED and row.source_clock == MODEL:
        yield "modelled, not measured"
    elif row.clock == IMPORTED and row.source_clock is None:
        yield MAYBE_CPU_TIME
    yield from row.notes


def cause(row: Result) -> str:
    reason = row.reason or row.status
    return reason.partition(f" on {row.engine}: ")[2] or reason


def fell_back(row: Result) -> str:
    if len(row.served_by or ()) > 1:
        return f"fell back in part (served by {_servers(row)})"
    return f"fell back to {_servers(row)}"


def _servers(row: Result) -> str:
    shares = row.served_by or {"another engine": 1}
    if len(shares) == 1:
        return next(iter(shares))
    return _words.listed(
        f"{name} {share:.{0 if 0.01 <= share <= 0.99 else 2}%}" for name, share in shares.items()
    )
