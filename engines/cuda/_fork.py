"""Once CUDA has been started, a forked child has neither the driver nor its memory."""

import os

import cryptoframe as cf

REASON = (
    "CUDA does not survive fork; open the engine only after forking, or start the process with"
    " multiprocessing's spawn method"
)
_started_in: int | None = None


def note_start() -> None:
    global _started_in
    _started_in = os.getpid()


def in_child() -> bool:
    return _started_in not in (None, os.getpid())


def refuse_child() -> None:
    if in_child():
        raise cf.EngineUnavailable(REASON)
