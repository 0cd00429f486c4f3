"""Key pairs and public keys. pyca gives the keys of every family the same methods."""

import hashlib
from itertools import repeat
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec

import cryptoframe as cf
from cryptoframe._concurrency import openssl_lock
from cryptoframe.provider import (
    KeyOptions,
    ProviderKey,
    is_valid_signature,
    raised_by_signal_handler,
    signing_arguments,
)

from .._common.host_mechanisms import encryption_padding
from ._key import SoftwareKey


class SoftwareKeyPair(SoftwareKey):
    """pyca's private and public keys, or a public key alone."""

    public: Any
    _exchange_arguments: tuple[object, ...] = ()
    _last_verified: tuple[cf.Mechanism | None, tuple[Any, ...]] = None, ()

    def _prepare(self, material: Any) -> None:
        self.public_only = not hasattr(material, "private_bytes")
        self.public = material if self.public_only else material.public_key()

    def sign(self, message: bytes, mechanism: cf.Mechanism, prehashed: bool = False) -> bytes:
        with openssl_lock.shared():
            signature: bytes = self.export().sign(message, *signing_arguments(mechanism, prehashed))
        return signature

    def sign_digest(self, digest: bytes, mechanism: cf.Mechanism) -> bytes:
        if not isinstance(mechanism, cf.PureMLDSA):
            return self.sign(digest, mechanism, prehashed=True)
        with openssl_lock.shared():
            return bytes(self.export().sign_mu(digest))

    def verify(self, signature: bytes, message: bytes, mechanism: cf.Mechanism) -> None:
        last = self._last_verified  # A look-up on each call would slow RSA's verification by 5%.
        if last[0] is not mechanism:
            last = self._last_verified = mechanism, signing_arguments(mechanism)
        try:
            self.public.verify(signature, message, *last[1])
        except InvalidSignature:
            raise cf.InvalidSignature from None

    def verify_digest(self, signature: bytes, digest: bytes, mechanism: cf.Mechanism) -> None:
        if not is_valid_signature(self.public, signature, digest, mechanism, True):
            raise cf.InvalidSignature

    def encrypt(self, plaintext: bytes, mechanism: cf.OAEP | cf.PKCS1v15) -> bytes:
        with openssl_lock.shared():
            return bytes(self.public.encrypt(plaintext, encryption_padding(mechanism)))

    def decrypt(self, ciphertext: bytes, mechanism: cf.OAEP | cf.PKCS1v15) -> bytes:
        try:
            with openssl_lock.shared():
                return bytes(self.export().decrypt(ciphertext, encryption_padding(mechanism)))
        except ValueError as error:
            if raised_by_signal_handler(error):
                raise
            raise cf.DecryptionFailed from None

    def wrap_oaep(self, key: ProviderKey, mechanism: cf.OAEP) -> bytes:
        assert isinstance(key, SoftwareKey)
        return self.encrypt(key.export(), mechanism)

    def unwrap_oaep(
        self, blob: bytes, spec: cf.KeySpec, options: KeyOptions, mechanism: cf.OAEP
    ) -> ProviderKey:
        return self._create_secret(spec, self.decrypt(blob, mechanism), options)

    def exchange(self, peer: Any) -> bytes:
        try:
            if type(self.spec) is cf.X25519:  # pyca holds the GIL, so `fork` need not wait.
                secret: bytes = self.export().exchange(peer)
            else:
                with openssl_lock.shared():
                    secret = self.export().exchange(*self._exchange_arguments, peer)
        except ValueError as error:
            if raised_by_signal_handler(error):
                raise
            raise cf.InvalidInput("the peer's key is outside the group, or of low order") from None
        return secret

    # pyca holds the GIL throughout ML-KEM, so `fork` need not wait for these two.

    def encapsulate(self) -> tuple[bytes, bytes]:
        secret, ciphertext = self.public.encapsulate()
        return secret, ciphertext

    def decapsulate(self, ciphertext: bytes) -> bytes:
        return bytes(self.export().decapsulate(ciphertext))


class SoftwareEcKey(SoftwareKeyPair):
    _exchange_arguments = (ec.ECDH(),)

    def sign_batch(self, messages: list[bytes], mechanism: cf.ECDSA) -> list[bytes]:
        """Run little Python between signatures, so that threads seldom wait for the GIL."""
        hash = getattr(hashlib, mechanism.hash or "")
        digests = [hash(message).digest() for message in messages]
        [algorithm] = signing_arguments(mechanism, prehashed=True)
        with openssl_lock.shared():
            return list(map(self.export().sign, digests, repeat(algorithm)))
