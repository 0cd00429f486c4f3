"""The `multibuffer` engine: eight signatures at a time on each core, with AVX-512 IFMA.

_provider            the engine's options, and what it supports
_rsa, _ec, _edwards  a file for each family, with the checks that the library leaves out
_key                 what those have in common
_pss                 OpenSSL's check of RSA's PSS padding
_library             loading and calling Intel's crypto_mb
"""

from ._provider import MultibufferProvider

__all__ = ["MultibufferProvider"]
