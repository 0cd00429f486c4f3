"""RSA encryption, key agreement and key encapsulation."""

import hashlib
from typing import Any

import pytest

import cryptoframe as cf

from ._base import ContractBase
from ._reference import counterpart, exercise, private_counterpart, software
from ._samples import HASHES, MESSAGE, PAIR_SPECS, flipped, for_each, pattern, specs_that

_RSA = cf.RSA(2048)
_LABELLED = cf.OAEP("sha1", b"label"), cf.OAEP("sha256", b"label")


class KeyEstablishmentContract(ContractBase):
    @for_each("mechanism", [cf.PKCS1v15(), *map(cf.OAEP, HASHES), *_LABELLED])
    def test_rsa_encrypts_and_decrypts_as_software_does(self, mechanism: Any) -> None:
        key = self._key_for(_RSA, mechanism, "decrypt", "encrypt")
        is_oaep = isinstance(mechanism, cf.OAEP)
        padding = 2 + 2 * hashlib.new(mechanism.hash).digest_size if is_oaep else 11
        plaintexts = b"", b"\0", MESSAGE, pattern(256 - padding)
        if self._supports("encrypt", _RSA, mechanism):
            for plaintext in plaintexts:
                ciphertext = key.public_key().encrypt(plaintext, mechanism)
                assert private_counterpart(key).decrypt(ciphertext, mechanism) == plaintext
            with pytest.raises(cf.InvalidInput):
                key.public_key().encrypt(plaintext + b"!", mechanism)
        if not self._supports("decrypt", _RSA, mechanism):
            return
        public, messages = counterpart(key), set()
        for plaintext in plaintexts:
            ciphertext = public.encrypt(plaintext, mechanism)
            assert key.decrypt(ciphertext, mechanism) == plaintext
        bad = [b"", ciphertext[1:], b"\xff" * 256]
        if is_oaep:
            other_label = cf.OAEP(mechanism.hash, mechanism.label + b"!")
            bad += [flipped(ciphertext), public.encrypt(MESSAGE, other_label)]
        for ciphertext in bad:
            with pytest.raises(cf.DecryptionFailed) as failure:
                key.decrypt(ciphertext, mechanism)
            messages.add((str(failure.value), failure.value.__context__))
        assert len(messages) == 1

    @for_each("spec", specs_that("exchange", PAIR_SPECS))
    def test_key_agreement(self, spec: Any) -> None:
        key = self._key_for(spec, None, "exchange")
        exercise(key, "exchange", None)
        with pytest.raises(cf.InvalidInput):
            key.exchange(software().generate_key(cf.Ed25519()).public_key())

    @for_each("spec", specs_that("decapsulate", PAIR_SPECS))
    def test_key_encapsulation(self, spec: Any) -> None:
        key = self._key_for(spec, None, "decapsulate", "encapsulate")
        if self._supports("encapsulate", spec):
            private, publics = private_counterpart(key), [key.public_key()]
            if private is not key:
                publics.append(self._create(self.engine.import_key, key.public_key().pem()))
            for public in publics:
                secret, ciphertext = public.encapsulate()
                assert private.decapsulate(ciphertext) == secret != public.encapsulate()[0]
        if not self._supports("decapsulate", spec):
            return
        secret, ciphertext = counterpart(key).encapsulate()
        assert key.decapsulate(ciphertext) == secret
        # Implicit rejection (FIPS 203): no error, but another secret, and the same one each time.
        rejected = key.decapsulate(flipped(ciphertext))
        assert len(rejected) == len(secret)
        assert secret != rejected == key.decapsulate(flipped(ciphertext))
        for wrong_length in (b"", ciphertext[:-1], ciphertext + b"\0"):
            with pytest.raises(cf.DecryptionFailed):
                key.decapsulate(wrong_length)
