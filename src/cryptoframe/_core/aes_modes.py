"""The parts of the AES modes that need no key: padding, whole blocks, GCM's nonce, and sizes.

Doing these once, above the providers, gives every engine the same bytes and the same refusals.
"""

import math
import os
from collections.abc import Callable

from cryptography.hazmat.primitives.padding import PKCS7

from .._algorithms.aes import BLOCK_BYTES, CBC, GCM, GCM_NONCE_BYTES, GCM_TAG_BYTES
from .._algorithms.base import KeySpec, Mechanism, SecretKeySpec
from .._errors import DecryptionFailed, Error, InvalidInput
from .._util.arguments import MAX_CALL_BYTES
from ..provider import ProviderKey, ProviderStream

MAX_CIPHERTEXT_BYTES = MAX_CALL_BYTES + GCM_NONCE_BYTES + GCM_TAG_BYTES

_WRAP_BLOCK_BYTES = 8
_MAX_WRAPPED_BYTES = 1 << 16
_PKCS7 = PKCS7(BLOCK_BYTES * 8)


def encrypt(key: ProviderKey, data: bytes, mechanism: Mechanism | None) -> bytes:
    if type(mechanism) is CBC:
        if mechanism.padding:
            padder = _PKCS7.padder()
            return key.encrypt(padder.update(data) + padder.finalize(), _unpadded(mechanism))
        if len(data) % BLOCK_BYTES:
            raise _not_whole_blocks()
    elif type(mechanism) is GCM and mechanism.nonce is None:
        return key.encrypt_with_new_nonce(data, mechanism.aad)
    return key.encrypt(data, mechanism)


def decrypt(key: ProviderKey, data: bytes, mechanism: Mechanism | None) -> bytes:
    if type(mechanism) is CBC:
        if len(data) % BLOCK_BYTES:
            raise DecryptionFailed
        if mechanism.padding:
            unpadder = _PKCS7.unpadder()
            plaintext = unpadder.update(key.decrypt(data, _unpadded(mechanism)))
            return plaintext + _last_unpadded(unpadder)
    elif type(mechanism) is GCM:
        if len(data) < GCM_TAG_BYTES + (0 if mechanism.nonce else GCM_NONCE_BYTES):
            raise DecryptionFailed
        if mechanism.nonce is None:
            mechanism = GCM(nonce=data[:GCM_NONCE_BYTES], aad=mechanism.aad)
            data = data[GCM_NONCE_BYTES:]
    return key.decrypt(data, mechanism)


def encryptor(key: ProviderKey, mechanism: Mechanism | None) -> ProviderStream:
    if type(mechanism) is CBC:
        blocks = _WholeBlocks(key.encryptor(_unpadded(mechanism)), _not_whole_blocks)
        return _Padding(blocks) if mechanism.padding else blocks
    if type(mechanism) is GCM:
        drawn = b"" if mechanism.nonce else os.urandom(GCM_NONCE_BYTES)
        cipher = key.encryptor(GCM(nonce=mechanism.nonce or drawn, aad=mechanism.aad))
        return _GcmEncryptor(cipher, drawn)
    return key.encryptor(mechanism)


def decryptor(key: ProviderKey, mechanism: Mechanism | None) -> ProviderStream:
    if type(mechanism) is CBC:
        cipher = _WholeBlocks(key.decryptor(_unpadded(mechanism)), DecryptionFailed)
        return _Unpadding(cipher) if mechanism.padding else cipher
    if type(mechanism) is GCM:
        return _GcmDecryptor(key, mechanism)
    return key.decryptor(mechanism)


def require_key_wrap_size(spec: KeySpec) -> None:
    # Tokens would pad any other size with zeros, and so hand back a different key.
    if isinstance(spec, SecretKeySpec) and (spec.bits < 128 or spec.bits % 64):
        problem = f"RFC 3394 wraps keys of 128 bits or more in steps of 64, not {spec}"
        raise InvalidInput(problem, hint="use the mechanism KWP()")


