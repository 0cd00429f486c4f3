"""The `mau` engine: simulated accelerators, which give real results in modelled time.

It is for testing and planning, not for production secrets. Each part uses only those above it:

    _model/       a device's profile, the cost of each operation, and the queueing model
    _device/      the running device, which injects faults and paces real calls
    _key.py       the software engine's keys, with each of their calls run on the device
    _provider.py  the engine
    _command/     `python -m engines.mau`
"""

from ._provider import MauProvider

__all__ = ["MauProvider"]
