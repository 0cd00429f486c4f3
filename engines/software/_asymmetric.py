"""RSA, DSA, EC, Ed25519 and DH keys."""

from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec

import cryptoframe as cf
from cryptoframe.provider import KeyOptions, spec_of

from .._common.fork import ForkGate
from .._common.host_mechanisms import encryption_padding, signing_arguments
from ._key import HostKey

# With the GIL released, OpenSSL holds locks for RSA's blinding and for its random generator.
openssl = ForkGate()


class AsymmetricKey(HostKey):
    def __init__(self, key: Any, options: KeyOptions) -> None:
        public_only = not hasattr(key, "private_bytes")
        self._private: Any = None if public_only else key
        self._public: Any = key if public_only else key.public_key()
        self._last_verified: tuple[Any, bool, tuple[Any, ...]] = None, False, ()
        super().__init__(spec_of(key), options, self._public, public_only=public_only)

    def sign(self, message: bytes, mechanism: Any, prehashed: bool = False) -> bytes:
        with openssl:
            signature: bytes = self._private.sign(message, *signing_arguments(mechanism, prehashed))
        return signature

    def sign_digest(self, digest: bytes, mechanism: Any) -> bytes:
        return self.sign(digest, mechanism, prehashed=True)

    def verify(
        self, signature: bytes, message: bytes, mechanism: Any, prehashed: bool = False
    ) -> None:
        last = self._last_verified  # hashing the mechanism is a twentieth of a verification
        if last[0] is not mechanism or last[1] is not prehashed:
            last = self._last_verified = (
                mechanism,
                prehashed,
                signing_arguments(mechanism, prehashed),
            )
        try:
            self._public.verify(signature, message, *last[2])
        except InvalidSignature:
            raise cf.InvalidSignature from None

    def verify_digest(self, signature: bytes, digest: bytes, mechanism: Any) -> None:
        self.verify(signature, digest, mechanism, prehashed=True)

    def encrypt(self, plaintext: bytes, mechanism: Any) -> bytes:
        with openssl:
            ciphertext: bytes = self._public.encrypt(plaintext, encryption_padding(mechanism))
        return ciphertext

    def decrypt(self, ciphertext: bytes, mechanism: Any) -> bytes:
        try:
            with openssl:
                plaintext: bytes = self._private.decrypt(ciphertext, encryption_padding(mechanism))
        except ValueError:
            raise cf.DecryptionFailed from None
        return plaintext

    def exchange(self, peer: Any) -> bytes:
        arguments = (ec.ECDH(), peer) if isinstance(self.spec, cf.EC) else (peer,)
        try:
            with openssl:
                secret: bytes = self._private.exchange(*arguments)
        except ValueError:
            raise cf.InvalidInput("the peer's key is not a member of the group") from None
        return secret

    def export(self) -> Any:
        return self._private

    def destroy(self) -> None:
        super().destroy()
        self._private = None
