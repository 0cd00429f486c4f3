"""The `multibuffer` engine: eight signatures at a time on each core, with AVX-512 IFMA.

_provider            the engine and its options
_rsa, _ec, _edwards  a file for each family, with the checks that the library leaves out
_pss                 OpenSSL's check of RSA's PSS padding
_library             loading and calling Intel's crypto_mb
"""

from ._provider import MultibufferProvider

__all__ = ["MultibufferProvider"]
