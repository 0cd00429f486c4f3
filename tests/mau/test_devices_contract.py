"""The other devices keep the engines' contract too, the T2 while it paces its calls."""

import pytest

import cryptoframe as cf
from cryptoframe.testing import EngineContract

IV = bytes(16)
CURVES = [cf.EC("P-256"), cf.EC("P-384"), cf.EC("P-521")]


def aes(*modes):
    operations = "encrypt", "decrypt", "encryptor", "decryptor"
    sizes = map(cf.AES, (128, 192, 256))
    return [(spec, mode, each) for spec in sizes for mode in modes for each in operations]


RSA = [
    (cf.RSA(2048), cf.PSS(), "sign"),
    (cf.RSA(2048), cf.PSS(), "verify"),
    (cf.RSA(2048), cf.OAEP(), "decrypt"),
    (cf.RSA(1024), cf.PKCS1v15(), "sign"),
]


class TestT2(EngineContract):
    required = (
        *aes(cf.CBC(IV), cf.CTR(IV), cf.GCM()),
        *RSA,
        (cf.DSA(1024), cf.DSS()),
        *((curve, cf.ECDSA(), each) for curve in CURVES for each in ("sign", "verify")),
        *((spec, None, "exchange") for spec in (*CURVES, cf.DH("ffdhe2048"))),
    )

    @pytest.fixture
    def engine_spec(self):
        return "mau:device=t2;clock_mhz=100000"  # the same path through the pacing, in less time


class TestCard(EngineContract):
    required = RSA

    @pytest.fixture
    def engine_spec(self):
        return "mau:device=bcm5820;pace=false"  # unpaced, the sca4000 is the same
