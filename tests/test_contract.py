"""Every engine, and every module, against the one contract."""

import pytest

import cryptoframe as cf
from cryptoframe.testing import EngineContract

HASHES = ("sha1", "sha224", "sha256", "sha384", "sha512")
IV = bytes(16)
RSA = cf.RSA(2048)
CURVES = [cf.EC("P-256"), cf.EC("P-384"), cf.EC("P-521")]


def signatures(specs, *schemes):
    return [
        (spec, scheme(hash), operation)
        for spec in specs
        for scheme in schemes
        for hash in (HASHES if spec.bits >= 2048 or isinstance(spec, cf.EC) else ["sha256"])
        for operation in ("sign", "sign_digest", "verify", "verify_digest")
    ]


def encryptions(*mechanisms):
    return [(RSA, each, operation) for each in mechanisms for operation in ("encrypt", "decrypt")]


def aes(modes, operations=("encrypt", "decrypt", "encryptor", "decryptor")):
    sizes = map(cf.AES, (128, 192, 256))
    return [(spec, mode, each) for spec in sizes for mode in modes for each in operations]


def generated(*specs):
    return [(spec, None, operation) for spec in specs for operation in ("generate", "import")]


RSA_SIGNATURES = signatures([RSA], cf.PSS, cf.PKCS1v15)
EVERY_OAEP = encryptions(*map(cf.OAEP, HASHES), cf.OAEP("sha256", b"label"))
ON_EVERY_TOKEN = [
    *RSA_SIGNATURES,
    *signatures(map(cf.RSA, (1024, 3072, 4096)), cf.PKCS1v15),
    *signatures(CURVES, cf.ECDSA),
    *signatures(map(cf.DSA, (1024, 2048)), cf.DSS),
    *encryptions(cf.PKCS1v15(), cf.OAEP("sha1")),
    *generated(RSA, *CURVES, cf.DSA(1024), cf.HMACKey(256)),
    (cf.HMACKey(256), cf.HMAC()),
]
ON_LOCAL_TOKENS = [
    *ON_EVERY_TOKEN,
    *((cf.HMACKey(512), cf.HMAC(hash)) for hash in HASHES),
    *aes([cf.CBC(IV), cf.CTR(IV)]),
    *aes([cf.GCM()], ("encrypt", "decrypt", "decryptor")),
    *aes([None], ("generate", "import", "wrap", "unwrap")),
    *((spec, None, "exchange") for spec in (*CURVES, cf.DH("ffdhe2048"))),
]
ON_SOFTHSM = [
    *ON_LOCAL_TOKENS,
    *signatures([cf.RSA(512)], cf.PKCS1v15),
    *aes([cf.GCM()]),
    (cf.Ed25519(), cf.EdDSA()),
    *generated(cf.Ed25519(), cf.DH("ffdhe2048"), cf.RSA(512), cf.DSA(2048)),
]


class TestSoftware(EngineContract):
    required = (*ON_SOFTHSM, *EVERY_OAEP, *generated(cf.DSA(512)), (cf.DSA(512), cf.DSS()))

    @pytest.fixture
    def engine_spec(self):
        return "software"


class TestMau(EngineContract):
    required = (
        *RSA_SIGNATURES,
        *signatures(map(cf.RSA, (512, 1024)), cf.PKCS1v15),
        *signatures(map(cf.DSA, (512, 1024)), cf.DSS),
        *EVERY_OAEP,
        *encryptions(cf.PKCS1v15()),
        *generated(RSA, cf.RSA(512), cf.DSA(512), cf.DSA(1024)),
    )

    @pytest.fixture
    def engine_spec(self):
        return "mau:pace=false"


class TestSoftHSM(EngineContract):
    required = ON_SOFTHSM

    @pytest.fixture
    def engine_spec(self, softhsm):
        return softhsm.spec


class TestNSS(EngineContract):
    required = (*ON_LOCAL_TOKENS, *EVERY_OAEP)

    @pytest.fixture
    def engine_spec(self, nss):
        return nss


class TestRemoteToken(EngineContract):
    required = ON_EVERY_TOKEN

    @pytest.fixture
    def engine_spec(self, remote):
        return remote.spec


class TestMetaslot(EngineContract):
    required = TestSoftware.required

    @pytest.fixture
    def engine_spec(self, tmp_path):
        return f"metaslot:engines=mau:pace=false,software:dir={tmp_path};policy=fastest"


class TestMetaslotOverAToken(EngineContract):
    required = ON_SOFTHSM

    @pytest.fixture
    def engine_spec(self, softhsm, monkeypatch, tmp_path):
        (tmp_path / "config.toml").write_text(
            f'engines.hsm = "{softhsm.spec}"\n'
            'metaslots.both = {engines = ["software", "hsm"], policy = "balance"}'
        )
        monkeypatch.setenv("CRYPTOFRAME_CONFIG", str(tmp_path / "config.toml"))
        return "both"
