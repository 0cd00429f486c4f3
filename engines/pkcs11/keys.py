"""A key on a token, as the framework sees it."""

import os
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from asn1crypto.parser import peek
from cryptography.hazmat.primitives.keywrap import InvalidUnwrap, aes_key_unwrap_with_padding

import cryptoframe as cf
from cryptoframe.provider import (
    KeyOptions,
    ProviderKey,
    ProviderStream,
    is_valid_signature,
    load_key,
)
from pkcs11 import Attribute, Mechanism, ObjectClass

from .algorithms import family_of
from .algorithms.key_object import USAGE_FLAGS, KeyObject
from .algorithms.rsa import rsa_padding
from .cryptoki import Attributes, CkMechanism, SessionHandle
from .objects import certificates
from .objects.attributes import named
from .objects.claims import names_of
from .objects.factory import KeyFactory
from .objects.identity import KeyParts
from .objects.store import Store
from .quirks import Quirk
from .sessions.client import MANAGEMENT, CallOptions

_WRAPPING = CallOptions(if_vague=cf.Unsupported, management=True)
_PUBLIC_OPERATIONS = "verify", "encrypt", "wrap", "encapsulate"


@dataclass(frozen=True)
class Services:
    """What a key needs of its engine."""

    store: Store
    factory: KeyFactory
    chains: certificates.ChainReader
    padded_key_wrap: Callable[[], CkMechanism]
    """Returns the token's mechanism for RFC 5649, or raises `Unsupported`."""
    require_pkcs8: Callable[[str, cf.KeySpec], None]
    """Raises `Unsupported` if a trial shows that private keys of a spec do not wrap, or unwrap."""
    require_can_leave: "Callable[[TokenKey], None]"
    """Destroys a new key and raises `Unsupported`, if the key is meant to leave and cannot."""


