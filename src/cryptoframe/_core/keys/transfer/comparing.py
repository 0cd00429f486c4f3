"""Finding out whether two keys are the same, by using them, since their values cannot be read."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

from ...._algorithms.aes import AES, BLOCK_BYTES, CBC, CTR, GCM, GCM_NONCE_BYTES
from ...._algorithms.base import Mechanism
from ...._errors import DecryptionFailed, InvalidSignature, PermissionDenied, Unsupported
from ... import operations as ops
from ...backends.interface import AnyBackend
from ...key_state import KeyState, KeyTemplate
from .wrapping import common_mechanism, destroyed_after, temporary_key, unwrap_new, wrap

_Use = Callable[[AnyBackend, KeyState], bytes]
_SAMPLE = AES(8 * BLOCK_BYTES)


class Comparison:
    """Tests whether other keys have the same material as one key."""

    def __init__(self, backend: AnyBackend, key: KeyState) -> None:
        self._key = key
        self._own_output = cache(lambda use: _output(use, backend, key))
        data, block = os.urandom(BLOCK_BYTES), os.urandom(BLOCK_BYTES)
        self._gcm, cbc = GCM(nonce=block[:GCM_NONCE_BYTES]), CBC(block, padding=False)
        self._uses: list[_Use] = [
            partial(_run, ops.ENCRYPT, self._gcm, data),
            partial(_run, ops.ENCRYPT, cbc, data),
            partial(_run, ops.DECRYPT, cbc, data),
            partial(_run, ops.DECRYPT, CTR(block), data),
            partial(_run, ops.SIGN, None, data),
            partial(_wrap_value, data),
        ]
        if key.family.secret:  # Its engine may be away by the time that it is compared.
            any(map(self._own_output, self._uses))

    def matches(self, backend: AnyBackend, other: KeyState) -> bool | None:
        """Return None if the engines and the keys' usage allow no test."""
        key = self._key
        if other.spec != key.spec:
            return False
        if not key.family.secret:
            return other.public == key.public if key.public and other.public else None
        for use in self._uses:
            if (own := self._own_output(use)) and (theirs := _output(use, backend, other)):
                return own == theirs
        # The other key may be able only to undo what this one does, which checks its value too.
        decrypt = partial(_run, ops.DECRYPT, self._gcm)
        for use, undo in (self._uses[0], decrypt), (self._uses[-1], partial(_unwrap_value, None)):
            try:
                if (own := self._own_output(use)) and _output(partial(undo, own), backend, other):
                    return True
            except DecryptionFailed:
                return False
        return None


def halves_match(backend: AnyBackend, key: KeyState) -> bool:
    """Use a private key once, and check the result with its public half."""
    data = os.urandom(BLOCK_BYTES)

    def mechanism_for(private: ops.AnyOperation, public: ops.AnyOperation) -> Mechanism | None:
        return common_mechanism((backend, private, key), (backend, public, key))

    try:
        if "sign" in key.usage:
            mechanism = mechanism_for(ops.SIGN, ops.VERIFY)
            signature = _run(ops.TRIAL_SIGN, mechanism, data, backend, key)
            backend.route(ops.VERIFY, key, mechanism).run((signature, data), mechanism)
            return True
        if "exchange" in key.usage:
            secret, ephemeral = key.family.ephemeral_exchange(key.public)
            return backend.route(ops.EXCHANGE, key, None).run(ephemeral, None) == secret
        if "decapsulate" in key.usage:
            secret, ciphertext = backend.route(ops.ENCAPSULATE, key, None).run(None, None)
            return backend.route(ops.DECAPSULATE, key, None).run(ciphertext, None) == secret
        if "decrypt" in key.usage:
            oaep = mechanism_for(ops.DECRYPT, ops.ENCRYPT)
            ciphertext = _run(ops.ENCRYPT, oaep, data, backend, key)
            return _run(ops.DECRYPT, oaep, ciphertext, backend, key) == data
        oaep = mechanism_for(ops.UNWRAP, ops.WRAP)
        with temporary_key(backend, _SAMPLE, beside=key, wrappable=True) as sample:
            return bool(_unwrap_value(oaep, wrap(backend, key, sample, oaep), backend, key))
    except (InvalidSignature, DecryptionFailed):
        return False


def _output(use: _Use, backend: AnyBackend, key: KeyState) -> bytes | None:
    with suppress(Unsupported, PermissionDenied):
        return use(backend, key)
    return None


def _run(
    operation: ops.Operation[bytes, bytes],
    mechanism: Mechanism | None,
    data: bytes,
    backend: AnyBackend,
    key: KeyState,
) -> bytes:
    route = backend.route(operation, key, mechanism)
    return route.run(data, route.mechanism_for(mechanism))


def _wrap_value(value: bytes, backend: AnyBackend, key: KeyState) -> bytes:
    backend.route(ops.WRAP, key, None)
    with temporary_key(backend, _SAMPLE, value, beside=key, extractable=True) as sample:
        return wrap(backend, key, sample)


def _unwrap_value(oaep: Mechanism | None, blob: bytes, backend: AnyBackend, key: KeyState) -> bytes:
    """Return the blob if the key unwraps it."""
    sample = unwrap_new(backend, key, blob, KeyTemplate.unlisted(_SAMPLE), oaep)
    with destroyed_after(backend, sample):
        return blob
