"""RSA encryption, key agreement and key encapsulation."""

from __future__ import annotations

import hashlib
from typing import Any

import pytest

import cryptoframe as cf

from ._base import ContractBase, counterpart
from ._cases import (
    HASHES,
    MESSAGE,
    PAIR_SPECS,
    case_id,
    flipped,
    import_sample,
    operations,
    pattern,
)

_ENCRYPTIONS = [
    cf.PKCS1v15(),
    *map(cf.OAEP, HASHES),
    cf.OAEP("sha1", b"label"),
    cf.OAEP("sha256", b"label"),
]


def _specs_that(operation: str) -> list[cf.KeySpec]:
    return [spec for spec in PAIR_SPECS if operation in operations(spec)]


class KeyEstablishmentContract(ContractBase):
    @pytest.mark.parametrize("mechanism", _ENCRYPTIONS, ids=case_id)
    def test_rsa_decrypts_what_was_encrypted_elsewhere(
        self, engine: cf.Engine, reference: cf.Engine, mechanism: Any
    ) -> None:
        key = self._key_for(engine, cf.RSA(2048), mechanism, "decrypt")
        public = counterpart(reference, key)
        for plaintext in (b"", b"\0", MESSAGE):
            ciphertext = public.encrypt(plaintext, mechanism)
            assert key.decrypt(ciphertext, mechanism) == plaintext
        attempts = [(bad, mechanism) for bad in (b"", ciphertext[1:], b"\xff" * 256)]
        if isinstance(mechanism, cf.OAEP):
            other_label = cf.OAEP(mechanism.hash, mechanism.label + b"!")
            attempts += [(flipped(ciphertext), mechanism)]
            attempts += [(public.encrypt(MESSAGE, other_label), mechanism)]
        messages = set()
        for attempt in attempts:
            with pytest.raises(cf.DecryptionFailed) as failure:
                key.decrypt(*attempt)
            messages.add((str(failure.value), failure.value.__context__))
        assert len(messages) == 1

    @pytest.mark.parametrize("mechanism", _ENCRYPTIONS, ids=case_id)
    def test_rsa_encrypts(self, engine: cf.Engine, reference: cf.Engine, mechanism: Any) -> None:
        spec = cf.RSA(2048)
        key = self._key_for(engine, spec, mechanism, "encrypt")
        imported = engine.supports(spec, operation="import")
        private = import_sample(reference, spec) if imported else key
        padding = 11
        if isinstance(mechanism, cf.OAEP):
            padding = 2 + 2 * hashlib.new(mechanism.hash).digest_size
        for plaintext in (b"", MESSAGE, pattern(256 - padding)):
            ciphertext = key.public_key().encrypt(plaintext, mechanism)
            assert private.decrypt(ciphertext, mechanism) == plaintext
        with pytest.raises(cf.InvalidInput):
            key.public_key().encrypt(plaintext + b"!", mechanism)

    @pytest.mark.parametrize("spec", _specs_that("exchange"), ids=case_id)
    def test_key_agreement(self, engine: cf.Engine, reference: cf.Engine, spec: Any) -> None:
        peer = reference.generate_key(spec)
        key = self._key_for(engine, spec, None, "exchange")
        secret = key.exchange(peer.public_key())
        assert secret == peer.exchange(key.public_key())
        with pytest.raises(cf.InvalidInput):
            key.exchange(reference.generate_key(cf.Ed25519()).public_key())

    @pytest.mark.parametrize("spec", _specs_that("decapsulate"), ids=case_id)
    def test_decapsulates(self, engine: cf.Engine, reference: cf.Engine, spec: Any) -> None:
        key = self._key_for(engine, spec, None, "decapsulate")
        secret, ciphertext = counterpart(reference, key).encapsulate()
        assert key.decapsulate(ciphertext) == secret
        # Implicit rejection (FIPS 203): no error, but another secret, and the same one each time.
        rejected = key.decapsulate(flipped(ciphertext))
        assert len(rejected) == len(secret)
        assert secret != rejected == key.decapsulate(flipped(ciphertext))
        for wrong_length in (b"", ciphertext[:-1], ciphertext + b"\0"):
            with pytest.raises(cf.DecryptionFailed):
                key.decapsulate(wrong_length)

    @pytest.mark.parametrize("spec", _specs_that("encapsulate"), ids=case_id)
    def test_encapsulates(self, engine: cf.Engine, reference: cf.Engine, spec: Any) -> None:
        key = self._key_for(engine, spec, None, "encapsulate")
        publics = [key.public_key()]
        if engine.supports(spec, operation="import"):
            publics.append(self._create_key(engine.import_key, key.public_key().pem()))
            key = import_sample(reference, spec)
        for public in publics:
            secret, ciphertext = public.encapsulate()
            assert key.decapsulate(ciphertext) == secret != public.encapsulate()[0]
