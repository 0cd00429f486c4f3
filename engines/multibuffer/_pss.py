"""Checking PSS padding with the system's OpenSSL, which crypto_mb needs anyway.

In Python, the check's nine hashes take longer than the library's exponentiation.
"""

import ctypes
from collections.abc import Callable
from functools import cache

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicNumbers
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

import cryptoframe as cf

_POINTER = ctypes.c_void_p


@cache
def _openssl() -> ctypes.CDLL:
    # PyDLL keeps the GIL, because these calls take less time than getting it back would.
    openssl = ctypes.PyDLL("libcrypto.so.3")
    openssl.EVP_MD_fetch.restype = openssl.d2i_RSAPublicKey.restype = _POINTER
    openssl.RSA_verify_PKCS1_PSS.argtypes = [*[_POINTER] * 4, ctypes.c_int]
    return openssl


def matcher(mechanism: cf.PSS, bits: int) -> Callable[[bytes, bytes], bool]:
    """Return a function that says whether a block, as long as the modulus, encodes a digest."""
    verify, salt_length = _openssl().RSA_verify_PKCS1_PSS, mechanism.salt_length
    key, hash = _key_of_size(bits), _hash(mechanism.hash)
    return lambda block, digest: verify(key, digest, hash, block, salt_length) == 1


@cache
def _key_of_size(bits: int) -> int:
    """Return a stand-in RSA key. OpenSSL's padding check requires one, and reads only its size."""
    key = RSAPublicNumbers(3, (1 << bits) - 1).public_key()
    der = key.public_bytes(Encoding.DER, PublicFormat.PKCS1)
    cursor = ctypes.byref(ctypes.c_char_p(der))
    return _required(_openssl().d2i_RSAPublicKey(None, cursor, ctypes.c_long(len(der))), "RSA")


@cache
def _hash(name: str) -> int:
    return _required(_openssl().EVP_MD_fetch(None, name.encode(), None), name)


def _required(pointer: int | None, name: str) -> int:
    if not pointer:
        raise cf.Unsupported(f"the system's OpenSSL does not offer {name}")
    return pointer
