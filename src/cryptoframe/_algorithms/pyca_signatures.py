"""Signature mechanisms in the form that pyca's keys take them."""

from functools import lru_cache
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding
from cryptography.hazmat.primitives.asymmetric.utils import Prehashed

from .base import set_field
from .ec import ECDSA
from .edwards import EdDSA
from .mldsa import PureMLDSA
from .rsa import PSS, PKCS1v15


@lru_cache(maxsize=256)
def signing_arguments(mechanism: Any, prehashed: bool = False) -> tuple[Any, ...]:
    """Return the arguments that follow the data in pyca's `sign` and `verify`."""
    if isinstance(mechanism, EdDSA):
        return ()
    if isinstance(mechanism, PureMLDSA):
        return (mechanism.context,)
    hash = getattr(hashes, mechanism.hash.upper())()
    algorithm = Prehashed(hash) if prehashed else hash
    if isinstance(mechanism, PSS):
        return padding.PSS(padding.MGF1(hash), mechanism.salt_length), algorithm
    if isinstance(mechanism, PKCS1v15):
        return padding.PKCS1v15(), algorithm
    return (ec.ECDSA(algorithm) if isinstance(mechanism, ECDSA) else algorithm,)


def is_valid_signature(
    public: Any, signature: bytes, data: bytes, mechanism: Any, prehashed: bool = False
) -> bool:
    """Verify with pyca's public key. `data` is a message or, if `prehashed`, its digest."""
    try:
        if prehashed and isinstance(mechanism, PureMLDSA):
            public.verify_mu(signature, data)
        else:
            public.verify(signature, data, *signing_arguments(mechanism, prehashed))
    except InvalidSignature:
        return False
    return True


def with_any_salt(mechanism: PSS) -> PSS:
    """Return a mechanism for `is_valid_signature` alone, which accepts a salt of any length."""
    set_field(lenient := PSS(mechanism.hash), "salt_length", padding.PSS.AUTO)
    return lenient
