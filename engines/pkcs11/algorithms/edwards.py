"""The curves of RFC 8410: Ed25519 and Ed448 for signatures, and X25519 for key agreement."""

from typing import Any, ClassVar

from asn1crypto.core import ObjectIdentifier, PrintableString
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

import cryptoframe as cf
from cryptoframe.provider import pyca_classes
from pkcs11 import Attribute, KeyType, Mechanism

from ..cryptoki import Attributes, CkMechanism
from ..quirks import Quirk, Quirks
from ..sessions.client import Client
from .ec import bare, ecdh, point_attribute
from .family import TokenFamily
from .key_object import KeyObject, Meter
from .signing import SignatureScheme

_MONTGOMERY_KEY, _MONTGOMERY_KEY_PAIR_GEN = 0x41, 0x1056
_BASE_POINT = X25519PublicKey.from_public_bytes((9).to_bytes(32, "little"))


class _RawKeyFamily(TokenFamily):
    """A family of one curve, whose keys are strings of bytes."""

    shown = Attribute.EC_PARAMS, Attribute.EC_POINT
    wrapped_form_varies = True
    oid: ClassVar[str]
    curve_name: ClassVar[str]
    key_bytes: ClassVar[int]

    def spec_from(self, attributes: Attributes) -> cf.KeySpec | None:
        forms = ObjectIdentifier(self.oid).dump(), PrintableString(self.curve_name).dump()
        return self.spec_type() if attributes[Attribute.EC_PARAMS] in forms else None

    def domain(self, spec: Any, quirks: Quirks) -> Attributes:
        by_name = Quirk.CURVE_NAMES in quirks
        curve = PrintableString(self.curve_name) if by_name else ObjectIdentifier(self.oid)
        return {Attribute.EC_PARAMS: curve.dump()}

    def public_key(self, spec: Any, attributes: Attributes) -> Any:
        point = bare(attributes[Attribute.EC_POINT], self.key_bytes)
        return pyca_classes(spec)[1].from_public_bytes(point)

    def public_attributes(self, spec: Any, key: Any, quirks: Quirks) -> Attributes:
        return self.domain(spec, quirks) | point_attribute(key.public_bytes_raw(), quirks)

    def private_attributes(self, spec: Any, key: Any, quirks: Quirks) -> Attributes:
        return self.domain(spec, quirks) | {Attribute.VALUE: key.private_bytes_raw()}

    def private_key(self, spec: Any, attributes: Attributes) -> Any:
        value = bare(attributes[Attribute.VALUE], self.key_bytes)
        return pyca_classes(spec)[0].from_private_bytes(value)


class TokenEd25519(_RawKeyFamily):
    spec_type: ClassVar[type[cf.KeySpec]] = cf.Ed25519
    key_types = (KeyType.EC_EDWARDS,)
    generator = Mechanism.EC_EDWARDS_KEY_PAIR_GEN
    usage = frozenset({"sign"})
    oid, curve_name, key_bytes = "1.3.101.112", "edwards25519", 32
    challenge = cf.EdDSA()
    eddsa = CkMechanism(Mechanism.EDDSA)

    def signature(self, spec: Any, mechanism: Any, attributes: Attributes) -> SignatureScheme:
        return SignatureScheme(2 * self.key_bytes, self.eddsa)

    def fingerprint(self, key: KeyObject, meter: Meter) -> bytes | None:
        return self.sign_challenge(key, meter)


class TokenEd448(TokenEd25519):
    spec_type = cf.Ed448
    oid, curve_name, key_bytes = "1.3.101.113", "edwards448", 57
    commonplace = False
    # Ed448 must have these parameters. Their zeros mean no prehash, and an empty context.
    eddsa = CkMechanism.of(Mechanism.EDDSA, "CK_EDDSA_PARAMS")


class TokenX25519(_RawKeyFamily):
    spec_type = cf.X25519
    key_types = _MONTGOMERY_KEY, KeyType.EC_EDWARDS
    agreement = (Mechanism.ECDH1_DERIVE,)
    usage = essential_usage = frozenset({"exchange"})
    oid, curve_name, key_bytes = "1.3.101.110", "curve25519", 32
    commonplace = False

    def key_type(self, spec: Any, client: Client, quirks: Quirks) -> tuple[int, int]:
        """A token without the standard's Montgomery keys may have them as Edwards keys."""
        if _MONTGOMERY_KEY_PAIR_GEN in client.offered:
            return _MONTGOMERY_KEY, _MONTGOMERY_KEY_PAIR_GEN
        return KeyType.EC_EDWARDS, Mechanism.EC_EDWARDS_KEY_PAIR_GEN

    def exchange(self, key: KeyObject, peer: X25519PublicKey) -> bytes:
        return key.derive(ecdh(peer.public_bytes_raw()), self.key_bytes)

    def fingerprint(self, key: KeyObject, meter: Meter) -> bytes | None:
        """An exchange with the base point gives the public key."""
        return key.probe(meter, "exchange", None, lambda: self.exchange(key, _BASE_POINT))

    def public_fingerprint(self, public: X25519PublicKey) -> bytes:
        return public.public_bytes_raw()

    def public_keys_with(self, spec: Any, fingerprint: bytes) -> list[Any]:
        return [X25519PublicKey.from_public_bytes(fingerprint)]
