"""Signatures, RSA encryption and key agreement."""

from __future__ import annotations

import hashlib
from typing import Any

import pytest

import cryptoframe as cf

from ._base import MESSAGE, Base, case_id, counterpart, flipped, key_if_supported, key_on, pattern

_HASHES = ("sha1", "sha224", "sha256", "sha384", "sha512")
_CURVES = [cf.EC("P-256"), cf.EC("P-384"), cf.EC("P-521")]
_SIGNATURES: list[tuple[cf.KeySpec, Any]] = [
    *((cf.RSA(2048), scheme(hash)) for scheme in (cf.PKCS1v15, cf.PSS) for hash in _HASHES),
    (cf.RSA(2048), cf.PSS("sha256", 0)),
    (cf.RSA(2048), cf.PSS("sha256", 222)),
    *((cf.RSA(bits), cf.PKCS1v15("sha256")) for bits in (512, 1024, 3072, 4096)),
    *((cf.DSA(bits), cf.DSS(hash)) for bits in (512, 1024, 2048) for hash in ("sha1", "sha256")),
    (cf.DSA(2048), cf.DSS("sha512")),
    *((curve, cf.ECDSA(hash)) for curve in _CURVES for hash in ("sha1", "sha256", "sha512")),
    (cf.Ed25519(), cf.EdDSA()),
]
_DEFAULTS = [
    (cf.RSA(2048), cf.PSS("sha256", 32)),
    (cf.DSA(1024), cf.DSS("sha256")),
    *zip(_CURVES, map(cf.ECDSA, ("sha256", "sha384", "sha512")), strict=True),
    (cf.Ed25519(), cf.EdDSA()),
]
_ENCRYPTIONS = [
    cf.PKCS1v15(),
    *map(cf.OAEP, _HASHES),
    cf.OAEP("sha1", b"label"),
    cf.OAEP("sha256", b"label"),
]


class AsymmetricContract(Base):
    @pytest.mark.parametrize(("spec", "mechanism"), _SIGNATURES, ids=case_id)
    def test_signatures_are_accepted_elsewhere(
        self, engine: cf.Engine, reference: cf.Engine, spec: cf.KeySpec, mechanism: Any
    ) -> None:
        key = key_if_supported(engine, spec, mechanism, "sign", lambda k: k.sign(b"", mechanism))
        if key:
            public = counterpart(reference, key)
            for message in (b"", MESSAGE, pattern(100_000)):
                public.verify(key.sign(message, mechanism), message, mechanism)

    @pytest.mark.parametrize(("spec", "mechanism"), _SIGNATURES, ids=case_id)
    def test_signs_digests(
        self, engine: cf.Engine, reference: cf.Engine, spec: cf.KeySpec, mechanism: Any
    ) -> None:
        digest = hashlib.new(getattr(mechanism, "hash", "sha512"), MESSAGE).digest()
        key = key_if_supported(
            engine, spec, mechanism, "sign_digest", lambda k: k.sign_digest(digest, mechanism)
        )
        if key:
            signature = key.sign_digest(digest, mechanism)
            counterpart(reference, key).verify(signature, MESSAGE, mechanism)
            with pytest.raises(cf.InvalidInput):
                key.sign_digest(digest[1:], mechanism)

    @pytest.mark.parametrize(("spec", "mechanism"), _DEFAULTS, ids=case_id)
    def test_default_signature(
        self, engine: cf.Engine, reference: cf.Engine, spec: cf.KeySpec, mechanism: Any
    ) -> None:
        if key := key_if_supported(engine, spec, None, "sign", lambda k: k.sign(MESSAGE)):
            counterpart(reference, key).verify(key.sign(MESSAGE), MESSAGE, mechanism)

    @pytest.mark.parametrize(("spec", "mechanism"), _SIGNATURES, ids=case_id)
    def test_verifies_right_signatures_only(
        self, engine: cf.Engine, reference: cf.Engine, spec: cf.KeySpec, mechanism: Any
    ) -> None:
        key = key_if_supported(
            engine, spec, mechanism, "verify", lambda k: k.public_key().verify(b"", b"", mechanism)
        )
        if not key:
            return
        publics = [key.public_key()]
        if engine.supports(spec, operation="import"):
            publics.append(engine.import_key(key.public_key().pem()))
            key = key_on(reference, spec)
        good = key.sign(MESSAGE, mechanism)
        wrong = flipped(good), flipped(good, 0), good[:-1], good + b"\0", b"\0" + good
        for public in publics:
            assert public.verify(good, MESSAGE, mechanism) is None
            with pytest.raises(cf.InvalidSignature):
                public.verify(good, flipped(MESSAGE), mechanism)
            for signature in (*wrong, b"", bytes(len(good)), b"\xff" * len(good)):
                with pytest.raises(cf.InvalidSignature):
                    public.verify(signature, MESSAGE, mechanism)
            if engine.supports(spec, mechanism, operation="verify_digest"):
                digest = hashlib.new(mechanism.hash, MESSAGE).digest()
                assert public.verify_digest(good, digest, mechanism) is None
                with pytest.raises(cf.InvalidSignature):
                    public.verify_digest(good, flipped(digest, 0), mechanism)

    @pytest.mark.parametrize("mechanism", _ENCRYPTIONS, ids=case_id)
    def test_rsa_decrypts_what_was_encrypted_elsewhere(
        self, engine: cf.Engine, reference: cf.Engine, mechanism: Any
    ) -> None:
        key = key_if_supported(
            engine, cf.RSA(2048), mechanism, "decrypt", lambda k: k.decrypt(bytes(256), mechanism)
        )
        if not key:
            return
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
        key = key_if_supported(
            engine, spec, mechanism, "encrypt", lambda k: k.public_key().encrypt(b"", mechanism)
        )
        if not key:
            return
        private = key_on(reference, spec) if engine.supports(spec, operation="import") else key
        padding = 11
        if isinstance(mechanism, cf.OAEP):
            padding = 2 + 2 * hashlib.new(mechanism.hash).digest_size
        for plaintext in (b"", MESSAGE, pattern(256 - padding)):
            ciphertext = key.public_key().encrypt(plaintext, mechanism)
            assert private.decrypt(ciphertext, mechanism) == plaintext
        with pytest.raises(cf.InvalidInput):
            key.public_key().encrypt(plaintext + b"!", mechanism)

    @pytest.mark.parametrize("spec", [*_CURVES, cf.DH("ffdhe2048")], ids=case_id)
    def test_key_agreement(self, engine: cf.Engine, reference: cf.Engine, spec: Any) -> None:
        peer = reference.generate_key(spec)
        key = key_if_supported(
            engine, spec, None, "exchange", lambda k: k.exchange(peer.public_key())
        )
        if key:
            secret = key.exchange(peer.public_key())
            assert secret == peer.exchange(key.public_key())
            assert len(secret) == (spec.bits + 7) // 8
            with pytest.raises(cf.InvalidInput):
                key.exchange(reference.generate_key(cf.Ed25519()).public_key())
