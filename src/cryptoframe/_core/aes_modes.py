"""The parts of the AES modes that need no key: padding, whole blocks, GCM's nonce, and sizes.

Doing these once, above the providers, gives every engine the same bytes and the same refusals.
"""

import math
import os
from functools import partial

from cryptography.hazmat.primitives.padding import PKCS7

from .._algorithms.aes import BLOCK_BYTES, CBC, GCM, GCM_NONCE_BYTES, GCM_TAG_BYTES
from .._algorithms.base import KeySpec, Mechanism, SecretKeySpec
from .._errors import DecryptionFailed, InvalidInput, raised_by_signal_handler
from .._util.arguments import MAX_CALL_BYTES
from ..provider import ProviderKey, ProviderStream

MAX_CIPHERTEXT_BYTES = MAX_CALL_BYTES + GCM_NONCE_BYTES + GCM_TAG_BYTES

_WRAP_BLOCK_BYTES = 8
_MAX_WRAPPED_BYTES = 1 << 16
_PKCS7 = PKCS7(BLOCK_BYTES * 8)
_GCM_TOO_LONG = f"the limit of a GCM message is {MAX_CALL_BYTES:,} bytes; split it"


def encrypt(key: ProviderKey, data: bytes, mechanism: Mechanism | None) -> bytes:
    if type(mechanism) is GCM and mechanism.nonce is None:
        return key.encrypt_with_new_nonce(data, mechanism.aad)
    if type(mechanism) is CBC and (mechanism.padding or len(data) % BLOCK_BYTES):
        return key.encrypt(_pad(data, mechanism), _without_padding(mechanism))
    return key.encrypt(data, mechanism)


def decrypt(key: ProviderKey, data: bytes, mechanism: Mechanism | None) -> bytes:
    if type(mechanism) is GCM:
        if len(data) < GCM_TAG_BYTES + (0 if mechanism.nonce else GCM_NONCE_BYTES):
            raise DecryptionFailed
        if mechanism.nonce is None:
            mechanism = GCM(nonce=data[:GCM_NONCE_BYTES], aad=mechanism.aad)
            data = data[GCM_NONCE_BYTES:]
    elif type(mechanism) is CBC:
        if len(data) % BLOCK_BYTES:
            raise DecryptionFailed
        if mechanism.padding:
            return _unpad(key.decrypt(data, _without_padding(mechanism)))
    return key.decrypt(data, mechanism)


def encryptor(key: ProviderKey, _: None, mechanism: Mechanism | None) -> ProviderStream:
    if type(mechanism) is CBC:
        return _CbcStream(key.encryptor(_without_padding(mechanism)), mechanism, decrypts=False)
    return _GcmEncryptor(key, mechanism) if type(mechanism) is GCM else key.encryptor(mechanism)


def decryptor(key: ProviderKey, _: None, mechanism: Mechanism | None) -> ProviderStream:
    if type(mechanism) is CBC:
        return _CbcStream(key.decryptor(_without_padding(mechanism)), mechanism, decrypts=True)
    return _GcmDecryptor(key, mechanism) if type(mechanism) is GCM else key.decryptor(mechanism)


def could_hold(blob: bytes, spec: KeySpec) -> bool:
    """Return whether a wrapped key of the spec can have the blob's length."""
    if isinstance(spec, SecretKeySpec):
        return len(blob) == (math.ceil(spec.bits / 64) + 1) * _WRAP_BLOCK_BYTES
    return len(blob) in range(3 * _WRAP_BLOCK_BYTES, _MAX_WRAPPED_BYTES + 1, _WRAP_BLOCK_BYTES)


def close_cipher(cipher: ProviderStream) -> None:
    if hasattr(cipher, "close"):
        cipher.close()


class _CbcStream:
    """Gives a provider's cipher whole blocks only, and adds or removes the padding at the end."""

    def __init__(self, cipher: ProviderStream, mechanism: CBC, *, decrypts: bool) -> None:
        self._cipher, self._mechanism, self._decrypts = cipher, mechanism, decrypts
        self._unpads = decrypts and mechanism.padding
        self._leftover = b""
        self.close = partial(close_cipher, cipher)

    def update(self, data: bytes) -> bytes:
        if self._leftover or self._unpads or len(data) % BLOCK_BYTES:
            data = self._leftover + data
            # A block that may turn out to hold the padding is kept back.
            kept = len(data) % BLOCK_BYTES or (BLOCK_BYTES if self._unpads else 0)
            data, self._leftover = data[: len(data) - kept], data[len(data) - kept :]
        return self._cipher.update(data)

    def finalize(self) -> bytes:
        last = self._leftover if self._decrypts else _pad(self._leftover, self._mechanism)
        if len(last) % BLOCK_BYTES:
            raise DecryptionFailed
        output = (last and self._cipher.update(last)) + self._cipher.finalize()
        return _unpad(output) if self._unpads else output


class _GcmEncryptor:
    """Stops at the size that a decryptor takes, so that nothing is written that cannot be read."""

    def __init__(self, key: ProviderKey, mechanism: GCM) -> None:
        self._prefix = b"" if mechanism.nonce else os.urandom(GCM_NONCE_BYTES)
        self._cipher = key.encryptor(GCM(nonce=mechanism.nonce or self._prefix, aad=mechanism.aad))
        self._room = MAX_CALL_BYTES
        self.close = partial(close_cipher, self._cipher)

    def update(self, data: bytes) -> bytes:
        if len(data) > self._room:
            raise InvalidInput(_GCM_TOO_LONG)
        self._room -= len(data)
        prefix, self._prefix = self._prefix, b""
        return prefix + self._cipher.update(data)

    def finalize(self) -> bytes:
        return self._prefix + self._cipher.finalize()


class _GcmDecryptor:
    """Gathers the whole message, since no plaintext may be released before its tag is checked."""

    def __init__(self, key: ProviderKey, mechanism: GCM) -> None:
        self._key, self._mechanism, self._gathered = key, mechanism, bytearray()

    def update(self, data: bytes) -> bytes:
        if len(self._gathered) + len(data) > MAX_CIPHERTEXT_BYTES:
            raise InvalidInput(_GCM_TOO_LONG)
        self._gathered += data
        return b""

    def finalize(self) -> bytes:
        message, self._gathered = bytes(self._gathered), bytearray()
        return decrypt(self._key, message, self._mechanism)


def _without_padding(mechanism: CBC) -> CBC:
    return CBC(mechanism.iv, padding=False)


def _pad(plaintext: bytes, mechanism: CBC) -> bytes:
    """Return the plaintext as whole blocks."""
    if mechanism.padding:
        padder = _PKCS7.padder()
        return padder.update(plaintext) + padder.finalize()
    if len(plaintext) % BLOCK_BYTES:
        raise InvalidInput(f"CBC without padding takes a multiple of {BLOCK_BYTES} bytes")
    return plaintext


def _unpad(plaintext: bytes) -> bytes:
    unpadder = _PKCS7.unpadder()
    try:
        return unpadder.update(plaintext) + unpadder.finalize()
    except ValueError as error:
        raise (error if raised_by_signal_handler(error) else DecryptionFailed) from None
