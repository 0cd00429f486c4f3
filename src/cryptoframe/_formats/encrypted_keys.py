"""Private keys under a password: PKCS#8's schemes, and OpenSSL's traditional PEM encryption.

pyca decrypts and loads in one step, and takes no empty password. The usual schemes are therefore
decrypted here, so that their keys go through `der` like any other. The rare ones go to pyca.
"""

import hashlib
import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from asn1crypto import algos, keys
from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
from cryptography.hazmat.primitives import padding, serialization
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from .._errors import AuthenticationFailed, Unsupported, raised_by_signal_handler
from . import der, limits, pkcs12_kdf

T = TypeVar("T")

_SCRYPT = "1.3.6.1.4.1.11591.4.11"
# The bytes of each cipher's key, by its name in asn1crypto and in a DEK-Info header.
_KEY_BYTES = {"aes128_cbc": 16, "aes192_cbc": 24, "aes256_cbc": 32, "tripledes_3key": 24}
_KEY_BYTES["pkcs12_sha1_tripledes_3key"] = 24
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
    encrypted = limits.require_simple(encrypted)
    limits.require_within(len(encrypted), limits.MAX_KEY_BYTES, "bytes in one key")
    envelope = keys.EncryptedPrivateKeyInfo.load(encrypted)
    scheme, data = envelope["encryption_algorithm"], envelope["encrypted_data"].native
    limits.require_within(iterations(scheme), limits.MAX_ITERATIONS, "iterations of its password")
    if can_decrypt(scheme):
        return der.private_key(with_password(lambda each: decrypt(scheme, data, each), password))
    if not password:
        raise password_error(password) if password is None else unknown_cipher()
    try:
        key = serialization.load_der_private_key(
            encrypted, password, unsafe_skip_rsa_key_validation=True
        )
    except ValueError as error:
        if raised_by_signal_handler(error):
            raise
        raise unknown_cipher() if "Unknown" in str(error) else password_error(password) from None
    return der.validated(key)


def traditional_key(dek_info: str, ciphertext: bytes, password: bytes | None) -> PrivateKeyTypes:
    name, _, hexadecimal = dek_info.upper().partition(",")
    if name not in _PEM_KEY_BYTES:
        raise unknown_cipher()
    iv = bytes.fromhex(hexadecimal)

    def attempt(guess: bytes) -> bytes | None:
        first = hashlib.md5(guess + iv[:8]).digest()  # OpenSSL's EVP_BytesToKey, with one round
        key = first + hashlib.md5(first + guess + iv[:8]).digest()
        return _decrypt_cbc("AES" in name, key[: _PEM_KEY_BYTES[name]], iv, ciphertext)

    return der.private_key(with_password(attempt, password))


def iterations(scheme: algos.EncryptionAlgorithm) -> int:
    """Return a scheme's cost in iterations. scrypt's highest cost counts as `MAX_ITERATIONS`."""
    is_known = scheme["algorithm"].native.startswith(("pbes", "pkcs12"))
    if not (is_known and scheme.kdf in ("pbkdf1", "pbkdf2", "pkcs12_kdf", _SCRYPT)):
        raise unknown_cipher()
    if scrypt := _scrypt_parameters(scheme):
        cost = math.prod(scrypt[1:])
        limits.require_within(cost, limits.MAX_SCRYPT_COST, "as its scrypt cost, N × r × p")
        return cost * limits.MAX_ITERATIONS // limits.MAX_SCRYPT_COST
    return abs(int(scheme.kdf_iterations))


def can_decrypt(scheme: algos.EncryptionAlgorithm) -> bool:
    return _cipher_name(scheme) in _KEY_BYTES


def decrypt(scheme: algos.EncryptionAlgorithm, ciphertext: bytes, password: bytes) -> bytes | None:
    """Decrypt an ASN.1 SEQUENCE, or return None if the password is wrong."""
    size = _KEY_BYTES[name := _cipher_name(scheme)]
    if scheme.kdf == "pkcs12_kdf":
        for encoded in pkcs12_kdf.encodings(password):
            derive = partial(
                pkcs12_kdf.derive, "sha1", encoded, scheme.kdf_salt, iterations(scheme)
            )
            key, iv = derive(pkcs12_kdf.KEY, size), derive(pkcs12_kdf.IV, 8)
            if plaintext := _decrypt_cbc(False, key, iv, ciphertext):
                return plaintext
        return None
    if scrypt := _scrypt_parameters(scheme):
        key = Scrypt(scrypt[0], size, *scrypt[1:]).derive(password)
    elif scheme.kdf_hmac in hashlib.algorithms_available:
        salt, count = scheme.kdf_salt, scheme.kdf_iterations
        key = hashlib.pbkdf2_hmac(scheme.kdf_hmac, password, salt, count, size)
    else:
        raise unknown_cipher()
    return _decrypt_cbc("aes" in name, key, scheme.encryption_iv, ciphertext)


def _cipher_name(scheme: algos.EncryptionAlgorithm) -> str:
    is_pbes2 = scheme["algorithm"].native == "pbes2"
    return str((scheme["parameters"]["encryption_scheme"] if is_pbes2 else scheme)[0].native)


def _scrypt_parameters(scheme: algos.EncryptionAlgorithm) -> tuple[bytes, int, int, int] | None:
    """Return the salt, N, r and p, or None if the scheme does not use scrypt."""
    if scheme.kdf != _SCRYPT:
        return None
    salt, n, r, p, *_ = scheme["parameters"]["key_derivation_func"]["parameters"].native.values()
    return salt, abs(n), abs(r), abs(p)


def _decrypt_cbc(is_aes: bool, key: bytes, iv: bytes, ciphertext: bytes) -> bytes | None:
    algorithm = algorithms.AES(key) if is_aes else TripleDES(key)
    decryptor = Cipher(algorithm, modes.CBC(iv)).decryptor()
    padded = decryptor.update(ciphertext) + decryptor.finalize()
    with limits.ignoring(ValueError):
        unpadder = padding.PKCS7(algorithm.block_size).unpadder()
        plaintext = unpadder.update(padded) + unpadder.finalize()
        # One wrong password in 256 gives valid padding.
        if plaintext[:1] == b"\x30" and limits.require_simple(plaintext) == plaintext:
            return plaintext
    return None


def unknown_cipher(command: str = "openssl pkcs8 -topk8 -v2 aes-256-cbc") -> Unsupported:
    hint = f"encrypt it again with `{command}`"
    return Unsupported("the key's cipher is not one that can be read", hint=hint)
