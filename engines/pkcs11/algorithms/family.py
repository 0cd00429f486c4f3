"""The base classes that describe a family of algorithms in PKCS#11's terms."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any, ClassVar

import cryptoframe as cf
from cryptoframe.provider import ProviderStream, Request, is_valid_signature
from pkcs11 import Attribute

from ..._common.encodings import byte_length
from ..cryptoki import Attributes
from ..quirks import Quirks
from ..sessions.client import Client
from .key_object import KeyObject, Meter
from .signing import SignatureScheme

CHALLENGE = b"cryptoframe asks: which key is this?"
"""What a key signs to be identified. Its signature is of no use to anyone else."""


class TokenFamily:
    """A family's key types, templates and mechanisms. A subclass overrides its own operations."""

    spec_type: ClassVar[type[cf.KeySpec]]
    key_types: ClassVar[tuple[int, ...]]
    generator: ClassVar[int]
    usage: ClassVar[frozenset[str]]
    """Everything that its keys can do, named as in `Key.usage`."""
    essential_usage: ClassVar[frozenset[str]] = frozenset({"sign"})
    """The part of `usage` that every token allows a single key to have."""
    shown: ClassVar[tuple[int, ...]]
    """The attributes that give the spec. Together with `public_value`, they give the public key."""
    public_value: ClassVar[tuple[int, ...]] = ()
    secret_attributes: ClassVar[tuple[int, ...]] = (Attribute.VALUE,)
    secret: ClassVar[bool] = False
    agreement: ClassVar[tuple[int, ...]] = ()
    """The mechanisms with which its keys agree on, or encapsulate, a secret."""
    challenge: ClassVar[cf.Mechanism | None] = None
    """The mechanism with which its keys sign `CHALLENGE`, if they sign."""
    commonplace: ClassVar[bool] = True
    """Whether every token that lists its mechanisms has all its specs, so none needs a trial."""
    wrapped_form_varies: ClassVar[bool] = False
    """Whether some tokens wrap its private keys in a form that is not PKCS#8's."""

    # Keys as attributes. `key` and the results are pyca's objects, or a secret key's bytes.

    def spec_from(self, attributes: Attributes) -> cf.KeySpec | None:
        """Return the object's spec. None, `KeyError` and `InvalidInput` mean that it has none."""
        raise NotImplementedError

    def key_type(self, spec: Any, client: Client, quirks: Quirks) -> tuple[int, int]:
        """Return a new key's CKA_KEY_TYPE, and the mechanism that generates it."""
        return self.key_types[0], self.generator

    def domain(self, spec: Any, quirks: Quirks) -> Attributes:
        """Return the attributes that give the size or the group of a key to generate."""
        raise NotImplementedError

    def public_key(self, spec: Any, attributes: Attributes) -> Any:
        raise NotImplementedError

    def public_attributes(self, spec: Any, key: Any, quirks: Quirks) -> Attributes:
        raise NotImplementedError

    def private_attributes(self, spec: Any, key: Any, quirks: Quirks) -> Attributes:
        raise NotImplementedError

    def private_key(self, spec: Any, attributes: Attributes) -> Any:
        raise NotImplementedError

    def working_copy(self, key: Any, client: Client) -> tuple[cf.KeySpec, Any] | None:
        """Return an equivalent of an imported key, if the token would not use the key itself."""
        return None

    # What a token can do.

    def mechanisms(self, request: Request) -> Iterable[int]:
        """Return the mechanisms that could serve the request. The token needs only one of them."""
        if request.operation not in ("sign", "verify"):
            return self.agreement
        scheme = self.signature(request.spec, request.mechanism, {})
        usable = scheme.of_digest, None if request.prehashed else scheme.of_message
        return [each.type for each in usable if each is not None]

    def check(self, request: Request, client: Client, key: KeyObject | None) -> None:
        """Raise `Unsupported` if what the token lists rules the request out."""

    def require_listed_size(self, request: Request, client: Client, fallback: int) -> None:
        """Refuse a size outside the range that the token lists for the request's mechanism."""
        assert isinstance(request.spec, cf.RSA | cf.EC)
        if request.key:  # the token has a key of this size, whatever it lists
            return
        names = [self.generator] if request.operation == "generate" else self.mechanisms(request)
        info = next(filter(None, map(client.offered.get, [*names, fallback])), None)
        bits = request.spec.bits
        if info and not info.min_key_size <= bits <= (info.max_key_size or bits):
            raise cf.Unsupported(f"the token takes {info.min_key_size} to {info.max_key_size} bits")

    def is_commonplace(self, spec: Any) -> bool:
        """Return whether every token that lists the family's mechanisms has this spec."""
        return self.commonplace

    # Operations. A family defines those that its keys have, and the framework calls no others.

    signature: Callable[[Any, Any, Attributes], SignatureScheme]
    encrypt: Callable[[KeyObject, bytes, Any], bytes]
    encrypt_with_new_nonce: Callable[[KeyObject, bytes, bytes], bytes]
    decrypt: Callable[[KeyObject, bytes, Any], bytes]
    stream: Callable[[KeyObject, str, Any], ProviderStream]
    exchange: Callable[[KeyObject, Any], bytes]
    encapsulate: Callable[[KeyObject], tuple[bytes, bytes]]
    decapsulate: Callable[[KeyObject, bytes], bytes]

    # Identifying a key object by using it.

    def pairing_test(self, key: KeyObject, meter: Meter) -> Callable[[Any], bool] | None:
        """Return a test of whether a public key is this private key's, if one can be made."""
        mechanism = self.challenge_mechanism(key.spec)
        if mechanism and (signature := self.sign_challenge(key, meter)):
            return lambda public: is_valid_signature(public, signature, CHALLENGE, mechanism)
        if fingerprint := self.fingerprint(key, meter):
            return lambda public: self.public_fingerprint(public) == fingerprint
        return None

    def is_private_half(self, key: KeyObject, public: Any) -> bool:
        """Return False if using the key shows that it is not the public key's other half."""
        if (mechanism := self.challenge_mechanism(key.spec)) and key.permits("sign"):
            return is_valid_signature(public, key.sign(CHALLENGE, mechanism), CHALLENGE, mechanism)
        fingerprint = self.fingerprint(key, lambda _: nullcontext())
        if fingerprint is None and key.probe_failure:
            raise key.probe_failure
        return fingerprint in (None, self.public_fingerprint(public))

    def challenge_mechanism(self, spec: Any) -> cf.Mechanism | None:
        return self.challenge

    def sign_challenge(self, key: KeyObject, meter: Meter) -> bytes | None:
        mechanism = self.challenge_mechanism(key.spec)
        assert mechanism is not None
        return key.probe(meter, "sign", mechanism, lambda: key.sign(CHALLENGE, mechanism))

    def fingerprint(self, key: KeyObject, meter: Meter) -> bytes | None:
        """Return a value that is always the same for the same key, if one can be had."""
        return None

    def public_fingerprint(self, public: Any) -> bytes | None:
        """Return the fingerprint of the private key, if it follows from the public key."""
        return None

    def public_keys_with(self, spec: Any, fingerprint: bytes) -> list[Any]:
        """Return the public keys that have this fingerprint, if they follow from it."""
        return []


class SecretKeyFamily(TokenFamily):
    """A family of secret keys."""

    secret = True
    shown = Attribute.VALUE_LEN, Attribute.CHECK_VALUE

    def spec_from(self, attributes: Attributes) -> cf.KeySpec:
        spec_type: Any = self.spec_type
        spec: cf.KeySpec = spec_type(8 * attributes[Attribute.VALUE_LEN])
        return spec

    def domain(self, spec: Any, quirks: Quirks) -> Attributes:
        return {Attribute.VALUE_LEN: spec.bits // 8}

    def private_attributes(self, spec: Any, key: bytes, quirks: Quirks) -> Attributes:
        return {Attribute.VALUE: key}

    def private_key(self, spec: Any, attributes: Attributes) -> bytes:
        return bytes(attributes[Attribute.VALUE])


def big_integers(**numbers: int) -> Attributes:
    return {Attribute[name]: n.to_bytes(byte_length(n.bit_length())) for name, n in numbers.items()}


def numbers(attributes: Attributes, *names: str) -> list[int]:
    return [int.from_bytes(attributes[Attribute[name]]) for name in names]
