"""The methods that two kinds of key share: private and secret keys both sign, for example."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..._algorithms.base import Mechanism
from ..._errors import InvalidSignature
from ..._util.arguments import MAX_CALL_BYTES, as_bytes
from .. import operations as ops
from ..aes_modes import MAX_CIPHERTEXT_BYTES
from ..backends.routes import Route
from ..calls.events import reported
from ..signatures import SignedMessage
from .base import Key

if TYPE_CHECKING:
    from typing_extensions import Buffer


class Signer(Key):
    @reported("sign")
    def sign(self, message: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """Return a signature or MAC that every engine, and OpenSSL, accepts."""
        route = self._route(ops.SIGN, mechanism)
        if type(message) is not bytes or len(message) > MAX_CALL_BYTES:
            message = as_message(message)
        return route.run(message, route.mechanism_for(mechanism))

    @reported("sign")
    async def sign_async(self, message: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """As `sign`, without blocking asyncio's loop. Calls that overlap fill the engine."""
        data = as_message(message)
        route = await self._route_async(ops.SIGN_MANY, mechanism)
        return await self._backend.async_calls.batched(route, data, route.mechanism_for(mechanism))


class Verifier(Key):
    @reported("verify")
    def verify(
        self, signature: Buffer, message: Buffer, mechanism: Mechanism | None = None
    ) -> None:
        """Return None, or raise `InvalidSignature`. A truncated MAC is invalid."""
        route = self._route(ops.VERIFY, mechanism)
        if type(signature) is not bytes:
            signature = as_bytes(signature, "signature")
        if type(message) is not bytes or len(message) > MAX_CALL_BYTES:
            message = as_message(message)
        try:
            route.run(signature, message, route.mechanism_for(mechanism))
        except InvalidSignature as error:
            raise self._with_hint(error) from None

    @reported("verify")
    async def verify_async(
        self, signature: Buffer, message: Buffer, mechanism: Mechanism | None = None
    ) -> None:
        """As `verify`, without blocking asyncio's loop."""
        pair = as_signed_message((signature, message))
        route = await self._route_async(ops.VERIFY_MANY, mechanism)
        if not await self._backend.async_calls.batched(route, pair, route.mechanism_for(mechanism)):
            raise self._backend.translate("verify", self._with_hint(InvalidSignature()))

    def _with_hint(self, error: InvalidSignature) -> InvalidSignature:
        """Add the key's own advice, which a metaslot's copy of the public key does not have."""
        hint = self._key.verify_hint
        return InvalidSignature(error.problem, hint=hint) if hint else error


class Encrypter(Key):
    _always_fits = 0
    """A length of plaintext that is within the limit under any mechanism."""

    @reported("encrypt")
    def encrypt(self, plaintext: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """Encrypt in one call. By default AES gives a fresh nonce, GCM's ciphertext and its tag.

        RSA encrypts one block, so its plaintext must be short: a key, not a document.
        """
        route = self._route(ops.ENCRYPT, mechanism)
        # A small AES call is so quick that a needless function call would show.
        if type(plaintext) is not bytes or len(plaintext) > self._always_fits:
            plaintext = self._as_plaintext(plaintext, route)
        return route.run(plaintext, mechanism or route.mechanism)

    @reported("encrypt")
    async def encrypt_async(self, plaintext: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """As `encrypt`, without blocking asyncio's loop."""
        data = as_bytes(plaintext, "plaintext", MAX_CALL_BYTES)
        route = await self._route_async(ops.ENCRYPT, mechanism)
        return await self._run_async(ops.ENCRYPT, self._as_plaintext(data, route), mechanism)

    def _as_plaintext(self, plaintext: Buffer, route: Route[bytes, bytes, Any]) -> bytes:
        key = self._key
        limit = key.family.plaintext_limit(key.spec, route.mechanism)
        limit = MAX_CALL_BYTES if limit is None else limit
        return as_bytes(plaintext, f"plaintext for {key.spec}", limit)


class Decrypter(Key):
    @reported("decrypt")
    def decrypt(self, ciphertext: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """Return the plaintext, or raise `DecryptionFailed`.

        RSA with PKCS#1 v1.5 may return unrelated bytes instead of raising.
        """
        route = self._route(ops.DECRYPT, mechanism)
        data = as_bytes(ciphertext, "ciphertext", MAX_CIPHERTEXT_BYTES)
        return route.run(data, route.mechanism_for(mechanism))

    @reported("decrypt")
    async def decrypt_async(self, ciphertext: Buffer, mechanism: Mechanism | None = None) -> bytes:
        """As `decrypt`, without blocking asyncio's loop."""
        data = as_bytes(ciphertext, "ciphertext", MAX_CIPHERTEXT_BYTES)
        return await self._run_async(ops.DECRYPT, data, mechanism)


def as_message(message: Buffer) -> bytes:
    if type(message) is bytes and len(message) <= MAX_CALL_BYTES:
        return message
    return as_bytes(message, "message", MAX_CALL_BYTES)


def as_signed_message(pair: tuple[Buffer, Buffer]) -> SignedMessage:
    if not isinstance(pair, (tuple, list)) or len(pair) != 2:
        raise TypeError("pairs must hold (signature, message) pairs")
    return as_bytes(pair[0], "signature"), as_message(pair[1])
