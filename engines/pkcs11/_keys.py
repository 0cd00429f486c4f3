"""The operations of keys that are on a token."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, ProviderKey, ProviderStream
from pkcs11 import Attribute, Mechanism

from .._common.encodings import byte_length, signature_to_der, signature_to_raw
from . import _ciphers, _private
from ._access import Access
from ._attributes import USAGE_FLAGS, Attributes, extract
from ._binding import Cursor
from ._mechanisms import Signing, encryption
from ._reference import Reference

if TYPE_CHECKING:
    from ._creation import Maker


@dataclass(frozen=True)
class Part:
    """One of a key's objects, and what was read of it."""

    reference: Reference
    attributes: Attributes
    fingerprint: bytes | None = None


class TokenKey(ProviderKey):
    def __init__(
        self, maker: Maker, spec: cf.KeySpec, options: KeyOptions, main: Part, public: Any = None
    ) -> None:
        super().__init__(spec, options, public)
        self.main = main
        self._maker = maker
        self._access: Access = maker.access
        self._signings: dict[cf.Mechanism, Signing] = {}

    def is_same_as(self, other: ProviderKey) -> bool:
        if self.main.fingerprint and isinstance(other, TokenKey):
            return (self.options, self.main.fingerprint) == (other.options, other.main.fingerprint)
        return super().is_same_as(other)

    def require_permitted(self, operation: str) -> None:
        flag = USAGE_FLAGS[operation]
        if not self._part_for(operation).attributes.get(flag, True):
            raise cf.PermissionDenied(f"the key's CKA_{flag.name} is false")

    def export(self) -> Any:
        return self.main.reference.inspect(lambda found: extract(found, self.spec))

    def destroy(self) -> None:
        try:
            self.main.reference.destroy()
        finally:
            self._access.token.revision += self.options.persistent

    def _part_for(self, operation: str) -> Part:
        return self.main

    def _signing(self, mechanism: cf.Mechanism) -> Signing:
        if (signing := self._signings.get(mechanism)) is None:
            signing = Signing.on(
                self._maker.offered, mechanism, order_bytes(self.main.attributes, self.spec)
            )
            self._signings[mechanism] = signing
        return signing


class AsymmetricKey(TokenKey):
    """A pair, or a lone public key, whose `main` part is then its public half."""

    def __init__(
        self,
        maker: Maker,
        spec: cf.KeySpec,
        options: KeyOptions,
        private: Part | None,
        public_half: Part | None,
        public: Any,
    ) -> None:
        main = private or public_half
        assert main is not None
        super().__init__(maker, spec, options, main, public)
        self.public_only = private is None
        self._own_half = public_half if private else None
        # With no public object on the token, one is made for the session when it is first needed.
        self._half = public_half or Part(maker.public_stand_in(spec, public), {})
        self._destroying = False
        self._wants_pin = bool(main.attributes.get(Attribute.ALWAYS_AUTHENTICATE))

    def sign(self, message: bytes, mechanism: Any) -> bytes:
        signing = self._signing(mechanism)
        return self._sign(signing, *signing.for_message(message))

    def sign_digest(self, digest: bytes, mechanism: Any) -> bytes:
        signing = self._signing(mechanism)
        return self._sign(signing, *signing.for_digest(digest))

    def verify(self, signature: bytes, message: bytes, mechanism: Any) -> None:
        signing = self._signing(mechanism)
        name, data = signing.for_message(message, prefer_host=True)
        self._verify(signature, signing, name, data)

    def verify_digest(self, signature: bytes, digest: bytes, mechanism: Any) -> None:
        signing = self._signing(mechanism)
        self._verify(signature, signing, *signing.for_digest(digest))

    def encrypt(self, plaintext: bytes, mechanism: Any) -> bytes:
        name, parameters = encryption(mechanism)
        ciphertext: bytes = self._half.reference.use(
            "C_Encrypt",
            lambda on: on.key.encrypt(plaintext, mechanism=name, mechanism_param=parameters),
        )
        return ciphertext

    def decrypt(self, ciphertext: bytes, mechanism: Any) -> bytes:
        work = partial(
            _private.perform, "Decrypt", *encryption(mechanism), ciphertext, self._consent()
        )
        return self.main.reference.use("C_Decrypt", work, cf.DecryptionFailed)

    def exchange(self, peer: Any) -> bytes:
        assert isinstance(self.spec, cf.EC | cf.DH)
        return self.main.reference.use("C_DeriveKey", partial(_private.exchange, self.spec, peer))

    def destroy(self) -> None:
        """If the token is lost between the two halves, calling this again finishes the job."""
        try:
            super().destroy()
        except cf.KeyNotFound:
            if not self._destroying:
                raise
        except cf.EngineUnavailable:
            self._destroying = True  # only the answer may have been lost
            raise
        self._destroying = True
        if self._own_half:
            with suppress(cf.KeyNotFound):
                self._own_half.reference.destroy()
        self._destroying = False

    def _part_for(self, operation: str) -> Part:
        return self._half if operation in ("verify", "encrypt") else self.main

    def _consent(self) -> _private.Consent | None:
        return _private.Consent.ask(self._access) if self._wants_pin else None

    def _sign(self, signing: Signing, name: Mechanism, data: bytes) -> bytes:
        parameters, consent = signing.parameters, self._consent()
        signature = self.main.reference.use(
            "C_Sign", lambda on: _private.perform("Sign", name, parameters, data, consent, on)
        )
        if isinstance(self.spec, cf.RSA):
            return signature.rjust(byte_length(self.spec.bits), b"\0")
        return signature_to_der(signature) if signing.order_bytes else signature

    def _verify(self, signature: bytes, signing: Signing, name: Mechanism, data: bytes) -> None:
        if signing.order_bytes:
            signature = signature_to_raw(signature, signing.order_bytes)
        parameters = signing.parameters
        if not self._half.reference.use(
            "C_Verify",
            lambda on: on.begin("Verify", name, parameters).verify(data, signature),
            cf.InvalidSignature,
        ):
            raise cf.InvalidSignature


