"""The `mau` engine: simulated accelerators, which give real results in modelled time.

It is for testing and planning, not for production secrets. Each part uses only those above it:

    _model/           a device's profile, the cost of each operation, and the queueing model
    _faults, _pacing  injected faults, and holding real calls to the model's time
    _device           the running device and its keys, whose results the software engine computes
    _provider         the engine
    _command/         `python -m engines.mau`
"""

from ._provider import MauProvider

__all__ = ["MauProvider"]