def could_hold(blob: bytes, spec: KeySpec) -> bool:
    """Say whether a wrapped key of the spec can be of this length."""
    if isinstance(spec, SecretKeySpec):
        return len(blob) == (math.ceil(spec.bits / 64) + 1) * _WRAP_BLOCK_BYTES
    return (
        2 * _WRAP_BLOCK_BYTES < len(blob) <= _MAX_WRAPPED_BYTES
        and not len(blob) % _WRAP_BLOCK_BYTES
    )


def close_cipher(cipher: ProviderStream) -> None:
    if hasattr(cipher, "close"):
        cipher.close()


class _Layer:
    def __init__(self, cipher: ProviderStream) -> None:
        self._cipher = cipher

    def close(self) -> None:
        close_cipher(self._cipher)


class _WholeBlocks(_Layer):
    def __init__(self, cipher: ProviderStream, on_leftover: Callable[[], Error]) -> None:
        super().__init__(cipher)
        self._on_leftover = on_leftover
        self._leftover = b""

    def update(self, data: bytes) -> bytes:
        if self._leftover or len(data) % BLOCK_BYTES:
            data = self._leftover + data
            whole = len(data) - len(data) % BLOCK_BYTES
            data, self._leftover = data[:whole], data[whole:]
        return self._cipher.update(data)

    def finalize(self) -> bytes:
        if self._leftover:
            raise self._on_leftover()
        return self._cipher.finalize()


class _Padding(_Layer):
    def __init__(self, cipher: ProviderStream) -> None:
        super().__init__(cipher)
        self._padder = _PKCS7.padder()

    def update(self, data: bytes) -> bytes:
        return self._cipher.update(self._padder.update(data))

    def finalize(self) -> bytes:
        return self._cipher.update(self._padder.finalize()) + self._cipher.finalize()


class _Unpadding(_Layer):
    def __init__(self, cipher: ProviderStream) -> None:
        super().__init__(cipher)
        self._unpadder = _PKCS7.unpadder()

    def update(self, data: bytes) -> bytes:
        return self._unpadder.update(self._cipher.update(data))

    def finalize(self) -> bytes:
        return self._unpadder.update(self._cipher.finalize()) + _last_unpadded(self._unpadder)


class _GcmEncryptor(_Layer):
    """Stops at the size that a decryptor takes, so that nothing is written that cannot be read."""

    def __init__(self, cipher: ProviderStream, prefix: bytes) -> None:
        super().__init__(cipher)
        self._prefix = prefix
        self._room = MAX_CALL_BYTES

    def update(self, data: bytes) -> bytes:
        if len(data) > self._room:
            raise _gcm_too_long()
        self._room -= len(data)
        prefix, self._prefix = self._prefix, b""
        return prefix + self._cipher.update(data)

    def finalize(self) -> bytes:
        return self._prefix + self._cipher.finalize()


class _GcmDecryptor:
    """Gathers the whole message, since no plaintext may be released before its tag is checked."""

    def __init__(self, key: ProviderKey, mechanism: GCM) -> None:
        self._key = key
        self._mechanism = mechanism
        self._gathered = bytearray()

    def update(self, data: bytes) -> bytes:
        if len(self._gathered) + len(data) > MAX_CIPHERTEXT_BYTES:
            raise _gcm_too_long()
        self._gathered += data
        return b""

    def finalize(self) -> bytes:
        message, self._gathered = bytes(self._gathered), bytearray()
        return decrypt(self._key, message, self._mechanism)


def _unpadded(mechanism: CBC) -> CBC:
    return CBC(mechanism.iv, padding=False)


def _last_unpadded(unpadder: ProviderStream) -> bytes:
    try:
        return unpadder.finalize()
    except ValueError:
        raise DecryptionFailed from None


def _not_whole_blocks() -> InvalidInput:
    return InvalidInput(f"CBC without padding takes a multiple of {BLOCK_BYTES} bytes")


def _gcm_too_long() -> InvalidInput:
    return InvalidInput(f"the limit of a GCM message is {MAX_CALL_BYTES:,} bytes; split it")
