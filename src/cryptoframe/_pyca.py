"""Recognising pyca/cryptography's key objects."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from ._errors import InvalidInput, Unsupported
from ._specs import CURVES, DH, DSA, EC, GROUPS, RSA, Ed25519, KeySpec

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes, PublicKeyTypes

_CURVE_NAMES = {"secp256r1": "P-256", "secp384r1": "P-384", "secp521r1": "P-521"}


def is_private(key: object) -> bool:
    return hasattr(key, "private_bytes")


def is_public(key: object) -> bool:
    return hasattr(key, "public_bytes") and type(key).__name__.endswith("PublicKey")


def spec_of(key: PrivateKeyTypes | PublicKeyTypes) -> KeySpec:
    """The spec of one of pyca's keys, private or public. `Unsupported` if there is none."""
    public: Any = key.public_key() if hasattr(key, "public_key") else key
    if isinstance(public, ed25519.Ed25519PublicKey):
        return Ed25519()
    if isinstance(public, ec.EllipticCurvePublicKey):
        if public.curve.name not in _CURVE_NAMES:
            raise Unsupported(f"curve {public.curve.name} is not one of {', '.join(CURVES)}")
        return EC(_CURVE_NAMES[public.curve.name])
    # pyca warns whenever its DSA and DH classes are named, so those are known by their names.
    kind = type(public).__name__
    try:
        if isinstance(public, rsa.RSAPublicKey):
            return RSA(public.key_size)
        if kind == "DSAPublicKey":
            return DSA(public.key_size)
    except InvalidInput as error:
        raise Unsupported(str(error)) from None
    if kind == "DHPublicKey":
        numbers = public.public_numbers().parameter_numbers
        for spec in map(DH, GROUPS):
            if (numbers.p, numbers.g) == (spec.prime, 2):
                return spec
        raise Unsupported(f"the key's DH group is not one of {', '.join(GROUPS)}")
    raise Unsupported(f"{kind} is not an RSA, DSA, EC, Ed25519 or DH key")
