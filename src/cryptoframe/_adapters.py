"""Private keys dressed as pyca's, for libraries that take only those."""

from __future__ import annotations

import abc
from typing import TYPE_CHECKING, Any, NoReturn, Self

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import Prehashed

from . import _rules
from ._errors import DecryptionFailed, PermissionDenied, Unsupported
from ._mechanisms import ECDSA, HASHES, OAEP, PSS, Mechanism, PKCS1v15
from ._specs import EC, RSA, Ed25519
from ._util.arguments import of_type

if TYPE_CHECKING:
    from typing_extensions import Buffer

    from ._keys import PrivateKey


def adapt(key: PrivateKey) -> Adapter:
    key._require_usable()
    kinds: dict[type, Any] = {RSA: _RSAPrivateKey, EC: _ECPrivateKey, Ed25519: _Ed25519PrivateKey}
    if type(key.spec) not in kinds:
        raise Unsupported(f"as_cryptography() is for RSA, EC and Ed25519 keys, not {key.spec}")
    adapter: Adapter = kinds[type(key.spec)](key)
    return adapter


class _ValueDecryptionFailed(DecryptionFailed, ValueError):
    """Those who call pyca's `decrypt` expect a `ValueError`."""


class Adapter(abc.ABC):  # noqa: B024
    def __init__(self, key: PrivateKey) -> None:
        self._key = key

    def public_key(self) -> Any:
        return self._key.public_key().as_cryptography()

    def private_numbers(self) -> NoReturn:
        """Refused even if extractable: PyJWT's `to_jwk` would put them in a published key set."""
        raise PermissionDenied(
            f"{self!r} never gives out the private key; pass its public_key() instead, or call"
            " export() on a key that is extractable"
        )

    def private_bytes(self, *arguments: Any, **options: Any) -> NoReturn:
        self.private_numbers()

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<pyca adapter of {self._key!r}>"

    def _sign(self, data: Buffer, algorithm: object, mechanism: Mechanism) -> bytes:
        sign = self._key.sign_digest if isinstance(algorithm, Prehashed) else self._key.sign
        return sign(data, mechanism)


class _RSAPrivateKey(Adapter, rsa.RSAPrivateKey):
    @property
    def key_size(self) -> int:
        return of_type(self._key.spec, RSA, "spec").bits

    def sign(self, data: Buffer, padding: Any, algorithm: Any) -> bytes:
        return self._sign(data, algorithm, _signing(RSA(self.key_size), padding, _hash(algorithm)))

    def decrypt(self, ciphertext: Buffer, padding: Any) -> bytes:
        try:
            return self._key.decrypt(ciphertext, _encryption(padding))
        except DecryptionFailed as error:
            raise _ValueDecryptionFailed(str(error)) from None


class _ECPrivateKey(Adapter, ec.EllipticCurvePrivateKey):
    @property
    def curve(self) -> ec.EllipticCurve:
        return {256: ec.SECP256R1(), 384: ec.SECP384R1(), 521: ec.SECP521R1()}[self.key_size]

    @property
    def key_size(self) -> int:
        return of_type(self._key.spec, EC, "spec").bits

    def sign(self, data: Buffer, signature_algorithm: Any) -> bytes:
        ecdsa = of_type(signature_algorithm, ec.ECDSA, "signature_algorithm")
        if ecdsa.deterministic_signing:
            raise Unsupported("deterministic ECDSA is not something that every engine can do")
        return self._sign(data, ecdsa.algorithm, ECDSA(_hash(ecdsa.algorithm)))

    def exchange(self, algorithm: Any, peer_public_key: Any) -> bytes:
        of_type(algorithm, ec.ECDH, "algorithm")
        return self._key.exchange(peer_public_key)


class _Ed25519PrivateKey(Adapter, ed25519.Ed25519PrivateKey):
    def sign(self, data: Buffer) -> bytes:
        return self._key.sign(data)

    def private_bytes_raw(self) -> NoReturn:
        self.private_numbers()


def _allow_for_later_methods(kind: type) -> None:
    """pyca adds abstract methods now and then. That must not stop an adapter from being made."""

    def unknown(self: Adapter, *arguments: Any, **options: Any) -> NoReturn:
        raise Unsupported(f"{self!r} does not have this method of pyca's")

    for name in kind.__abstractmethods__:  # type: ignore[attr-defined]
        setattr(kind, name, unknown)
    abc.update_abstractmethods(kind)


for _kind in Adapter.__subclasses__():
    _allow_for_later_methods(_kind)


# pyca's paddings keep their salt length, label and hashes in attributes that are not public.


def _hash(algorithm: object) -> str:
    inner = algorithm._algorithm if isinstance(algorithm, Prehashed) else algorithm
    if not isinstance(inner, hashes.HashAlgorithm) or inner.name not in HASHES:
        raise Unsupported(f"{type(inner).__name__} is not one of the hashes {', '.join(HASHES)}")
    return inner.name


def _signing(spec: RSA, scheme: object, hash: str) -> Mechanism:
    if isinstance(scheme, padding.PKCS1v15):
        return PKCS1v15(hash)
    if not isinstance(scheme, padding.PSS):
        raise Unsupported(f"RSA signs with PSS or PKCS1v15, not {type(scheme).__name__}")
    _require_mgf1(scheme.mgf, hash)
    salt = scheme._salt_length
    if salt is padding.PSS.MAX_LENGTH:
        return PSS(hash, max(0, _rules.rsa_room(spec, "sign", PSS(hash, 0))))
    if salt is padding.PSS.DIGEST_LENGTH:
        return PSS(hash)
    if not isinstance(salt, int):
        raise Unsupported("PSS.AUTO is for verifying; sign with DIGEST_LENGTH")
    return PSS(hash, salt)


def _encryption(scheme: object) -> Mechanism:
    if isinstance(scheme, padding.PKCS1v15):
        return PKCS1v15()
    if not isinstance(scheme, padding.OAEP):
        raise Unsupported(f"RSA decrypts with OAEP or PKCS1v15, not {type(scheme).__name__}")
    _require_mgf1(scheme.mgf, hash := _hash(scheme.algorithm))
    return OAEP(hash, scheme._label or b"")


def _require_mgf1(mgf: padding.MGF, hash: str) -> None:
    if not isinstance(mgf, padding.MGF1) or _hash(mgf._algorithm) != hash:
        raise Unsupported(f"the mask must be MGF1 with the message's own hash, {hash}")
