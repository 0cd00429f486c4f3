"""A ring's messages, as docs/guide/key-rings.md specifies them, and their data keys."""

import os
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from .. import _data_keys as data_keys
from .._algorithms.rsa import OAEP, RSA
from .._concurrency import Lock, SharedCalls, reset_after_fork
from .._errors import InvalidInput, Unsupported, decryption_failed
from .view import View

_MAGIC, _FORMAT = b"cfr", 1
_FIELDS = struct.Struct(">3sBIBH")  # the magic, format, version, method and wrapped key's length
_NONCE_BYTES = 12
_MAX_MESSAGES = 1 << 20  # for each data key; with random nonces, GCM allows 2**32
_MAX_DATA_KEYS = 4096


def parse(blob: bytes) -> tuple[int, int, int]:
    """Return a message's version, its method of wrapping and the length of its header."""
    if len(blob) < _FIELDS.size or not blob.startswith(_MAGIC):
        raise InvalidInput("the data is not a message that a key ring encrypted")
    _, format, version, method, wrapped_bytes = _FIELDS.unpack_from(blob)
    if format != _FORMAT:
        raise Unsupported(f"the message is in format {format}; this release reads format {_FORMAT}")
    return version, method, _FIELDS.size + wrapped_bytes


@dataclass(slots=True)
class _DataKey:
    header: bytes
    cipher: AESGCM
    expires: float
    messages: int = 0


class Envelope:
    def __init__(self, view: View, cache_seconds: float, mechanism: OAEP | None) -> None:
        self._view, self._seconds, self._mechanism = view, cache_seconds, mechanism
        self._calls = SharedCalls()
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        # The key that encrypts is filed under its version too, and every key under its header.
        self._cache: dict[int | bytes, _DataKey] = {}
        self._lock = Lock()

    def encrypt(self, plaintext: bytes, context: bytes) -> bytes:
        version = self._view.fresh().current
        key = self._cached(version) or self._obtain(version, partial(self._generate, version))
        key.messages += 1
        if key.messages >= _MAX_MESSAGES:
            key.expires = 0
        nonce = os.urandom(_NONCE_BYTES)
        return key.header + nonce + key.cipher.encrypt(nonce, plaintext, key.header + context)

    def decrypt(self, blob: bytes, context: bytes) -> bytes:
        version, method, end = parse(blob)
        header, body = blob[:end], end + _NONCE_BYTES
        if not ((key := self._cached(header)) and version in self._view.fresh().keys):
            unwrap = partial(data_keys.unwrap, self._view.key(version, header), method)
            key = self._obtain(header, lambda: (header, unwrap(header[_FIELDS.size :])))
        try:
            return key.cipher.decrypt(blob[end:body], blob[body:], header + context)
        except (InvalidTag, ValueError):  # the latter is for a message cut off within its nonce
            raise decryption_failed() from None

    def _generate(self, version: int) -> tuple[bytes, bytes]:
        key, value = self._view.key(version, b""), AESGCM.generate_key(256)
        mechanism = self._mechanism if isinstance(key.spec, RSA) else None
        method, wrapped = data_keys.wrap(key, value, mechanism)
        return _FIELDS.pack(_MAGIC, _FORMAT, version, method, len(wrapped)) + wrapped, value

    def _cached(self, name: int | bytes) -> _DataKey | None:
        key = self._cache.get(name)
        return key if key and monotonic() < key.expires else None

    def _obtain(self, name: int | bytes, make: Callable[[], tuple[bytes, bytes]]) -> _DataKey:
        """Get a header and its data key from `make`, once for all the threads that need it."""

        def make_and_keep() -> _DataKey:
            header, value = make()
            key = _DataKey(header, AESGCM(value), monotonic() + self._seconds)
            with self._lock:
                now, known = monotonic(), self._cache | {name: key, header: key}
                alive = [entry for entry in known.items() if now < entry[1].expires]
                self._cache = dict(alive[-_MAX_DATA_KEYS:])
            return key

        if not self._seconds:
            return make_and_keep()
        return self._calls.share(name, lambda: self._cached(name) or make_and_keep())
