"""RSA signatures, encryption and key transport (RFC 8017)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cryptography.hazmat.primitives.asymmetric import padding, rsa

from .._errors import DecryptionFailed, InvalidInput, Unsupported
from .._util.arguments import MAX_CALL_BYTES, Buffer, as_bytes, of_type
from .base import DIGEST_BYTES, HashedMechanism, KeyPairSpec, Mechanism, check_size, set_field
from .family import Family
from .pyca_adapter import Adapter, hash_name

_DIGEST_INFO_BYTES = {"sha1": 35, "sha224": 47, "sha256": 51, "sha384": 67, "sha512": 83}
_PKCS1_PADDING_BYTES = 11


@dataclass(frozen=True, repr=False)
class RSA(KeyPairSpec):
    """An RSA key of 512 to 16384 `bits`. New keys have the exponent 65537."""

    bits: int

    def __post_init__(self) -> None:
        check_size(self, "bits", range(512, 16385), "512 to 16384 bits")


class PKCS1v15(HashedMechanism):
    """RSA signatures with a `hash`, by default "sha256". Under `allow_weak`, also encryption."""

    def _weakness(self, operation: str) -> str | None:
        if operation in ("encrypt", "decrypt"):
            return "PKCS#1 v1.5 encryption invites padding oracles"
        return super()._weakness(operation)


@dataclass(frozen=True, init=False)
class PSS(HashedMechanism):
    """RSA-PSS signatures, with MGF1 over the same hash.

    Args:
        hash: "sha1", "sha224", "sha256" (the default), "sha384" or "sha512".
        salt_length: In bytes. The default is the digest's length, when verifying too.
    """

    salt_length: int

    def __init__(self, hash: str | None = None, salt_length: int | None = None) -> None:
        super().__init__(hash)
        if salt_length is None:
            salt_length = DIGEST_BYTES[self.hash]
        if of_type(salt_length, int, "salt_length") < 0:
            raise InvalidInput(f"salt_length cannot be negative, got {salt_length}")
        set_field(self, "salt_length", salt_length)
        set_field(self, "_variant", (self.hash, salt_length))

    def _describe(self) -> str:
        is_default = self.salt_length == DIGEST_BYTES[self.hash]
        return super()._describe() if is_default else f"PSS({self.hash!r}, {self.salt_length})"


@dataclass(frozen=True, init=False)
class OAEP(HashedMechanism):
    """RSA-OAEP encryption and wrapping, with MGF1 over the same hash.

    Args:
        hash: The default is "sha256".
        label: Data that must be given again to decrypt.
    """

    label: bytes

    def __init__(self, hash: str | None = None, label: Buffer = b"") -> None:
        super().__init__(hash)
        set_field(self, "label", as_bytes(label, "label", MAX_CALL_BYTES))
        set_field(self, "_variant", (self.hash, bool(self.label)))

    def _describe(self) -> str:
        return f"OAEP({self.hash!r}, label)" if self.label else super()._describe()


class _ValueDecryptionFailed(DecryptionFailed, ValueError):
    """Callers of pyca's `decrypt` expect a `ValueError`."""


class _RSAPrivateKey(Adapter, rsa.RSAPrivateKey):
    @property
    def key_size(self) -> int:
        return of_type(self._key.spec, RSA, "spec").bits

    def sign(self, data: Buffer, padding: Any, algorithm: Any) -> bytes:
        mechanism = _signing_mechanism(RSA(self.key_size), padding, hash_name(algorithm))
        return self._sign(data, algorithm, mechanism)

    def decrypt(self, ciphertext: Buffer, padding: Any) -> bytes:
        try:
            return self._key.decrypt(ciphertext, _encryption_mechanism(padding))
        except DecryptionFailed as error:
            raise _ValueDecryptionFailed(str(error)) from None


