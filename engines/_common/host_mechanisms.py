"""Mechanisms in the form that pyca's keys take them."""

from functools import lru_cache
from typing import Any

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding
from cryptography.hazmat.primitives.asymmetric.utils import Prehashed

import cryptoframe as cf

HASHES: dict[str, hashes.HashAlgorithm] = {
    hash.name: hash
    for hash in (hashes.SHA1(), hashes.SHA224(), hashes.SHA256(), hashes.SHA384(), hashes.SHA512())
}


@lru_cache(maxsize=256)
def signing_arguments(mechanism: Any, prehashed: bool = False) -> tuple[Any, ...]:
    """Return the arguments that follow the data in pyca's `sign` and `verify`."""
    if isinstance(mechanism, cf.EdDSA):
        return ()
    hash = HASHES[mechanism.hash]
    algorithm = Prehashed(hash) if prehashed else hash
    if isinstance(mechanism, cf.PSS):
        return padding.PSS(padding.MGF1(hash), mechanism.salt_length), algorithm
    if isinstance(mechanism, cf.PKCS1v15):
        return padding.PKCS1v15(), algorithm
    return (ec.ECDSA(algorithm) if isinstance(mechanism, cf.ECDSA) else algorithm,)


def encryption_padding(mechanism: cf.OAEP | cf.PKCS1v15) -> padding.AsymmetricPadding:
    if isinstance(mechanism, cf.PKCS1v15):
        return padding.PKCS1v15()
    hash = HASHES[mechanism.hash]
    return padding.OAEP(padding.MGF1(hash), hash, mechanism.label or None)
