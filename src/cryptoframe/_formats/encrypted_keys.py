"""Private keys under a password: PKCS#8's schemes, and OpenSSL's traditional PEM encryption.

pyca decrypts and loads in one step, and takes no empty password. The usual schemes are therefore
decrypted here, so that their keys go through `der` like any other. The obsolete ones go to pyca.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from asn1crypto import algos, core
from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
from cryptography.hazmat.primitives import padding, serialization
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from .._errors import AuthenticationFailed, Unsupported, raised_by_signal_handler
from . import der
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

_PBES2, PBMAC1 = "1.2.840.113549.1.5.13", "1.2.840.113549.1.5.14"
_PBKDF2, _SCRYPT = "1.2.840.113549.1.5.12", "1.3.6.1.4.1.11591.4.11"
_COUNTED_SCHEMES = "1.2.840.113549.1.5.", "1.2.840.113549.1.12.1."  # PBKDF2, PBES1 and PKCS#12
# The bytes of each cipher's key, by asn1crypto's name and by that in a DEK-Info header.
_KEY_BYTES = {"aes128_cbc": 16, "aes192_cbc": 24, "aes256_cbc": 32, "tripledes_3key": 24}
_PEM_KEY_BYTES = {"AES-128-CBC": 16, "AES-192-CBC": 24, "AES-256-CBC": 32, "DES-EDE3-CBC": 24}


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
    if name not in _PEM_KEY_BYTES:
        raise _unknown_cipher()
    iv = bytes.fromhex(hexadecimal)

    def attempt(guess: bytes) -> bytes | None:
        first = hashlib.md5(guess + iv[:8]).digest()  # OpenSSL's EVP_BytesToKey, with one round
        key = first + hashlib.md5(first + guess + iv[:8]).digest()
        return _decrypt_cbc("AES" in name, key[: _PEM_KEY_BYTES[name]], iv, ciphertext)

    return der.private_key(with_password(attempt, password))


def iterations(scheme: bytes) -> int:
    """Return what a scheme costs. scrypt's own limit counts as `MAX_ITERATIONS`."""
    oid = der.oid_of(scheme)
    if oid in (_PBES2, PBMAC1):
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
        return False
    kdf, cipher = _pbes2(scheme)
    return der.oid_of(kdf) in (_PBKDF2, _SCRYPT) and cipher["algorithm"].native in _KEY_BYTES


def decrypt(scheme: bytes, ciphertext: bytes, password: bytes) -> bytes | None:
    """Decrypt an ASN.1 SEQUENCE under PBES2, or return None if the password is wrong."""
    kdf, cipher = _pbes2(scheme)
    name = cipher["algorithm"].native
    if der.oid_of(kdf) == _SCRYPT:
        salt = core.load(der.fields(der.fields(kdf)[1])[0]).native
        key = Scrypt(salt, _KEY_BYTES[name], *_scrypt_parameters(kdf)).derive(password)
    else:
        pbkdf2 = algos.Pbkdf2Params.load(der.fields(kdf)[1])
        if (hash := pbkdf2["prf"]["algorithm"].native) not in hashlib.algorithms_available:
            raise _unknown_cipher()
        salt, count = pbkdf2["salt"].native, pbkdf2["iteration_count"].native
        key = hashlib.pbkdf2_hmac(hash, password, salt, count, _KEY_BYTES[name])
    return _decrypt_cbc("aes" in name, key, cipher["parameters"].native, ciphertext)


def _pbes2(scheme: bytes) -> tuple[bytes, algos.EncryptionAlgorithm]:
    kdf, cipher = der.fields(der.fields(scheme)[1])
    return kdf, algos.EncryptionAlgorithm.load(cipher)


def _scrypt_parameters(kdf: bytes) -> tuple[int, int, int]:
    n, r, p = map(der.number, der.fields(der.fields(kdf)[1])[1:4])
    return n, r, p


def _decrypt_cbc(is_aes: bool, key: bytes, iv: bytes, ciphertext: bytes) -> bytes | None:
    algorithm = algorithms.AES(key) if is_aes else TripleDES(key)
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
