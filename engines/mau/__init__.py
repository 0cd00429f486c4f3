"""The `mau` engine: simulated accelerators, which give real results in modelled time.

A profile (`_profile`) prices each call (`_cost`), and the calls compete in one model (`_machine`)
that either clock can drive (`_virtual_time`, `_real_time`). It is for testing and planning, not for
production secrets.
"""

from ._provider import MauProvider

__all__ = ["MauProvider"]
