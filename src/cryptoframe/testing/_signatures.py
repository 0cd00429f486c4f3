"""Signatures."""

from __future__ import annotations

import hashlib
from typing import Any

import pytest
from asn1crypto.parser import emit, parse

import cryptoframe as cf

from ._base import ContractBase, Refused, counterpart
from ._cases import (
    HASHES,
    MESSAGE,
    PAIR_SPECS,
    Case,
    case_id,
    default_cases,
    flipped,
    import_sample,
    pattern,
)

_DEFAULTS = default_cases("sign", PAIR_SPECS)
_CURVES = [cf.EC("P-256"), cf.EC("P-384"), cf.EC("P-521")]
_VARIANTS: list[Case] = [
    *((cf.RSA(2048), scheme(hash)) for scheme in (cf.PKCS1v15, cf.PSS) for hash in HASHES),
    (cf.RSA(2048), cf.PSS("sha256", 0)),
    (cf.RSA(2048), cf.PSS("sha256", 222)),
    *((cf.RSA(bits), cf.PKCS1v15("sha256")) for bits in (512, 1024, 3072, 4096)),
    *((cf.DSA(bits), cf.DSS(hash)) for bits in (512, 1024, 2048) for hash in ("sha1", "sha256")),
    (cf.DSA(2048), cf.DSS("sha512")),
    *((curve, cf.ECDSA(hash)) for curve in _CURVES for hash in ("sha1", "sha256", "sha512")),
    (cf.MLDSA(65), cf.PureMLDSA(b"context")),
]
_SIGNATURES = list(dict.fromkeys(_VARIANTS + _DEFAULTS))


class SignatureContract(ContractBase):
    @pytest.mark.parametrize(("spec", "mechanism"), _SIGNATURES, ids=case_id)
    def test_signatures_are_accepted_elsewhere(
        self, engine: cf.Engine, reference: cf.Engine, spec: cf.KeySpec, mechanism: Any
    ) -> None:
        key = self._key_for(engine, spec, mechanism, "sign")
        public = counterpart(reference, key)
        for message in (b"", MESSAGE, pattern(100_000)):
            public.verify(key.sign(message, mechanism), message, mechanism)

    @pytest.mark.parametrize(("spec", "mechanism"), _SIGNATURES, ids=case_id)
    def test_signs_digests(
        self, engine: cf.Engine, reference: cf.Engine, spec: cf.KeySpec, mechanism: Any
    ) -> None:
        digest = hashlib.new(getattr(mechanism, "hash", "sha512"), MESSAGE).digest()
        key = self._key_for(engine, spec, mechanism, "sign_digest")
        signature = key.sign_digest(digest, mechanism)
        counterpart(reference, key).verify(signature, MESSAGE, mechanism)
        with pytest.raises(cf.InvalidInput):
            key.sign_digest(digest[1:], mechanism)

    @pytest.mark.parametrize(("spec", "mechanism"), _DEFAULTS, ids=case_id)
    def test_default_signature(
        self, engine: cf.Engine, reference: cf.Engine, spec: cf.KeySpec, mechanism: Any
    ) -> None:
        key = self._key_for(engine, spec, None, "sign")
        counterpart(reference, key).verify(key.sign(MESSAGE), MESSAGE, mechanism)

    @pytest.mark.parametrize(("spec", "mechanism"), _SIGNATURES, ids=case_id)
    def test_verifies_right_signatures_only(
        self, engine: cf.Engine, reference: cf.Engine, spec: cf.KeySpec, mechanism: Any
    ) -> None:
        key = self._key_for(engine, spec, mechanism, "verify")
        publics = [key.public_key()]
        if engine.supports(spec, operation="import"):
            publics.append(self._create_key(engine.import_key, key.public_key().pem()))
            key = import_sample(reference, spec)
        elif not engine.supports(spec, mechanism, operation="sign"):
            raise Refused  # nothing can make this signature with the key
        good = key.sign(MESSAGE, mechanism)
        wrong = (
            flipped(good),
            flipped(good, 0),
            good[:-1],
            good + b"\0",
            b"\0" + good,
            *_non_der(good, mechanism),
        )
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

    def test_an_ml_dsa_signature_holds_under_its_own_context_only(
        self, engine: cf.Engine, reference: cf.Engine
    ) -> None:
        spec, longest = cf.MLDSA(44), cf.PureMLDSA(pattern(255))
        key = self._key_for(engine, spec, longest, "sign")
        signature, publics = key.sign(MESSAGE, longest), [counterpart(reference, key)]
        publics += [key.public_key()] if engine.supports(spec, longest, operation="verify") else []
        for public in publics:
            public.verify(signature, MESSAGE, longest)
            for other in (None, cf.PureMLDSA(flipped(longest.context))):
                with pytest.raises(cf.InvalidSignature):
                    public.verify(signature, MESSAGE, other)


def _non_der(signature: bytes, mechanism: cf.Mechanism) -> list[bytes]:
    """Return encodings of the same two numbers that a lax parser would accept."""
    if not isinstance(mechanism, cf.ECDSA | cf.DSS):
        return []
    numbers = parse(signature)[4]
    padded_r = bytes([2, numbers[1] + 1, 0]) + numbers[2:]
    return [emit(0, 1, 16, contents) for contents in (padded_r, numbers + b"\2\1\0")]
