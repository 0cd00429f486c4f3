"""A ring's messages, as docs/guide/key-rings.md specifies them, and their data keys."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from os import urandom
from time import monotonic
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from .. import _data_keys as data_keys
from .._algorithms.rsa import OAEP, RSA
from .._concurrency import Lock, SharedCalls, reset_after_fork
from .._errors import InvalidInput, Unsupported, decryption_failed
from .._util.arguments import MAX_CALL_BYTES, Buffer, as_bytes
from .view import View

_MAGIC, _FORMAT = b"cfr", 1
_FIELDS = struct.Struct(">3sBIBH")  # the magic, format, version, method and wrapped key's length
_WRAPPED_LENGTH, _NONCE_BYTES = slice(9, 11), 12
_MAX_MESSAGES = 1 << 20  # for each data key; with random nonces, GCM allows 2**32
_MAX_DATA_KEYS, _MAX_BLOB_BYTES = 4096, 2 * MAX_CALL_BYTES - 1


@dataclass(slots=True)
class _DataKey:
    version: int
    header: bytes
    cipher: AESGCM
    expires: float
    messages: int = 0


class _Cache:
    def reset(self) -> None:
        # Every key is filed under its header, and the key that encrypts under its version too.
        self.keys: dict[int | bytes, _DataKey] = {}
        self.lock = Lock()


class Envelope:
    """The part of a key ring that encrypts and decrypts."""

    def __init__(self, view: View, mechanism: OAEP | None) -> None:
        self._view, self._seconds, self._mechanism = view, view.cache_seconds, mechanism
        self._calls, self._cache, self._backend = SharedCalls(), _Cache(), view.backend
        self._cache.reset()
        reset_after_fork(self._cache)

    def encrypt(self, plaintext: Buffer, context: Buffer = b"") -> bytes:
        """Return a message that holds up to 1 GiB. `decrypt` needs the same `context` again."""
        if type(plaintext) is not bytes or len(plaintext) > MAX_CALL_BYTES:
            plaintext = as_bytes(plaintext, "plaintext", MAX_CALL_BYTES)
        if type(context) is not bytes or len(context) > MAX_CALL_BYTES:
            context = as_bytes(context, "context", MAX_CALL_BYTES)
        ring, now = self._view.snapshot, monotonic()
        key = self._cache.keys.get(ring.current)
        if key is None or now >= key.expires or now >= ring.refresh_at or self._backend.closed:
            key = self._obtain(self._view.fresh().current, self._generate)
        key.messages += 1
        if key.messages >= _MAX_MESSAGES:
            key.expires = 0.0
        header, nonce = key.header, urandom(_NONCE_BYTES)
        return header + nonce + key.cipher.encrypt(nonce, plaintext, header + context)

    def decrypt(self, blob: Buffer, context: Buffer = b"") -> bytes:
        """Return the plaintext of a message from `encrypt`.

        Raises:
            DecryptionFailed: The message was altered, or has another context.
            KeyNotFound: The message's version has been retired.
        """
        blob = as_bytes(blob, "blob", _MAX_BLOB_BYTES)
        context = as_bytes(context, "context", MAX_CALL_BYTES)
        ring, now = self._view.snapshot, monotonic()
        end = _FIELDS.size + int.from_bytes(blob[_WRAPPED_LENGTH])
        key, body = self._cache.keys.get(header := blob[:end]), end + _NONCE_BYTES
        stale = now >= ring.refresh_at or self._backend.closed
        if key is None or now >= key.expires or stale or key.version not in ring.keys:
            self._view.key(self.version_of(header), header)  # This refuses a retired version.
            key = self._obtain(header, self._unwrap)
        try:
            return key.cipher.decrypt(blob[end:body], blob[body:], header + context)
        except (InvalidTag, ValueError):  # the latter is for a message cut off within its nonce
            raise decryption_failed() from None

    @staticmethod
    def version_of(blob: Buffer) -> int:
        """Return the version that a message needs, or raise `InvalidInput`. No engine is asked."""
        if len(blob := as_bytes(blob, "blob")) < _FIELDS.size or not blob.startswith(_MAGIC):
            raise InvalidInput("the data is not a message that a key ring encrypted")
        _, format, version, _, _ = _FIELDS.unpack_from(blob)
        if format != _FORMAT:
            raise Unsupported(f"the message is in format {format}, which needs a later release")
        return int(version)

    def _generate(self, version: int) -> tuple[bytes, bytes]:
        key, value = self._view.key(version, b""), AESGCM.generate_key(256)
        mechanism = self._mechanism if isinstance(key.spec, RSA) else None
        method, wrapped = data_keys.wrap(key, value, mechanism)
        return _FIELDS.pack(_MAGIC, _FORMAT, version, method, len(wrapped)) + wrapped, value

    def _unwrap(self, header: bytes) -> tuple[bytes, bytes]:
        _, _, version, method, _ = _FIELDS.unpack_from(header)
        key = self._view.key(version, header)
        return header, data_keys.unwrap(key, method, header[_FIELDS.size :])

    def _obtain(self, name: int | bytes, make: Callable[[Any], tuple[bytes, bytes]]) -> _DataKey:
        """Get a header and its data key from `make`, once for all the threads that need it."""

        def find_or_make() -> _DataKey:
            if (key := self._cache.keys.get(name)) and monotonic() < key.expires:
                return key
            (header, value), now = make(name), monotonic()
            key = _DataKey(self.version_of(header), header, AESGCM(value), now + self._seconds)
            with self._cache.lock:
                known: dict[int | bytes, _DataKey] = {**self._cache.keys, name: key, header: key}
                alive = [entry for entry in known.items() if now < entry[1].expires]
                self._cache.keys = dict(alive[-_MAX_DATA_KEYS:])
            return key

        return self._calls.share(name, find_or_make) if self._seconds else find_or_make()
