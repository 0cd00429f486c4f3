"""Mechanisms in the form that pyca's keys take them."""

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding

import cryptoframe as cf

HASHES: dict[str, hashes.HashAlgorithm] = {
    hash.name: hash
    for hash in (hashes.SHA1(), hashes.SHA224(), hashes.SHA256(), hashes.SHA384(), hashes.SHA512())
}


def encryption_padding(mechanism: cf.OAEP | cf.PKCS1v15) -> padding.AsymmetricPadding:
    if isinstance(mechanism, cf.PKCS1v15):
        return padding.PKCS1v15()
    hash = HASHES[mechanism.hash]
    return padding.OAEP(padding.MGF1(hash), hash, mechanism.label or None)
