"""The methods that two kinds of key share: private and secret keys both sign, for example."""

from collections.abc import Iterable, Iterator

from ..._algorithms.base import Mechanism
from ..._errors import InvalidSignature
from ..._util.arguments import MAX_CALL_BYTES, Buffer, as_bytes
from .. import operations as ops
from ..signatures import SignedMessage
from .base import Key


class SigningKey(Key):
    def sign(self, message: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """Return a signature or MAC of the message, which every engine and OpenSSL accept.

        Args:
            message: At most 1 GiB.
            mechanism: Such as `ECDSA("sha384")` or `HMAC("sha512")`. Each key has a safe default.
        """
        return self._run(ops.SIGN, message, mechanism)

    async def sign_async(self, message: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """Do what `sign` does without blocking asyncio's loop. Concurrent calls fill the engine."""
        with self._reporting("sign"):
            message = as_bytes(message, "message", MAX_CALL_BYTES)
            return bytes(await self._run_batched(ops.SIGN_MANY, message, mechanism))


class VerifyingKey(Key):
    def verify(
        self, signature: Buffer, message: Buffer, mechanism: Mechanism | None = None
    ) -> None:
        """Check a signature or MAC, and return None if it is valid.

        Args:
            signature: What `sign` returned. A truncated MAC is invalid.
            message: The message that was signed.
            mechanism: The mechanism that it was signed with, if that was not the default.

        Raises:
            InvalidSignature: The signature does not match the key, message and mechanism.
        """
        self._run(ops.VERIFY, (signature, message), mechanism, as_signed_message)

    async def verify_async(
        self, signature: Buffer, message: Buffer, mechanism: Mechanism | None = None
    ) -> None:
        """Do what `verify` does without blocking asyncio's loop."""
        with self._reporting("verify"):
            pair = as_signed_message((signature, message))
            if not await self._run_batched(ops.VERIFY_MANY, pair, mechanism):
                invalid = InvalidSignature("", hint=self._key.verify_hint)
                raise self._backend.translate("verify", invalid)


class EncryptingKey(Key):
    def encrypt(self, plaintext: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """Encrypt with an RSA public key or an AES key, and return the ciphertext.

        Args:
            plaintext: At most 1 GiB for AES. RSA takes less than one block, such as a key.
            mechanism: The default is `OAEP()` for RSA. For AES it is `GCM()`, or `Opaque()` in a
                service that has nothing else. `GCM()` gives a new nonce, the ciphertext and a tag.

        Raises:
            InvalidInput: The plaintext is too long, or is not whole blocks for unpadded CBC.
        """
        return self._run(ops.ENCRYPT, plaintext, mechanism)

    async def encrypt_async(self, plaintext: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """Do what `encrypt` does without blocking asyncio's loop."""
        return await self._run_async(ops.ENCRYPT, plaintext, mechanism)


class DecryptingKey(Key):
    def decrypt(self, ciphertext: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """Return the plaintext.

        Args:
            ciphertext: What `encrypt` returned.
            mechanism: The mechanism that it was encrypted with, if that was not the default.

        Raises:
            DecryptionFailed: The key or mechanism is wrong, or the data was altered. CBC, CTR and
                RSA with PKCS#1 v1.5 may return unrelated bytes instead.
        """
        return self._run(ops.DECRYPT, ciphertext, mechanism)

    async def decrypt_async(self, ciphertext: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """Do what `decrypt` does without blocking asyncio's loop."""
        return await self._run_async(ops.DECRYPT, ciphertext, mechanism)


def as_messages(messages: Iterable[Buffer]) -> Iterator[bytes]:
    """Copy each message as it is read, since a generator may fill one buffer again and again."""
    for message in messages:
        if type(message) is not bytes or len(message) > MAX_CALL_BYTES:
            message = as_bytes(message, "message", MAX_CALL_BYTES)
        yield message


def as_signed_message(pair: tuple[Buffer, Buffer]) -> SignedMessage:
    if not isinstance(pair, (tuple, list)) or len(pair) != 2:
        raise TypeError("pairs must hold (signature, message) pairs")
    signature, message = pair
    if type(signature) is bytes and type(message) is bytes and len(message) <= MAX_CALL_BYTES:
        return signature, message
    return as_bytes(signature, "signature"), as_bytes(message, "message", MAX_CALL_BYTES)
