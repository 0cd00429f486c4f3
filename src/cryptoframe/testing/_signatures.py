"""Signatures and MACs."""

import hashlib
from contextlib import nullcontext, suppress
from typing import Any

import pytest
from asn1crypto.parser import emit, parse
from cryptography.hazmat.primitives.asymmetric import utils

import cryptoframe as cf

from . import _samples
from ._base import ContractBase
from ._reference import counterpart, private_counterpart
from ._samples import HASHES, MESSAGE, PAIR_SPECS, SECRET_SPECS, flipped, for_each, specs_that

_DEFAULTS = [
    (spec, _samples.operations(spec)["sign"][0]) for spec in specs_that("sign", PAIR_SPECS)
]
_CURVES = [cf.EC("P-256"), cf.EC("P-384"), cf.EC("P-521")]
_VARIANTS: list[tuple[cf.KeySpec, Any]] = [
    *((cf.RSA(2048), scheme(hash)) for scheme in (cf.PKCS1v15, cf.PSS) for hash in HASHES),
    (cf.RSA(2048), cf.PSS("sha256", 0)),
    (cf.RSA(2048), cf.PSS("sha256", 222)),
    *((cf.RSA(bits), cf.PKCS1v15("sha256")) for bits in (512, 1024, 3072, 4096)),
    *((cf.DSA(bits), cf.DSS(hash)) for bits in (512, 1024, 2048) for hash in ("sha1", "sha256")),
    (cf.DSA(2048), cf.DSS("sha512")),
    *((curve, cf.ECDSA(hash)) for curve in _CURVES for hash in ("sha1", "sha256", "sha512")),
    (cf.MLDSA(44), cf.PureMLDSA(_samples.pattern(255))),
    (cf.MLDSA(65), cf.PureMLDSA(b"context")),
]
_MACS = [
    *((spec, None) for spec in specs_that("sign", SECRET_SPECS)),
    *((cf.HMACKey(bits), cf.HMAC(hash)) for bits in (256, 1280) for hash in HASHES),
]


class SignatureContract(ContractBase):
    @for_each("spec, mechanism", dict.fromkeys(_VARIANTS + _DEFAULTS))
    def test_signs_and_verifies_as_software_does(self, spec: cf.KeySpec, mechanism: Any) -> None:
        key = self._key_for(spec, mechanism, "sign", "sign_digest", "verify")
        public, signer = counterpart(key), private_counterpart(key)
        if signs := self._supports("sign", spec, mechanism):
            for message, signature in self._signed(key, mechanism, 0, 48, 100_000):
                public.verify(signature, message, mechanism)
            if (spec, mechanism) in _DEFAULTS:
                public.verify(key.sign(MESSAGE), MESSAGE, mechanism)
        if self._supports("sign_digest", spec, mechanism):
            digest = hashlib.new(mechanism.hash, MESSAGE).digest()
            public.verify(key.sign_digest(digest, mechanism), MESSAGE, mechanism)
            with pytest.raises(cf.InvalidInput):
                key.sign_digest(digest[1:], mechanism)
        if self._supports("verify", spec, mechanism) and (signs or signer is not key):
            good = signer.sign(MESSAGE, mechanism)
            self._check_verdicts(key.public_key(), good, mechanism)
            if signer is not key and self.imports_public_keys:
                imported = self._create(self.engine.import_key, public.pem())
                self._check_verdicts(imported, good, mechanism)

    @for_each("spec, mechanism", _MACS)
    def test_macs_are_the_same_as_elsewhere(self, spec: cf.KeySpec, mechanism: Any) -> None:
        key = self._any_key(spec)  # a token may pad an imported key that it could not generate
        if not (key and self.engine.supports(key, mechanism, operation="sign")):
            key = self._key_for(spec, mechanism, "sign")
        for message, mac in self._signed(key, mechanism, 0, 15, 16, 17, 100_000):
            assert mac == counterpart(key).sign(message, mechanism)
            assert mac != key.sign(message + b"!", mechanism)
            assert key.verify(mac, message, mechanism) is None
            for wrong in (flipped(mac), mac[:-1], mac + b"\0", b""):
                with pytest.raises(cf.InvalidSignature):
                    key.verify(wrong, message, mechanism)

    def _signed(self, key: Any, mechanism: Any, *sizes: int) -> list[tuple[bytes, bytes]]:
        """Return messages and their signatures. A size outside `message_sizes` may be refused."""
        signed = []
        for message in map(_samples.pattern, sizes):
            must_sign = len(message) in self.message_sizes
            with nullcontext() if must_sign else suppress(cf.InvalidInput, cf.Unsupported):
                signed.append((message, key.sign(message, mechanism)))
        return signed

    def _check_verdicts(self, public: Any, good: bytes, mechanism: Any) -> None:
        assert public.verify(good, MESSAGE, mechanism) is None
        with pytest.raises(cf.InvalidSignature):
            public.verify(good, flipped(MESSAGE), mechanism)
        wrong = [flipped(good), flipped(good, 0), good[:-1], good + b"\0", b"\0" + good]
        wrong += [b"", bytes(len(good)), b"\xff" * len(good)]
        if isinstance(mechanism, cf.ECDSA | cf.DSS):  # a lax parser would accept these encodings
            numbers = parse(good)[4]
            padded_r = bytes([2, numbers[1] + 1, 0]) + numbers[2:]
            wrong += [emit(0, 1, 16, contents) for contents in (padded_r, numbers + b"\2\1\0")]
        if isinstance(mechanism, cf.ECDSA):  # negating s gives another good signature
            r, s = utils.decode_dss_signature(good)
            order = public.as_cryptography().curve.group_order
            public.verify(utils.encode_dss_signature(r, order - s), MESSAGE, mechanism)
            wrong += [utils.encode_dss_signature(r, order + s)]
        for signature in wrong:
            with pytest.raises(cf.InvalidSignature):
                public.verify(signature, MESSAGE, mechanism)
        if isinstance(mechanism, cf.PureMLDSA):
            other = cf.PureMLDSA(flipped(mechanism.context) if mechanism.context else b"other")
            with pytest.raises(cf.InvalidSignature):
                public.verify(good, MESSAGE, other)
        if self._supports("verify_digest", public.spec, mechanism):
            digest = hashlib.new(mechanism.hash, MESSAGE).digest()
            assert public.verify_digest(good, digest, mechanism) is None
            with pytest.raises(cf.InvalidSignature):
                public.verify_digest(good, flipped(digest, 0), mechanism)
