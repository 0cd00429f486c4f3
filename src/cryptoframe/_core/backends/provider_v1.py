"""Providers that were written against version 1 of the interface.

Their `check` may accept whatever it does not recognise, so they are asked nothing newer.
"""

from ..._algorithms.aes import AES, CMAC
from ..._algorithms.dh import DH
from ..._algorithms.dsa import DSA
from ..._algorithms.ec import EC
from ..._algorithms.edwards import Ed25519
from ..._algorithms.hmac import HMACKey
from ..._algorithms.rsa import RSA
from ..._errors import Unsupported
from ...provider import KeyOptions, Request

_CURVES = (EC("P-256"), EC("P-384"), EC("P-521"))


def check_request(request: Request) -> None:
    spec = request.spec
    is_known = isinstance(spec, RSA | DSA | DH | Ed25519 | AES | HMACKey) or spec in _CURVES
    if not is_known and request.key is None:  # a provider knows the specs of its own keys
        raise _too_old(f"{spec} keys")
    if isinstance(request.mechanism, CMAC):
        raise _too_old("CMAC")
    if request.operation in ("wrap", "unwrap") and not isinstance(spec, AES):
        raise _too_old("wrapping with RSA")


def check_options(options: KeyOptions) -> None:
    if options.wrappable:
        raise _too_old("keys that are wrappable but not extractable")
    if options.persistent and options.usage is not None:
        raise _too_old("a stored key's usage")


def _too_old(feature: str) -> Unsupported:
    return Unsupported(f"its interface_version is 1, which does not have {feature}")
