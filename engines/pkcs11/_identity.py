"""Telling which key an object really is. Labels and ids are hints that anybody can set."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Container
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, TypeVar

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec

import cryptoframe as cf
from cryptoframe.provider import spec_of
from pkcs11 import Attribute, Mechanism, PKCS11Error

from .._common import host_keys
from .._common.encodings import byte_length, signature_to_der
from .._common.host_mechanisms import signing_arguments
from . import _private
from ._attributes import read
from ._connection import Session
from ._keys import order_bytes
from ._mechanisms import HMACS, Signing
from ._objects import Found

T = TypeVar("T")

# Fixed, and no valid certificate, token or record, so that its signature is of no use to anyone.
_CHALLENGE = b"cryptoframe asks: which key is this?"
_SCHEMES: dict[type, cf.Mechanism] = {
    cf.DSA: cf.DSS("sha256"),
    cf.EC: cf.ECDSA("sha256"),
    cf.Ed25519: cf.EdDSA(),
}


class NeedsConsent(Exception):
    """The key wants its PIN before it shows who it is. Ask outside the gate, and come back."""


class Witness:
    """Has a private or secret key show who it is, using it as little as possible. At the desk."""

    def __init__(
        self,
        desk: Session,
        key: Found,
        offered: Container[Mechanism],
        consent: _private.Consent | None,
    ) -> None:
        self._desk, self._key, self._offered = desk, key, offered
        self._spec: Any = key.spec
        self._consent = consent if key.attributes.get(Attribute.ALWAYS_AUTHENTICATE) else None

    def pairs_with(self, public: Any) -> bool:
        try:
            if public is None or spec_of(public) != self._spec:
                return False
        except cf.Unsupported:
            return False
        if isinstance(self._spec, cf.RSA):
            modulus = int.from_bytes(self._key.attributes[Attribute.MODULUS])
            own = self._key.public
            return bool(own == public if own else modulus == public.public_numbers().n)
        if self._signature:
            with suppress(InvalidSignature):
                scheme = signing_arguments(_SCHEMES[type(self._spec)])
                public.verify(self._signature, _CHALLENGE, *scheme)
                return True
        elif self._agreement:
            ours, secret = self._agreement
            with suppress(ValueError):
                arguments = (ec.ECDH(), public) if isinstance(self._spec, cf.EC) else (public,)
                return bool(ours.exchange(*arguments) == secret)
        return False

    def fingerprint(self) -> bytes | None:
        """For a key with no public half: the same for the same key, if it can be had at all."""
        match self._spec:
            case cf.RSA():
                evidence = self._key.attributes[Attribute.MODULUS]
            case cf.Ed25519():
                evidence = self._signature
            case cf.EC():
                evidence = self._public_x() or self._agree_with_fixed_peer()
            case cf.DH():
                evidence = self._agree_with_fixed_peer()
            case cf.AES():
                evidence = self._one_block() or self._check_value()
            case cf.HMACKey():
                evidence = self._mac() or self._check_value()
            case _:
                evidence = None
        return hashlib.sha256(evidence).digest() if evidence else None

    @cached_property
    def _signature(self) -> bytes | None:
        if type(self._spec) not in _SCHEMES:
            return None
        size = order_bytes(self._key.attributes, self._spec)
        signing = Signing.on(self._offered, _SCHEMES[type(self._spec)], size)
        if not (signing.of_message or signing.of_digest):
            return None
        signature = self._sign(*signing.for_message(_CHALLENGE))
        return signature_to_der(signature) if signature and size else signature

    @cached_property
    def _agreement(self) -> tuple[Any, bytes] | None:
        if not isinstance(self._spec, cf.EC | cf.DH):
            return None
        ours = host_keys.generate(self._spec)
        secret = self._agree(ours.public_key())
        return (ours, secret) if secret else None

    def _agree_with_fixed_peer(self) -> bytes | None:
        if isinstance(self._spec, cf.DH):
            return self._agree(host_keys.dh_public_key(self._spec.prime, 2, 4))
        curve = host_keys.CURVES[self._spec.curve]
        return self._agree(ec.derive_private_key(2, curve).public_key())

    def _public_x(self) -> bytes | None:
        """ECDSA's signature of the digest zero, which anyone could forge, obeys Q = (s/r)R."""
        size, curve = byte_length(self._spec.bits), host_keys.CURVES[self._spec.curve]
        if not (signature := self._sign(Mechanism.ECDSA, bytes(32))):
            return None
        r, s = int.from_bytes(signature[:size]), int.from_bytes(signature[size:])
        point = ec.EllipticCurvePublicKey.from_encoded_point(curve, b"\2" + signature[:size])
        scalar = s * pow(r, -1, curve.group_order) % curve.group_order
        return ec.derive_private_key(scalar, curve).exchange(ec.ECDH(), point)

    def _one_block(self) -> bytes | None:
        def crypt(direction: str, desk: Session) -> bytes:
            return desk.begin(direction, Mechanism.AES_ECB, None).process(_CHALLENGE[:16])

        decrypted = self._attempt(Attribute.DECRYPT, partial(crypt, "Decrypt"))
        return decrypted or self._attempt(Attribute.ENCRYPT, partial(crypt, "Encrypt"))

    def _mac(self) -> bytes | None:
        macs = (self._sign(name, _CHALLENGE) for name in HMACS.values() if name in self._offered)
        return next(filter(None, macs), None)

    def _check_value(self) -> bytes | None:
        return read(self._key.handle.object, [Attribute.CHECK_VALUE]).get(Attribute.CHECK_VALUE)

    def _sign(self, mechanism: Mechanism, data: bytes) -> bytes | None:
        attributes = self._key.attributes
        if attributes.get(Attribute.ALWAYS_AUTHENTICATE) and not self._consent:
            raise NeedsConsent
        work = partial(_private.perform, "Sign", mechanism, None, data, self._consent)
        return self._attempt(Attribute.SIGN, work)

    def _agree(self, peer: Any) -> bytes | None:
        return self._attempt(Attribute.DERIVE, partial(_private.exchange, self._spec, peer))

    def _attempt(self, flag: Attribute, work: Callable[[Session], T]) -> T | None:
        """None if the key may not or cannot do that. A token that has died is still an error."""
        if not self._key.attributes.get(flag):
            return None
        try:
            return self._desk.using_key(self._key.handle, work)
        except PKCS11Error:
            if not self._desk.is_sound():
                raise
            return None
