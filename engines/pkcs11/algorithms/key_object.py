"""A key object on the token, and the calls that use it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

from cryptography.exceptions import UnsupportedAlgorithm

import cryptoframe as cf
from cryptoframe.provider import Request, is_valid_signature, spec_of
from pkcs11 import Attribute, KeyType, ObjectClass

from ..._common import host_keys
from ..cryptoki import PUBLIC_KEY_INFO, Attributes, CkMechanism, CryptokiError, SessionHandle
from ..quirks import Quirk
from ..sessions.client import DEFAULT, CallOptions, Client, Reference
from .bad_data import STANDARD_CODES, bad_data_recognised, code_of, may_be_bad_data
from .signing import SignatureScheme

T = TypeVar("T")

USAGE_FLAGS: dict[str, int] = {
    "sign": Attribute.SIGN,
    "verify": Attribute.VERIFY,
    "encrypt": Attribute.ENCRYPT,
    "decrypt": Attribute.DECRYPT,
    "wrap": Attribute.WRAP,
    "unwrap": Attribute.UNWRAP,
    "exchange": Attribute.DERIVE,
    "encapsulate": Attribute.ENCAPSULATE,
    "decapsulate": Attribute.DECAPSULATE,
}

Meter = Callable[[Request], AbstractContextManager[None]]


@dataclass(eq=False)
class CkObject:
    """An object of any class on the token, with the attributes that were read from it."""

    reference: Reference
    attributes: Attributes

    @property
    def label(self) -> str:
        return str(self.attributes.get(Attribute.LABEL, ""))

    @property
    def id(self) -> bytes:
        return bytes(self.attributes.get(Attribute.ID, b""))

    @property
    def name(self) -> tuple[str, bytes]:
        return self.label, self.id

    @property
    def object_class(self) -> int:
        return int(self.attributes.get(Attribute.CLASS, -1))


@dataclass(eq=False)
class KeyObject(CkObject):
    """A private, public or secret key object. Its attributes never include its secret."""

    client: Client
    family: Any
    """The key's `TokenFamily`, whose module imports this one."""
    spec: Any

    def __post_init__(self) -> None:
        self.probe_failure: cf.EngineUnavailable | None = None
        """Set if the token failed in `probe`, so that a failure is not taken for another key."""
        self._schemes: dict[cf.Mechanism, SignatureScheme] = {}
        self._wants_pin = bool(self.attributes.get(Attribute.ALWAYS_AUTHENTICATE))

    @cached_property
    def public(self) -> Any:
        """The public key that the object's attributes show, as pyca's object, or None."""
        invalid = KeyError, ValueError, UnsupportedAlgorithm, cf.Unsupported
        if self.object_class == ObjectClass.SECRET_KEY:
            return None
        with suppress(*invalid):
            return self.family.public_key(self.spec, self.attributes)
        with suppress(*invalid):
            public = host_keys.from_spki(self.attributes[PUBLIC_KEY_INFO])
            return public if spec_of(public) == self.spec else None
        return None

    def permits(self, operation: str) -> bool:
        return bool(self.attributes.get(USAGE_FLAGS[operation], True))

    def perform(
        self,
        name: str,
        mechanism: CkMechanism,
        data: bytes,
        size: int,
        options: CallOptions = DEFAULT,
    ) -> bytes:
        """Call C_Sign, C_Encrypt or C_Decrypt, with room for `size` bytes of output."""
        client = self.client
        log_in = client.context_login() if self._wants_pin else None
        work = partial(client.cryptoki.single_part, name, mechanism, data, size, log_in)
        return client.run(work, self.reference, options)

    def sign(
        self, data: bytes, mechanism: cf.Mechanism, prehashed: bool = False, retries: int = 3
    ) -> bytes:
        scheme = self.scheme(mechanism)
        try:
            signature = self.perform("C_Sign", *scheme.input(data, prehashed), scheme.size)
        except cf.InvalidInput:
            is_lost = scheme.is_r_and_s and Quirk.LOSES_SHORT_SIGNATURES in self.client.quirks
            if not (is_lost and retries):
                raise
            return self.sign(data, mechanism, prehashed, retries - 1)  # with a new nonce
        except cf.Unsupported:
            if prehashed or not (scheme.of_digest and scheme.of_message):
                raise
            hashing = replace(scheme, of_digest=None)  # this key may not sign a digest
            signature = self.perform("C_Sign", *hashing.input(data, False), scheme.size)
            self._schemes[mechanism] = hashing
        return scheme.from_token(signature)

    def verify(
        self, signature: bytes, data: bytes, mechanism: cf.Mechanism, prehashed: bool = False
    ) -> None:
        scheme, cryptoki = self.scheme(mechanism), self.client.cryptoki
        ck_signature = scheme.to_token(signature)
        ck_mechanism, ck_data = scheme.input(data, prehashed)

        def work(session: SessionHandle, key: int) -> bool:
            cryptoki.begin(session, "C_Verify", ck_mechanism, key)
            return cryptoki.verify(session, ck_data, ck_signature)

        try:
            valid = self.client.run(work, self.reference)
        except (cf.EngineUnavailable, cf.InvalidInput):
            # Some tokens answer a bad signature as they answer a failure. The host can tell which.
            public = self.public
            if public is None or is_valid_signature(public, signature, data, mechanism, prehashed):
                raise
            valid = False
        if not valid:
            raise cf.InvalidSignature

    def decrypt(
        self, mechanism: CkMechanism, ciphertext: bytes, size: int, self_test: Callable[[], object]
    ) -> bytes:
        """Decrypt, or raise `DecryptionFailed` if the ciphertext is at fault.

        Some tokens have one code for a bad ciphertext and for a failure. Then the ciphertext is
        blamed only if `self_test` decrypts good data, and the token refuses the ciphertext again.
        """
        try:
            return self.perform("C_Decrypt", mechanism, ciphertext, size)
        except cf.Error as error:
            if code_of(error) in STANDARD_CODES:
                raise cf.DecryptionFailed from None
            if not may_be_bad_data(error, self.client.quirks):
                raise
        with suppress(cf.Unsupported):  # the key may be limited to one mechanism
            self_test()
        with bad_data_recognised(self.client.quirks):
            return self.perform("C_Decrypt", mechanism, ciphertext, size)

    def derive(self, mechanism: CkMechanism, size: int) -> bytes:
        work = partial(self.client.cryptoki.derive, mechanism)
        return checked_secret(self.with_secret_template(work, size).rjust(size, b"\0"), size)

    def with_secret_template(
        self, work: Callable[[SessionHandle, int, Attributes], T], size: int
    ) -> T:
        """Run `work` with a template for a readable key, the only form of a shared secret."""
        template: Attributes = {
            Attribute.CLASS: ObjectClass.SECRET_KEY,
            Attribute.KEY_TYPE: KeyType.GENERIC_SECRET,
            Attribute.VALUE_LEN: size,
            Attribute.TOKEN: False,
            Attribute.SENSITIVE: False,
            Attribute.EXTRACTABLE: True,
        }
        quirks = self.client.quirks

        def attempt(session: SessionHandle, key: int) -> T:
            # SoftHSM encrypts a private object's value, which doubles the cost.
            private = Quirk.PRIVATE_OBJECTS_ONLY in quirks
            try:
                return work(session, key, template | {Attribute.PRIVATE: private})
            except CryptokiError as error:
                if private or not error.is_about_a_template:
                    raise
            result = work(session, key, template | {Attribute.PRIVATE: True})
            quirks.add(Quirk.PRIVATE_OBJECTS_ONLY)
            return result

        return self.client.run(attempt, self.reference)

    def probe(
        self, meter: Meter, operation: str, mechanism: cf.Mechanism | None, use: Callable[[], T]
    ) -> T | None:
        """Use the key to identify it. Return None if it may not or cannot be used in that way."""
        if not self.permits(operation):
            return None
        try:
            with meter(Request(operation=operation, spec=self.spec, mechanism=mechanism)):
                return use()
        except (cf.AuthenticationFailed, cf.KeyNotFound, cf.Closed):
            raise
        except cf.EngineUnavailable as error:
            if not isinstance(error.__cause__, CryptokiError):  # the whole token is lost
                raise
            self.probe_failure = error  # one damaged key must not hide the others
        except cf.Error:
            pass
        return None

    def scheme(self, mechanism: cf.Mechanism) -> SignatureScheme:
        """Return how this key's signatures with the mechanism are asked of the token."""
        if known := self._schemes.get(mechanism):
            return known
        if len(self._schemes) > 64:  # each ML-DSA context is another mechanism
            self._schemes.clear()
        scheme: SignatureScheme = self.family.signature(self.spec, mechanism, self.attributes)
        scheme = scheme.restricted_to(self.client.offered)
        # A TPM does raw RSA as a decryption, which a key that only signs may not do.
        if scheme.is_rsa and Quirk.TIED_USAGE in self.client.quirks and not self.permits("decrypt"):
            scheme = replace(scheme, of_digest=None)
        self._schemes[mechanism] = scheme
        return scheme


def checked_secret(secret: bytes, size: int) -> bytes:
    if len(secret) != size or not any(secret):
        raise cf.Unsupported("the token does not let a shared secret be read")
    return secret