class TokenKey(ProviderKey):
    def __init__(self, services: Services, parts: KeyParts, listed_at: float | None = None) -> None:
        """`listed_at` is the time of the listing of all keys that found this one, if one did."""
        main = parts.main
        public_only = main.object_class == ObjectClass.PUBLIC_KEY
        super().__init__(main.spec, parts.options, parts.public, public_only=public_only)
        self.parts, self._services, self._store = parts, services, services.store
        self._family = family_of(main.spec)
        self._private = parts.working_copy or main
        self._listed_at, self._destroying = listed_at, False
        reused = Quirk.REUSES_KEY_PLACES in self._store.client.quirks
        self._checked_against = self.public if reused and not public_only else None
        """The public key that checks each use, on a card that may hold another key by now."""

    @cached_property
    def _public(self) -> KeyObject:
        """The object for verifying, encrypting and wrapping."""
        if self._family.secret or self.public_only:
            return self._private
        if self.public is None:
            raise cf.KeyNotFound("the token has no public half of this key")
        return self.parts.half or self._services.factory.public_stand_in(self.spec, self.public)

    def object_for(self, operation: str) -> KeyObject:
        """Return the object that does an operation, or raise `PermissionDenied`."""
        key = self._public if operation in _PUBLIC_OPERATIONS else self._private
        # A public half's flags are left to the token, as a TPM's do not say what it allows.
        if key is not self.parts.half and not key.permits(operation):
            name = Attribute(USAGE_FLAGS[operation]).name
            raise cf.PermissionDenied(f"the key's CKA_{name} is false", needs="usage")
        return key

    def is_same_as(self, other: ProviderKey) -> bool:
        if self.parts.digest and isinstance(other, TokenKey):
            same_value = self.parts.digest == other.parts.digest
            return same_value and self.options == other.options
        return super().is_same_as(other)

    def is_unchanged(self) -> bool:
        """Return whether the key is still on the token, under the same label and id."""
        with suppress(cf.KeyNotFound):
            names = self._store.read(self.parts.main.reference, [Attribute.LABEL, Attribute.ID])
            return names.items() <= self.parts.main.attributes.items()
        return False

    def sign(self, message: bytes, mechanism: Any, prehashed: bool = False) -> bytes:
        made, public = self._private.sign(message, mechanism, prehashed), self._checked_against
        if public and not is_valid_signature(public, made, message, mechanism, prehashed):
            self._require_same_key()
            raise cf.EngineUnavailable("the token made a signature that does not verify")
        return made

    def sign_digest(self, digest: bytes, mechanism: Any) -> bytes:
        return self.sign(digest, mechanism, prehashed=True)

    def verify(self, signature: bytes, message: bytes, mechanism: Any) -> None:
        # NSS cannot verify a MAC, so the token is asked to only if the key may not make one.
        if self._family.secret and self._private.permits("sign"):
            super().verify(signature, message, mechanism)
        else:
            self._public.verify(signature, message, mechanism)

    def verify_digest(self, signature: bytes, digest: bytes, mechanism: Any) -> None:
        self._public.verify(signature, digest, mechanism, prehashed=True)

    def encrypt(self, plaintext: bytes, mechanism: Any) -> bytes:
        return self._family.encrypt(self._public, plaintext, mechanism)

    def encrypt_with_new_nonce(self, plaintext: bytes, aad: bytes) -> bytes:
        return self._family.encrypt_with_new_nonce(self._private, plaintext, aad)

    def decrypt(self, ciphertext: bytes, mechanism: Any) -> bytes:
        try:
            return self._family.decrypt(self._private, ciphertext, mechanism)
        except (cf.DecryptionFailed, cf.EngineUnavailable):
            self._require_same_key()
            raise

    def encryptor(self, mechanism: Any) -> ProviderStream:
        return self._family.stream(self._private, "C_Encrypt", mechanism)

    def decryptor(self, mechanism: Any) -> ProviderStream:
        return self._family.stream(self._private, "C_Decrypt", mechanism)

    def exchange(self, peer: Any) -> bytes:
        secret = self._family.exchange(self._private, peer)
        self._require_same_key()
        return secret

    def encapsulate(self) -> tuple[bytes, bytes]:
        return self._family.encapsulate(self._public)

    def decapsulate(self, ciphertext: bytes) -> bytes:
        return self._family.decapsulate(self._private, ciphertext)

    def wrap(self, key: ProviderKey) -> bytes:
        return self.wrap_with(CkMechanism(Mechanism.AES_KEY_WRAP), key)

    def wrap_padded(self, key: ProviderKey) -> bytes:
        assert isinstance(key.spec, cf.AES | cf.HMACKey)
        mechanism = self._services.padded_key_wrap()
        if key.spec.bits % 64 and mechanism.type != Mechanism.AES_KEY_WRAP_KWP:
            # SoftHSM would first lengthen the key with zeros.
            raise cf.Unsupported("the token wraps only keys whose size is a multiple of 64 bits")
        return self.wrap_with(mechanism, key)

    def wrap_private(self, key: ProviderKey) -> bytes:
        blob = self.wrap_with(self._services.padded_key_wrap(), key)
        if family_of(key.spec).wrapped_form_varies:
            self._services.require_pkcs8("wrap", key.spec)
        return blob

    def wrap_oaep(self, key: ProviderKey, mechanism: cf.OAEP) -> bytes:
        return self.wrap_with(rsa_padding(mechanism), key)

    def wrap_with(self, mechanism: CkMechanism, key: ProviderKey) -> bytes:
        assert isinstance(key, TokenKey)
        client, wrapped = self._store.client, key.parts.main.reference

        def work(session: SessionHandle, number: int) -> bytes:
            assert wrapped.handle is not None
            return client.cryptoki.wrap(session, mechanism, number, wrapped.handle.number)

        # Keys are destroyed on the management session too, so neither can go during the call.
        blob = client.run(work, self._public.reference, _WRAPPING, other=wrapped)
        if len(blob) != (_wrapped_size(self.spec, key.spec) or max(16, len(blob) // 8 * 8)):
            raise cf.Error(f"the token's wrapped key has a wrong length, of {len(blob)} bytes")
        return blob

    def unwrap(self, blob: bytes, spec: cf.KeySpec, options: KeyOptions) -> ProviderKey:
        return self._unwrap(CkMechanism(Mechanism.AES_KEY_WRAP), blob, spec, options)

    def unwrap_padded(
        self, blob: bytes, spec: cf.KeySpec, options: KeyOptions, public: Any = None
    ) -> ProviderKey:
        return self._unwrap(self._services.padded_key_wrap(), blob, spec, options, public)

    def unwrap_private(
        self, blob: bytes, spec: cf.KeySpec, options: KeyOptions, public: Any
    ) -> ProviderKey:
        try:
            return self.unwrap_padded(blob, spec, options, public)
        except cf.DecryptionFailed:
            self._services.require_pkcs8("unwrap", spec)
            raise

    def unwrap_oaep(
        self, blob: bytes, spec: cf.KeySpec, options: KeyOptions, mechanism: cf.OAEP
    ) -> ProviderKey:
        return self._unwrap(rsa_padding(mechanism), blob, spec, options)

    def _unwrap(self, *arguments: Any) -> "TokenKey":
        key = TokenKey(self._services, self._services.factory.unwrap(self._private, *arguments))
        self._services.require_can_leave(key)
        return key

    def export(self) -> Any:
        names = list(self._family.secret_attributes)
        secret = self._store.read(self.parts.main.reference, names)
        if all(map(secret.get, names)):
            return self._family.private_key(self.spec, secret)
        # NSS shows no stored key's value, whatever its attributes allow, but it does wrap it.
        return self.export_by_wrapping()

    def export_by_wrapping(self) -> Any:
        value, mechanism = os.urandom(32), self._services.padded_key_wrap()
        parts = self._services.factory.create(cf.AES(256), KeyOptions(id=os.urandom(16)), value)
        wrapping_key = TokenKey(self._services, parts)
        try:
            plain = aes_key_unwrap_with_padding(value, wrapping_key.wrap_with(mechanism, self))
            # SoftHSM fills PKCS#8 with zeros to a multiple of 8 bytes.
            return plain if self._family.secret else load_key(plain[: peek(plain)])
        except (InvalidUnwrap, ValueError):
            raise cf.Unsupported("the token gives the key only in a form of its own") from None
        finally:
            wrapping_key.destroy()

    def pkcs11_uri(self) -> str:
        main = self.parts.main
        return self._store.client.token.identity.object_uri(main.object_class, *main.name)

    def certificate_chain(self) -> list[bytes]:
        listed_at, self._listed_at = self._listed_at, None  # a second reading may come much later
        return self._services.chains.read(self.parts, listed_at) if self.options.persistent else []

    def set_certificate_chain(self, chain: list[bytes]) -> None:
        self._change(partial(certificates.replace_chain, self._store, self.parts, chain))
        self.parts.had_certificate = False

    def set_label(self, label: str) -> None:
        self._change(partial(self._rename, label), label)

    def destroy(self) -> None:
        """If the token is lost between the steps, calling this again finishes the job."""
        self._change(self._destroy)

    def _require_same_key(self) -> None:
        """Raise if another process has replaced the key, on a card that reuses a key's place."""
        if self._checked_against and not self._family.is_private_half(self._private, self.public):
            raise cf.KeyNotFound(
                "another program has put another key in this one's place on the card",
                hint="close all engines on the card, and open one again",
            )

    def _change(self, work: Callable[[], None], new_label: str | None = None) -> None:
        """Make sure that the key is still there, and do the work under a claim on its names."""
        with suppress(cf.KeyNotFound) if self._destroying else nullcontext():
            self._store.read(self.parts.main.reference, [Attribute.CLASS])
        if not self._destroying:
            self._require_same_key()
        options = self.options
        names = names_of(options.label, options.id) | names_of(new_label, options.id)
        if Quirk.MERGES_CERTIFICATES in self._store.client.quirks:
            names.add("shared issuers")
        self._store.change(work, names if options.persistent else set())

    def _rename(self, label: str) -> None:
        """Rename the main object last, so that its old label finds it until all else is done."""
        store, main, objects = self._store, self.parts.main, self.parts.objects
        private: Attributes = {Attribute.CLASS: ObjectClass.PRIVATE_KEY}
        if self.public_only and store.handles(private | named(*main.name)):
            raise cf.InvalidInput("this is half of a pair", hint="rename the private key")
        for each in objects[1:]:
            store.read(each.reference, [Attribute.CLASS])  # this renews a handle that was lost
        leaves = certificates.own_leaves(store, self.parts) if self.options.persistent else []

        def write(label: str, check: bool, session: SessionHandle, number: int) -> None:
            own = [handle.number for each in objects if (handle := each.reference.handle)]
            store.require_free(session, label if check else None, None, own)
            store.client.cryptoki.write(session, number, {Attribute.LABEL: label})
            store.describe(session, number, [Attribute.TOKEN])  # a batch notes what is read

        steps = [(each.reference, each.label) for each in leaves]
        steps += [(each.reference, each.label) for each in reversed(objects)]
        is_new, done = self.options.persistent and label != self.options.label, []
        try:
            for reference, old_label in steps:
                store.client.run(partial(write, label, is_new), reference, MANAGEMENT)
                done.append((reference, old_label))
        except cf.Error:
            for reference, old_label in done:
                with suppress(cf.Error):
                    store.client.run(partial(write, old_label, False), reference, MANAGEMENT)
            raise
        for each in objects:
            each.attributes[Attribute.LABEL] = label
        self.options = self.parts.options = replace(self.options, label=label)

    def _destroy(self) -> None:
        """Remove the main object last, so that a second attempt finds the key, if that is safe.

        It is not safe if the token may refuse that last step, and leave a key without its parts.
        """
        store, main, objects = self._store, self.parts.main, self.parts.objects
        destroyable = main.attributes.get(Attribute.DESTROYABLE)
        if destroyable and main.public:  # the private object shows the public key by itself
            objects.reverse()
        steps = [partial(store.destroy, each.reference) for each in objects]
        if self.options.persistent and self._family.secret:
            forget_size = partial(store.record_size, id=main.id, spec=None)
            steps.append(partial(store.client.run, lambda it, _: forget_size(it), None, MANAGEMENT))
        elif self.options.persistent and not (self.public_only or self.parts.had_certificate):
            first = destroyable and Quirk.PUBLIC_KEY_IN_CERTIFICATE not in store.client.quirks
            remove_chain = partial(certificates.replace_stored, store, self.parts, [])
            steps.insert(0 if first else len(steps), remove_chain)
        self._destroying = True
        for step in steps:
            with suppress(cf.KeyNotFound):
                step()
        self._destroying = False


def _wrapped_size(wrapping: cf.KeySpec, wrapped: cf.KeySpec) -> int | None:
    """Return how many bytes a wrapped key must have. A private key's size is not known."""
    if isinstance(wrapping, cf.RSA):
        return -(-wrapping.bits // 8)
    return -(-wrapped.bits // 64) * 8 + 8 if isinstance(wrapped, cf.AES | cf.HMACKey) else None
