"""The `mau` engine: simulated accelerators, which give real results in modelled time.

It is for testing and planning, not for production secrets. Each part uses only those above it:

    _model/       a device's profile, and the queueing model that it configures
    _device/      the running device, which injects faults and paces real calls
    _algorithms/  a file for each family: its results, and what they cost
    _provider.py  the engine
    _command/     `python -m engines.mau`
"""

from ._provider import MauProvider

__all__ = ["MauProvider"]
