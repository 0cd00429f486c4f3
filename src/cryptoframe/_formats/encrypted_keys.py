"""Private keys under a password: PKCS#8's schemes, and OpenSSL's traditional PEM encryption.

pyca decrypts and loads in one step, and takes no empty password. The usual schemes are therefore
decrypted here, so that their keys go through `der` like any other. The rare ones go to pyca.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from asn1crypto import algos, core
from cryptography.hazmat.decrepit.ciphers.algorithms import RC2, Camellia, TripleDES
from cryptography.hazmat.primitives import padding, serialization
from cryptography.hazmat.primitives.ciphers import BlockCipherAlgorithm, Cipher, modes
from cryptography.hazmat.primitives.ciphers.algorithms import AES
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from .._errors import AuthenticationFailed, Unsupported, raised_by_signal_handler
from . import der, pkcs12_kdf
from .limits import (
    MAX_ITERATIONS,
    MAX_KEY_BYTES,
    MAX_SCRYPT_COST,
    ignoring,
    require_simple,
    require_within,
)

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

T = TypeVar("T")

_PBES2 = "1.2.840.113549.1.5.13"
_PBKDF2, _SCRYPT = "1.2.840.113549.1.5.12", "1.3.6.1.4.1.11591.4.11"
_COUNTED_SCHEMES = "1.2.840.113549.1.5.", "1.2.840.113549.1.12.1."  # PBKDF2, PBES1 and PKCS#12


class _Cipher(NamedTuple):
    """A block cipher in CBC mode."""

    algorithm: Callable[[bytes], BlockCipherAlgorithm]
    key_bytes: int


def _des(key: bytes) -> TripleDES:
    return TripleDES((key * 3)[:24])  # with one, two or three keys


_PBES2_CIPHERS = {
    "2.16.840.1.101.3.4.1.2": _Cipher(AES, 16),
    "2.16.840.1.101.3.4.1.22": _Cipher(AES, 24),
    "2.16.840.1.101.3.4.1.42": _Cipher(AES, 32),
    "1.2.392.200011.61.1.1.1.2": _Cipher(Camellia, 16),
    "1.2.392.200011.61.1.1.1.3": _Cipher(Camellia, 24),
    "1.2.392.200011.61.1.1.1.4": _Cipher(Camellia, 32),
    "1.3.14.3.2.7": _Cipher(_des, 8),
    "1.2.840.113549.3.7": _Cipher(_des, 24),
}
_PKCS12_CIPHERS = {
    "1.2.840.113549.1.12.1.3": _Cipher(_des, 24),
    "1.2.840.113549.1.12.1.4": _Cipher(_des, 16),
    "1.2.840.113549.1.12.1.5": _Cipher(RC2, 16),
}
_PEM_CIPHERS = {
    **{f"AES-{bits}-CBC": _Cipher(AES, bits // 8) for bits in (128, 192, 256)},
    **{f"CAMELLIA-{bits}-CBC": _Cipher(Camellia, bits // 8) for bits in (128, 192, 256)},
    "DES-CBC": _Cipher(_des, 8),
    "DES-EDE3-CBC": _Cipher(_des, 24),
}


def with_password(attempt: Callable[[bytes], T | None], password: bytes | None) -> T:
    """Try the password, and then the empty one. `attempt` returns None for a wrong password."""
    for guess in dict.fromkeys([password or b"", b""]):
        if (result := attempt(guess)) is not None:
            return result
    raise password_error(password)


def password_error(password: bytes | None) -> AuthenticationFailed:
    if password:
        return AuthenticationFailed("wrong password for the key, or the key is damaged")
    return AuthenticationFailed("the key is encrypted", hint="pass its password", needs="password")


def pkcs8_key(encrypted: bytes, password: bytes | None) -> PrivateKeyTypes:
    encrypted = require_simple(encrypted)
    require_within(len(encrypted), MAX_KEY_BYTES, "bytes in one key")
    scheme, ciphertext = der.fields(encrypted)
    require_within(iterations(scheme), MAX_ITERATIONS, "iterations of its password")
    if can_decrypt(scheme):
        data = core.load(ciphertext).native
        return der.private_key(with_password(lambda each: decrypt(scheme, data, each), password))
    if not password:
        raise password_error(password) if password is None else _unknown_cipher()
    try:
        key = serialization.load_der_private_key(
            encrypted, password, unsafe_skip_rsa_key_validation=True
        )
    except ValueError as error:
        if raised_by_signal_handler(error):
            raise
        raise _unknown_cipher() if "Unknown" in str(error) else password_error(password) from None
    return der.validated(key)


def traditional_key(dek_info: str, ciphertext: bytes, password: bytes | None) -> PrivateKeyTypes:
    name, _, hexadecimal = dek_info.upper().partition(",")
    if name not in _PEM_CIPHERS:
        raise _unknown_cipher()
    iv = bytes.fromhex(hexadecimal)

    def attempt(guess: bytes) -> bytes | None:
        first = hashlib.md5(guess + iv[:8]).digest()  # OpenSSL's EVP_BytesToKey, with one round
        key = first + hashlib.md5(first + guess + iv[:8]).digest()
        return _decrypt(_PEM_CIPHERS[name], key, iv, ciphertext)

    return der.private_key(with_password(attempt, password))


def iterations(scheme: bytes) -> int:
    """Return what a scheme costs. scrypt's own limit counts as `MAX_ITERATIONS`."""
    oid = der.oid_of(scheme)
    if oid == _PBES2:
        return iterations(der.fields(der.fields(scheme)[1])[0])
    if oid == _SCRYPT:
        n, r, p = _scrypt_parameters(scheme)
        require_within(n * r * p, MAX_SCRYPT_COST, "as its scrypt cost, N × r × p")
        return n * r * p * MAX_ITERATIONS // MAX_SCRYPT_COST
    if oid.startswith(_COUNTED_SCHEMES):  # their parameters begin with a salt and a count
        return der.number(der.fields(der.fields(scheme)[1])[1])
    raise _unknown_cipher()


