"""The `mau` engine: RSA and DSA on a simulated modular arithmetic unit, computed with gmpy2.

It is for testing and planning, not for production secrets.
"""

from ._provider import MauProvider

__all__ = ["MauProvider"]