class SecretKey(TokenKey):
    padded: Reference | None = None
    """A copy of a short HMAC key, filled with zeros to the length that the token insists on."""

    def sign(self, message: bytes, mechanism: Any) -> bytes:
        name, data = self._signing(mechanism).for_message(message)
        work = partial(_private.perform, "Sign", name, None, data, None)
        return (self.padded or self.main.reference).use("C_Sign", work)

    def verify(self, signature: bytes, message: bytes, mechanism: Any) -> None:
        # NSS cannot verify a MAC, so the token is asked to only if the key may not make one.
        if self.main.attributes.get(Attribute.SIGN, True):
            super().verify(signature, message, mechanism)
            return
        name, data = self._signing(mechanism).for_message(message)
        whole = len(signature) == hashlib.new(mechanism.hash).digest_size
        if not whole or not (self.padded or self.main.reference).use(
            "C_Verify", lambda on: on.begin("Verify", name, None).verify(data, signature)
        ):
            raise cf.InvalidSignature

    def encrypt(self, plaintext: bytes, mechanism: Any) -> bytes:
        return _ciphers.crypt(self.main.reference, "Encrypt", plaintext, mechanism)

    def decrypt(self, ciphertext: bytes, mechanism: Any) -> bytes:
        return _ciphers.crypt(self.main.reference, "Decrypt", ciphertext, mechanism)

    def encryptor(self, mechanism: Any) -> ProviderStream:
        return _ciphers.stream(self._access, self.main.reference, "Encrypt", mechanism)

    def decryptor(self, mechanism: Any) -> ProviderStream:
        return _ciphers.stream(self._access, self.main.reference, "Decrypt", mechanism)

    def wrap(self, key: ProviderKey) -> bytes:
        assert isinstance(key, SecretKey)
        blob: bytes = self.main.reference.use_with(
            key.main.reference,
            "C_WrapKey",
            lambda on, other: on.key.wrap_key(Cursor(None, other), Mechanism.AES_KEY_WRAP),
        )
        return blob

    def unwrap(self, blob: bytes, spec: cf.KeySpec, options: KeyOptions) -> ProviderKey:
        return self._maker.unwrap(self.main.reference, blob, spec, options)

    def destroy(self) -> None:
        super().destroy()
        if self.padded:
            self.padded.destroy()


def order_bytes(attributes: Attributes, spec: cf.KeySpec) -> int:
    """The size of r and of s in the key's signatures, or 0 if they are not made of those."""
    if isinstance(spec, cf.DSA):
        return len(attributes[Attribute.SUBPRIME].lstrip(b"\0"))
    return byte_length(spec.bits) if isinstance(spec, cf.EC) else 0