class RSAFamily(Family[RSA]):
    name = "rsa"
    spec_type = RSA
    key_type_format = "rsa{0.bits}"
    usual_specs = tuple(map(RSA, (512, 1024, 2048, 3072, 4096)))
    operations = {
        "sign": (PSS, PKCS1v15),
        "verify": (PSS, PKCS1v15),
        "decrypt": (OAEP, PKCS1v15),
        "encrypt": (OAEP, PKCS1v15),
        "unwrap": (OAEP,),
        "wrap": (OAEP,),
    }
    min_strong_bits = 2048
    signs_digests = True
    adapter = _RSAPrivateKey

    def check(self, spec: RSA, operation: str, mechanism: Mechanism | None) -> None:
        if operation == "generate" and spec.bits % 64:
            raise Unsupported("new RSA keys have a multiple of 64 bits")
        if mechanism and _spare_bytes(spec, operation, mechanism) < 0:
            raise Unsupported(f"{spec} is too small for {mechanism._describe()}")

    def input_check(self, spec: RSA, public: Any) -> Callable[[bytes], bool]:
        """A block is as long as the modulus, and below it. Some tokens are not so strict."""
        size = (spec.bits + 7) // 8
        modulus = (public.public_numbers().n if public else (1 << spec.bits) - 1).to_bytes(size)
        return lambda block: len(block) == size and block < modulus

    def plaintext_limit(self, spec: RSA, mechanism: Mechanism | None) -> int:
        return _spare_bytes(spec, "encrypt", mechanism)

    def spec_of(self, public: object) -> RSA | None:
        return RSA(public.key_size) if isinstance(public, rsa.RSAPublicKey) else None

    def jwk_members(self, spec: RSA, public: rsa.RSAPublicKey) -> dict[str, str | bytes]:
        numbers = public.public_numbers()
        n, e = (each.to_bytes((each.bit_length() + 7) // 8) for each in (numbers.n, numbers.e))
        return {"kty": "RSA", "n": n, "e": e}


def _spare_bytes(spec: RSA, operation: str, mechanism: Mechanism | None) -> int:
    """Return the bytes of a block that the mechanism leaves over (RFC 8017, sections 7 and 9)."""
    block = (spec.bits + 7) // 8
    if isinstance(mechanism, OAEP):
        return block - 2 * DIGEST_BYTES[mechanism.hash] - 2
    if isinstance(mechanism, PSS):
        return (spec.bits + 6) // 8 - DIGEST_BYTES[mechanism.hash] - mechanism.salt_length - 2
    if isinstance(mechanism, PKCS1v15) and operation in ("sign", "verify"):
        return block - _PKCS1_PADDING_BYTES - _DIGEST_INFO_BYTES[mechanism.hash]
    return block - _PKCS1_PADDING_BYTES


# pyca's paddings keep their salt length, label and hashes in attributes that are not public.


def _signing_mechanism(spec: RSA, scheme: object, hash: str) -> Mechanism:
    if isinstance(scheme, padding.PKCS1v15):
        return PKCS1v15(hash)
    if not isinstance(scheme, padding.PSS):
        raise Unsupported(f"RSA signs with PSS or PKCS1v15, not {type(scheme).__name__}")
    _require_mgf1(scheme.mgf, hash)
    salt = scheme._salt_length
    if type(salt) is type(padding.PSS.MAX_LENGTH):  # a copied padding has a copy of the constant
        return PSS(hash, max(0, _spare_bytes(spec, "sign", PSS(hash, 0))))
    if type(salt) is type(padding.PSS.DIGEST_LENGTH):
        return PSS(hash)
    if not isinstance(salt, int):
        raise Unsupported("PSS.AUTO is for verifying", hint="sign with DIGEST_LENGTH")
    return PSS(hash, salt)


def _encryption_mechanism(scheme: object) -> Mechanism:
    if isinstance(scheme, padding.PKCS1v15):
        return PKCS1v15()
    if not isinstance(scheme, padding.OAEP):
        raise Unsupported(f"RSA decrypts with OAEP or PKCS1v15, not {type(scheme).__name__}")
    _require_mgf1(scheme.mgf, hash := hash_name(scheme.algorithm))
    return OAEP(hash, scheme._label or b"")


def _require_mgf1(mgf: padding.MGF, hash: str) -> None:
    if not isinstance(mgf, padding.MGF1) or hash_name(mgf._algorithm) != hash:
        raise Unsupported(f"the mask must be MGF1 with the message's own hash, {hash}")
