"""Making and encoding keys and domain parameters on the host, as pyca's objects."""

import secrets
import warnings
from functools import cache
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import dh, dsa, ec, rsa
from cryptography.utils import CryptographyDeprecationWarning

import cryptoframe as cf
from cryptoframe.provider import pyca_classes

CURVES: dict[str, ec.EllipticCurve] = {
    "P-256": ec.SECP256R1(),
    "P-384": ec.SECP384R1(),
    "P-521": ec.SECP521R1(),
    "secp256k1": ec.SECP256K1(),
}
RSA_EXPONENT = 65537
_SMALLEST_PYCA_BITS = 1024
_SMALL_DSA_ORDER_BITS = 160


def generate(spec: cf.KeySpec) -> Any:
    """Return a new private key as pyca's object, or a new secret key's value."""
    match spec:
        case cf.RSA(bits) if bits >= _SMALLEST_PYCA_BITS:
            return rsa.generate_private_key(RSA_EXPONENT, bits)
        case cf.RSA(bits):
            return _small_rsa(bits)
        case cf.DSA(bits):
            p, q, g = dsa_parameters(bits)
            if bits >= _SMALLEST_PYCA_BITS:
                ignore_deprecation()
                return dsa.DSAParameterNumbers(p, q, g).parameters().generate_private_key()
            return dsa_private_key(p, q, g, 1 + secrets.randbelow(q - 1))
        case cf.EC(curve):
            return ec.generate_private_key(CURVES[curve])
        case cf.DH():
            ignore_deprecation()
            return dh.DHParameterNumbers(spec.prime, 2).parameters().generate_private_key()
        case cf.AES(bits) | cf.HMACKey(bits):
            return secrets.token_bytes(bits // 8)
    return pyca_classes(spec)[0].generate()


def to_pkcs8(key: Any) -> bytes:
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return bytes(key.private_bytes(serialization.Encoding.DER, *plain))


def to_spki(key: Any) -> bytes:
    spki = serialization.PublicFormat.SubjectPublicKeyInfo
    return bytes(key.public_bytes(serialization.Encoding.DER, spki))


def from_pkcs8(der: bytes) -> Any:
    """Load a key that this library encoded. Its RSA primes are not tested again, which is slow."""
    ignore_deprecation()
    try:
        return serialization.load_der_private_key(der, None, unsafe_skip_rsa_key_validation=True)
    except UnsupportedAlgorithm as error:
        raise cf.Unsupported(str(error)) from None


def from_spki(der: bytes) -> Any:
    ignore_deprecation()
    try:
        return serialization.load_der_public_key(der)
    except UnsupportedAlgorithm as error:
        raise cf.Unsupported(str(error)) from None


@cache
def dsa_parameters(bits: int) -> tuple[int, int, int]:
    """Return p, q and g. They are public and slow to find, so a process's keys share them."""
    if bits >= _SMALLEST_PYCA_BITS:
        ignore_deprecation()
        numbers = dsa.generate_parameters(bits).parameter_numbers()
        return numbers.p, numbers.q, numbers.g
    q = _prime(_SMALL_DSA_ORDER_BITS)
    p = _prime(bits, one_modulo=2 * q)
    return p, q, next(g for h in range(2, p) if (g := pow(h, (p - 1) // q, p)) > 1)


# pyca builds DSA keys under 1024 bits from DER only, not from numbers.
def dsa_private_key(p: int, q: int, g: int, x: int) -> Any:
    from asn1crypto.keys import PrivateKeyInfo

    algorithm = {"algorithm": "dsa", "parameters": {"p": p, "q": q, "g": g}}
    der = PrivateKeyInfo({"version": 0, "private_key_algorithm": algorithm, "private_key": x})
    return from_pkcs8(der.dump())


def dsa_public_key(p: int, q: int, g: int, y: int) -> Any:
    from asn1crypto.keys import PublicKeyInfo

    algorithm = {"algorithm": "dsa", "parameters": {"p": p, "q": q, "g": g}}
    return from_spki(PublicKeyInfo({"algorithm": algorithm, "public_key": y}).dump())


def dh_public_key(p: int, g: int, y: int) -> Any:
    ignore_deprecation()
    return dh.DHPublicNumbers(y, dh.DHParameterNumbers(p, g)).public_key()


def dh_private_key(p: int, g: int, x: int) -> Any:
    ignore_deprecation()
    public = dh.DHPublicNumbers(pow(g, x, p), dh.DHParameterNumbers(p, g))
    return dh.DHPrivateNumbers(x, public).private_key()


def rsa_private_key(p: int, q: int, d: int, e: int) -> rsa.RSAPrivateKey:
    crt = rsa.rsa_crt_dmp1(d, p), rsa.rsa_crt_dmq1(d, q), rsa.rsa_crt_iqmp(p, q)
    return rsa.RSAPrivateNumbers(p, q, d, *crt, rsa.RSAPublicNumbers(e, p * q)).private_key()


def ignore_deprecation() -> None:
    """Silence pyca's warnings about its DSA and DH classes, which our callers did not name.

    `catch_warnings` is not thread-safe, so this is a lasting filter, for this package alone.
    """
    warnings.filterwarnings(
        "ignore", category=CryptographyDeprecationWarning, module=r"(cryptoframe_)?engines\."
    )


def _small_rsa(bits: int) -> rsa.RSAPrivateKey:
    """Generate a key of a historic size, which pyca will use but not generate."""
    while True:
        p, q = _prime(bits // 2), _prime(bits // 2)
        if p != q and p % RSA_EXPONENT != 1 and q % RSA_EXPONENT != 1:
            d = rsa.rsa_recover_private_exponent(RSA_EXPONENT, p, q)
            return rsa_private_key(p, q, d, RSA_EXPONENT)


def _prime(bits: int, one_modulo: int = 2) -> int:
    """Draw a prime with its two top bits set, so that a product of two has its full length."""
    import gmpy2  # only the historic sizes need it

    while True:
        candidate = secrets.randbits(bits) | 3 << bits - 2
        candidate -= (candidate - 1) % one_modulo
        if candidate >> bits - 2 == 3 and gmpy2.is_prime(candidate, 50):
            return candidate
