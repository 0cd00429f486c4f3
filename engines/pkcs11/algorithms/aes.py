"""AES: CBC, CTR and GCM, in one call or as a stream, key wrapping and CMAC."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import cryptoframe as cf
from cryptoframe.provider import ProviderStream, Request
from pkcs11 import KeyType, Mechanism

from ..cryptoki import Attributes, CkMechanism
from .family import CHALLENGE, SecretKeyFamily
from .key_object import KeyObject, Meter
from .signing import SignatureScheme
from .stream import TokenStream

_BLOCK_BYTES = _TAG_BYTES = 16
_NONCE_BYTES = 12
_CBC = int(Mechanism.AES_CBC)
_MODES = {cf.CBC: Mechanism.AES_CBC, cf.CTR: Mechanism.AES_CTR, cf.GCM: Mechanism.AES_GCM}


class TokenAes(SecretKeyFamily):
    spec_type = cf.AES
    key_types = (KeyType.AES,)
    generator = Mechanism.AES_KEY_GEN
    usage = frozenset({"encrypt", "decrypt", "wrap", "unwrap", "sign"})
    essential_usage = frozenset({"encrypt", "decrypt"})

    def mechanisms(self, request: Request) -> Iterable[int]:
        if isinstance(request.mechanism, cf.KWP):
            return [Mechanism.AES_KEY_WRAP_KWP, Mechanism.AES_KEY_WRAP_PAD]
        if request.operation in ("wrap", "unwrap"):
            return [Mechanism.AES_KEY_WRAP]
        if request.operation in ("encrypt", "decrypt"):
            return [mode for kind, mode in _MODES.items() if isinstance(request.mechanism, kind)]
        return super().mechanisms(request)

    def signature(self, spec: Any, mechanism: Any, attributes: Attributes) -> SignatureScheme:
        return SignatureScheme(_BLOCK_BYTES, CkMechanism(Mechanism.AES_CMAC))

    def encrypt(self, key: KeyObject, plaintext: bytes, mechanism: Any) -> bytes:
        if type(mechanism) is not cf.GCM:
            return _crypt(key, "C_Encrypt", plaintext, mechanism)
        nonce, ciphertext = _seal(key, plaintext, mechanism)
        if nonce != mechanism.nonce:
            raise _chooses_nonce()
        return ciphertext

    def encrypt_with_new_nonce(self, key: KeyObject, plaintext: bytes, aad: bytes) -> bytes:
        try:
            nonce = os.urandom(_NONCE_BYTES)
            nonce, ciphertext = _seal(key, plaintext, cf.GCM(nonce=nonce, aad=aad))
        except cf.Unsupported as refusal:
            # Some tokens draw the nonce themselves, and want zeros in its place. If a token really
            # used the zeros, its ciphertext must not be returned.
            zeros = nonce = bytes(_NONCE_BYTES)
            with suppress(cf.Unsupported):
                nonce, ciphertext = _seal(key, plaintext, cf.GCM(nonce=zeros, aad=aad))
            if nonce == zeros:
                raise refusal from None
        return nonce + ciphertext

    def decrypt(self, key: KeyObject, ciphertext: bytes, mechanism: Any) -> bytes:
        if type(mechanism) is not cf.GCM:
            return _crypt(key, "C_Decrypt", ciphertext, mechanism)
        return _unseal(key, ciphertext, mechanism)

    def stream(self, key: KeyObject, name: str, mechanism: Any) -> ProviderStream:
        if type(mechanism) is cf.GCM:
            return _GcmStream(key, mechanism)

        def begin(mechanism: cf.CBC | cf.CTR) -> TokenStream:
            return TokenStream(key, name, _parameters(mechanism), tag_bytes=0)

        if type(mechanism) is cf.CTR and _room_before_wrap(mechanism) < 1 << 64:
            return _WrappingCounter(begin, mechanism)
        return begin(mechanism)

    def fingerprint(self, key: KeyObject, meter: Meter) -> bytes | None:
        cbc, block = cf.CBC(bytes(_BLOCK_BYTES), padding=False), CHALLENGE[:_BLOCK_BYTES]
        return (
            key.probe(meter, "decrypt", cbc, partial(self.decrypt, key, block, cbc))
            or key.probe(meter, "encrypt", cbc, partial(self.encrypt, key, block, cbc))
            or key.probe(meter, "sign", cf.CMAC(), partial(key.sign, block, cf.CMAC()))
        )


def _parameters(mechanism: Any) -> CkMechanism:
    if type(mechanism) is cf.CBC:
        return CkMechanism(_CBC, mechanism.iv)
    if type(mechanism) is cf.CTR:
        counter = mechanism.counter_block
        return CkMechanism.of(Mechanism.AES_CTR, "CK_AES_CTR_PARAMS", ulCounterBits=128, cb=counter)
    nonce, aad = mechanism.nonce, mechanism.aad
    return CkMechanism.of(
        Mechanism.AES_GCM,
        "CK_GCM_PARAMS",
        pIv=nonce,
        ulIvLen=len(nonce),
        ulIvBits=8 * len(nonce),
        pAAD=aad,
        ulAADLen=len(aad),
        ulTagBits=8 * _TAG_BYTES,
    )


def _crypt(key: KeyObject, name: str, data: bytes, mechanism: cf.CBC | cf.CTR) -> bytes:
    if not (size := len(data)):
        return b""  # some tokens refuse empty input
    if isinstance(mechanism, cf.CTR) and size > (room := _room_before_wrap(mechanism)):
        rest = _crypt(key, name, data[room:], cf.CTR(bytes(_BLOCK_BYTES)))
        return _crypt(key, name, data[:room], mechanism) + rest
    output = key.perform(name, _parameters(mechanism), data, size)
    if len(output) != size:
        raise cf.Error(f"the token gave {len(output)} bytes for {size}")
    return output


def _seal(key: KeyObject, plaintext: bytes, mechanism: cf.GCM) -> tuple[bytes, bytes]:
    """Return the nonce that the token really used, and the ciphertext with its tag.

    Some tokens write a nonce of their own over the caller's, and some append theirs to the output.
    """
    parameters, size = _parameters(mechanism), len(plaintext) + _TAG_BYTES
    output = key.perform("C_Encrypt", parameters, plaintext, size)
    ciphertext, appended = output[:size], output[size:]
    if len(output) == size:
        return parameters.pointee("pIv"), output
    if len(appended) == _NONCE_BYTES and key.permits("decrypt"):
        with suppress(cf.DecryptionFailed):
            _unseal(key, ciphertext, cf.GCM(nonce=appended, aad=mechanism.aad))
            return appended, ciphertext
    raise cf.Unsupported(
        f"the token's GCM output has {len(output)} bytes, not {size}, so nothing could decrypt it",
        hint="if the token appends an IV of its own, turn that off",
    )


def _unseal(key: KeyObject, ciphertext: bytes, mechanism: cf.GCM) -> bytes:
    size = len(ciphertext)  # SoftHSM wants room for the tag too
    block = bytes(_BLOCK_BYTES)  # without padding, any block is a good ciphertext
    self_test = partial(key.perform, "C_Decrypt", CkMechanism(_CBC, block), block, _BLOCK_BYTES)
    plaintext = key.decrypt(_parameters(mechanism), ciphertext, size, self_test)
    if len(plaintext) != size - _TAG_BYTES:
        raise cf.DecryptionFailed
    return plaintext


class _GcmStream(TokenStream):
    def __init__(self, key: KeyObject, mechanism: cf.GCM) -> None:
        self._nonce = mechanism.nonce
        super().__init__(key, "C_Encrypt", _parameters(mechanism), _TAG_BYTES)
        self._require_nonce_kept()

    def finalize(self) -> bytes:
        output = super().finalize()
        self._require_nonce_kept()
        return output

    def _require_nonce_kept(self) -> None:
        if self._mechanism.pointee("pIv") != self._nonce:
            self.close()
            raise _chooses_nonce()


class _WrappingCounter:
    """A CTR stream whose counter wraps to zero, as in OpenSSL. Tokens need a second Init for it."""

    def __init__(self, begin: Callable[[cf.CTR], TokenStream], mechanism: cf.CTR) -> None:
        self._begin = begin
        self._stream = begin(mechanism)
        self._room = _room_before_wrap(mechanism)

    def update(self, data: bytes) -> bytes:
        output = b""
        if len(data) > self._room:
            output = self._stream.update(data[: self._room]) + self._stream.finalize()
            data, from_zero = data[self._room :], cf.CTR(bytes(_BLOCK_BYTES))
            self._stream, self._room = self._begin(from_zero), _room_before_wrap(from_zero)
        self._room -= len(data)
        return output + self._stream.update(data)

    def finalize(self) -> bytes:
        return self._stream.finalize()

    def close(self) -> None:
        self._stream.close()


def _room_before_wrap(mechanism: cf.CTR) -> int:
    return ((1 << 128) - int.from_bytes(mechanism.counter_block)) * _BLOCK_BYTES


def _chooses_nonce() -> cf.Unsupported:
    return cf.Unsupported(
        "the token insists on choosing GCM's nonce itself", hint="use encrypt() with no nonce"
    )
