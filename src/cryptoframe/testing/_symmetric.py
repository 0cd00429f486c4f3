"""AES, digests and random bytes."""

import hashlib
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from typing import Any

import pytest

import cryptoframe as cf

from ._base import ContractBase, refused
from ._reference import counterpart
from ._samples import HASHES, MESSAGE, SECRET_SPECS, flipped, for_each, pattern, specs_that

_IV = bytes(range(16))
_AES = cf.AES(128)
_LONG_MESSAGE_BYTES = 2 << 20
_AUTHENTICATED = [(_AES, cf.GCM(aad=b"header")), (cf.AES(256), cf.Opaque(b"header"))]
_MODES = [
    cf.CBC(_IV),
    cf.CBC(_IV, padding=False),
    cf.CTR(_IV),
    cf.CTR(b"\xff" * 15 + b"\xfe"),
    cf.CTR(bytes([1]) + b"\xff" * 15),
    cf.GCM(nonce=_IV[:12]),
    cf.GCM(nonce=_IV, aad=b"header"),
]


def _feed(stream: cf.Stream, data: bytes) -> bytes:
    """Pass the data through the stream in pieces of awkward sizes, and return the output."""
    cuts = [0, 0, 1, 16, 17, 17, 40, 9000, len(data)]
    with stream:
        pieces = [stream.update(data[start:end]) for start, end in pairwise(cuts)]
        return b"".join(pieces) + stream.finalize()


class SymmetricContract(ContractBase):
    @for_each("mechanism", _MODES)
    @for_each("spec", specs_that("encrypt", SECRET_SPECS))
    def test_aes_gives_the_same_bytes_as_elsewhere(self, spec: cf.AES, mechanism: Any) -> None:
        key = self._key_for(spec, mechanism, "encrypt", "encryptor")
        whole_blocks_only = isinstance(mechanism, cf.CBC) and not mechanism.padding
        for size in (0, 16, 32, 48, 70_000 * 16, *(() if whole_blocks_only else (1, 15, 33))):
            plaintext = pattern(size)
            ciphertext = counterpart(key).encrypt(plaintext, mechanism)
            assert key.encrypt(plaintext, mechanism) == ciphertext
            assert key.decrypt(ciphertext, mechanism) == plaintext
            if self._supports("encryptor", spec, mechanism):
                assert _feed(key.encryptor(mechanism), plaintext) == ciphertext
                assert _feed(key.decryptor(mechanism), ciphertext) == plaintext

    def test_default_is_gcm_with_a_fresh_nonce_in_front(self) -> None:
        key = self._key_for(_AES, cf.GCM(), "encrypt")
        first, second, other = key.encrypt(MESSAGE), key.encrypt(b""), counterpart(key)
        assert first[:12] != second[:12]
        assert other.decrypt(first[12:], cf.GCM(nonce=first[:12])) == MESSAGE
        assert key.decrypt(second) == b""
        if self._supports("encryptor", _AES):
            assert other.decrypt(_feed(key.encryptor(), MESSAGE)) == MESSAGE

    @for_each("spec, mechanism", _AUTHENTICATED)
    def test_decrypts_the_longest_that_it_encrypts(self, spec: cf.AES, mechanism: Any) -> None:
        key, size = self._key_for(spec, mechanism, "encrypt"), _LONG_MESSAGE_BYTES

        def is_refused(size: int) -> bool:
            with suppress(cf.InvalidInput, cf.Unsupported):
                return not key.encrypt(bytes(size), mechanism)
            return True

        if is_refused(size):
            size = bisect_left(range(size), True, lo=1, key=is_refused) - 1
        assert key.decrypt(key.encrypt(bytes(size), mechanism), mechanism) == bytes(size)

    @for_each("spec, mechanism", _AUTHENTICATED)
    def test_releases_nothing_that_was_tampered_with(self, spec: cf.AES, mechanism: Any) -> None:
        key, streams = self._key_for(spec, mechanism, "decrypt"), isinstance(mechanism, cf.GCM)
        good, messages = key.encrypt(MESSAGE, mechanism), set()
        assert key.decrypt(good, mechanism) == MESSAGE
        assert not streams or _feed(key.decryptor(mechanism), good) == MESSAGE
        altered = [flipped(good, at) for at in (0, 12, -1)] + [good[:-1], good[:27], b""]
        without_aad = good, type(mechanism)()
        for ciphertext, how in [*((each, mechanism) for each in altered), without_aad]:
            with pytest.raises(cf.DecryptionFailed) as failure:
                key.decrypt(ciphertext, how)
            messages.add(str(failure.value))
            if streams:
                stream = key.decryptor(how)
                assert stream.update(ciphertext) == b""
                with pytest.raises(cf.DecryptionFailed):
                    stream.finalize()
        assert len(messages) == 1

    def test_cbc_refuses_bad_padding_and_part_blocks(self) -> None:
        padded, bare = cf.CBC(_IV), cf.CBC(_IV, padding=False)
        key = self._key_for(_AES, bare, "decrypt")
        with pytest.raises(cf.InvalidInput):
            key.encrypt(bytes(17), bare)
        endings = b"\0", b"\x11", b"\1\2", b"\x0f" + b"\x10" * 15
        bad = [key.encrypt(ending.rjust(16, b"x"), bare) for ending in endings]
        for ciphertext in (*bad, b"", bytes(17)):
            with pytest.raises(cf.DecryptionFailed):
                key.decrypt(ciphertext, padded)
            if self._supports("decryptor", _AES, padded):
                with pytest.raises(cf.DecryptionFailed):
                    _feed(key.decryptor(padded), ciphertext)

    def test_how_a_stream_ends(self) -> None:
        cbc = cf.CBC(_IV, padding=False)
        key = self._key_for(_AES, cbc, "encryptor")
        with pytest.raises(cf.InvalidInput, match="finalize"), key.encryptor(cbc) as stream:
            stream.update(_IV)
        with pytest.raises(cf.Closed):
            stream.update(_IV)
        with pytest.raises(cf.InvalidInput):
            _feed(key.encryptor(cbc), bytes(17))
        for _ in range(300):  # more than any pool holds
            key.encryptor(cbc).update(_IV)
        stream = key.encryptor(cbc)
        output = stream.update(_IV)
        with ThreadPoolExecutor(1) as elsewhere:
            output += elsewhere.submit(_feed, stream, _IV).result()
        assert output == key.encrypt(_IV + _IV, cbc)
        with pytest.raises(cf.Closed):
            stream.finalize()

    @for_each("hash", HASHES)
    def test_digest(self, hash: str) -> None:
        if not self.engine.supports(hash):
            refused(lambda: self.engine.digest(MESSAGE, hash))
        for data in (b"", MESSAGE, bytearray(16), memoryview(pattern(100_000))[::2]):
            assert self.engine.digest(data, hash) == hashlib.new(hash, bytes(data)).digest()

    def test_random(self) -> None:
        with pytest.raises(cf.InvalidInput):
            self.engine.random(-1)
        with self._allow_refusal():
            assert [len(self.engine.random(size)) for size in (0, 1, 100_000)] == [0, 1, 100_000]
            assert self.engine.random(16) != self.engine.random(16)