def can_decrypt(scheme: bytes) -> bool:
    if der.oid_of(scheme) != _PBES2:
        return der.oid_of(scheme) in _PKCS12_CIPHERS
    kdf, cipher = der.fields(der.fields(scheme)[1])
    return der.oid_of(kdf) in (_PBKDF2, _SCRYPT) and der.oid_of(cipher) in _PBES2_CIPHERS


def decrypt(scheme: bytes, ciphertext: bytes, password: bytes) -> bytes | None:
    """Decrypt an ASN.1 SEQUENCE, or return None if the password is wrong."""
    if der.oid_of(scheme) == _PBES2:
        kdf, algorithm = der.fields(der.fields(scheme)[1])
        cipher, iv = _PBES2_CIPHERS[der.oid_of(algorithm)], der.contents(der.fields(algorithm)[1])
        return _decrypt(cipher, derive(kdf, password, cipher.key_bytes), iv, ciphertext)
    cipher = _PKCS12_CIPHERS[der.oid_of(scheme)]
    for encoding in pkcs12_kdf.encodings(password):
        output = partial(pkcs12_kdf.derive, "sha1", encoding, _salt(scheme), iterations(scheme))
        key, iv = output(pkcs12_kdf.Purpose.KEY, cipher.key_bytes), output(pkcs12_kdf.Purpose.IV, 8)
        if plaintext := _decrypt(cipher, key, iv, ciphertext):
            return plaintext
    return None


def derive(kdf: bytes, password: bytes, size: int) -> bytes:
    """Run scrypt or PBKDF2, whose cost the caller has checked."""
    if der.oid_of(kdf) == _SCRYPT:
        return Scrypt(_salt(kdf), size, *_scrypt_parameters(kdf)).derive(password)
    hash = hash_of(algos.Pbkdf2Params.load(der.fields(kdf)[1])["prf"])
    return hashlib.pbkdf2_hmac(hash, password, _salt(kdf), iterations(kdf), size)


def hash_of(algorithm: algos.HmacAlgorithm | algos.DigestAlgorithm) -> str:
    if (hash := str(algorithm["algorithm"].native)) not in hashlib.algorithms_available:
        raise _unknown_cipher()
    return hash


def _salt(kdf: bytes) -> bytes:
    return bytes(core.OctetString.load(der.fields(der.fields(kdf)[1])[0]).native)


def _scrypt_parameters(kdf: bytes) -> tuple[int, int, int]:
    n, r, p = map(der.number, der.fields(der.fields(kdf)[1])[1:4])
    return n, r, p


def _decrypt(cipher: _Cipher, key: bytes, iv: bytes, ciphertext: bytes) -> bytes | None:
    algorithm = cipher.algorithm(key[: cipher.key_bytes])
    decryptor = Cipher(algorithm, modes.CBC(iv)).decryptor()
    padded = decryptor.update(ciphertext) + decryptor.finalize()
    with ignoring(ValueError):
        unpadder = padding.PKCS7(algorithm.block_size).unpadder()
        plaintext = unpadder.update(padded) + unpadder.finalize()
        # One wrong password in 256 gives valid padding.
        if plaintext[:1] == b"\x30" and require_simple(plaintext) == plaintext:
            return plaintext
    return None


def _unknown_cipher() -> Unsupported:
    return Unsupported(
        "the key's cipher is not one that can be read",
        hint="encrypt it again with `openssl pkcs8 -topk8 -v2 aes-256-cbc`",
    )
