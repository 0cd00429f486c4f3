"""Every engine, and every module, against the one contract.

A module's cases share one token, since making a token takes longer than most cases do.
"""

from contextlib import contextmanager

import pytest

import cryptoframe as cf
from cryptoframe.provider import algorithms
from cryptoframe.testing import EngineContract
from cryptoframe_engines._common.softhsm import environment, throwaway_token
from support.card import inserted_card
from support.tokens import RemoteToken, nss_database

HASHES = ("sha1", "sha224", "sha256", "sha384", "sha512")
IV = bytes(16)
RSA = cf.RSA(2048)
CURVES = [cf.EC("P-256"), cf.EC("P-384"), cf.EC("P-521")]


def signatures(specs, *schemes, hashes=HASHES):
    return [
        (spec, scheme(hash), operation)
        for spec in specs
        for scheme in schemes
        for hash in (hashes if spec.bits >= 2048 or isinstance(spec, cf.EC) else ["sha256"])
        for operation in ("sign", "sign_digest", "verify", "verify_digest")
    ]


def encryptions(*mechanisms):
    return [(RSA, each, operation) for each in mechanisms for operation in ("encrypt", "decrypt")]


def aes(modes, operations=("encrypt", "decrypt", "encryptor", "decryptor")):
    sizes = map(cf.AES, (128, 192, 256))
    return [(spec, mode, each) for spec in sizes for mode in modes for each in operations]


def generated(*specs):
    return [(spec, None, operation) for spec in specs for operation in ("generate", "import")]


def all_of(*names):
    """Every operation of these algorithms of the catalogue, and making their keys."""
    chosen = [each for each in algorithms() if each.name in names]
    assert {each.name for each in chosen} == set(names)
    return [
        *generated(*(each.spec for each in chosen)),
        *((a.spec, a.mechanisms(name)[0], name) for a in chosen for name in a.operations),
    ]


FEATURES = ("persistent", "usage", "rename", "certificates", "wrap_private", "copy", "fork")
POST_QUANTUM = [
    *all_of("ml-dsa-44", "ml-dsa-65", "ml-dsa-87", "ml-kem-768", "ml-kem-1024"),
    (cf.MLDSA(65), cf.PureMLDSA(b"context")),
]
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
    *((RSA, cf.OAEP("sha1"), operation) for operation in ("wrap", "unwrap")),
    *all_of("cmac"),
    *((spec, None, "exchange") for spec in (*CURVES, cf.DH("ffdhe2048"))),
]
ON_SOFTHSM = [
    *ON_LOCAL_TOKENS,
    *signatures([cf.RSA(512)], cf.PKCS1v15),
    *aes([cf.GCM()]),
    *all_of("ed25519", "ed448", "x25519", "secp256k1"),
    (cf.EC("secp256k1"), None, "exchange"),
    *generated(cf.DH("ffdhe2048"), cf.RSA(512), cf.DSA(2048)),
]


@contextmanager
def shared(spec, variables=None, samples=()):
    """Store the keys that are slow to make, and check afterwards that the cases left no others."""
    with environment(variables or {}):
        with cf.open(spec) as engine:
            for each in samples:
                engine.generate_key(each, label=f"contract sample {each}", persistent=True)
        yield spec
        with cf.open(spec) as engine:
            assert len(engine.keys()) == len(samples)


@pytest.fixture(scope="class")
def shared_softhsm():
    with throwaway_token() as token, shared(token.spec, token.environment):
        yield token


class TestSoftware(EngineContract):
    required = (
        *ON_SOFTHSM,
        *EVERY_OAEP,
        *all_of(*{each.name for each in algorithms() if not each.weak}),
        *POST_QUANTUM,
        *generated(cf.DSA(512)),
        (cf.DSA(512), cf.DSS()),
    )
    required_features = FEATURES

    @pytest.fixture
    def engine_spec(self, tmp_path):
        return f"software:dir={tmp_path / 'store'};plain=true"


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
    required_features = FEATURES

    @pytest.fixture
    def engine_spec(self, shared_softhsm):
        return shared_softhsm.spec


class TestNSS(EngineContract):
    required = (*ON_LOCAL_TOKENS, *EVERY_OAEP)
    required_features = FEATURES

    @pytest.fixture(scope="class")
    @classmethod
    def engine_spec(cls, tmp_path_factory):
        with shared(nss_database(tmp_path_factory.mktemp("nss"))) as spec:
            yield spec


@pytest.mark.conda
class TestCurrentNSS(EngineContract):
    required = (
        (cf.MLDSA(65), cf.PureMLDSA()),
        *POST_QUANTUM,
        *TestNSS.required,
        *all_of("ed25519"),
    )
    required_features = FEATURES

    @pytest.fixture(scope="class")
    @classmethod
    def engine_spec(cls, current_nss_module, tmp_path_factory):
        spec = nss_database(tmp_path_factory.mktemp("nss"), module=current_nss_module)
        with shared(spec):
            yield spec


class TestTPM(EngineContract):
    required = (
        *signatures(CURVES[:2], cf.ECDSA, hashes=["sha256"]),
        *signatures([RSA], cf.PKCS1v15, hashes=["sha256"]),
        *((spec, None, "generate") for spec in (RSA, *CURVES[:2])),
    )
    required_features = ("persistent", "usage")

    @pytest.fixture(scope="class")
    @classmethod
    def engine_spec(cls, running_tpm, tmp_path_factory):
        token = running_tpm.copied_to(tmp_path_factory.mktemp("tpm"))
        with shared(token.spec, token.environment, [RSA, cf.RSA(3072)]) as spec:
            yield spec


class TestOpenSC(EngineContract):
    required = (
        *signatures(CURVES, cf.ECDSA, hashes=["sha256", "sha384", "sha512"]),
        *signatures([RSA], cf.PKCS1v15, cf.PSS, hashes=["sha256", "sha384", "sha512"]),
        *((spec, None, "generate") for spec in (RSA, *CURVES, cf.EC("secp256k1"))),
        *((spec, None, "exchange") for spec in CURVES),
        (RSA, cf.OAEP(), "decrypt"),
    )
    required_features = ("persistent", "usage", "rename", "certificates")

    @pytest.fixture(scope="class")
    @classmethod
    def engine_spec(cls, card_reader):
        samples = [RSA, cf.RSA(3072), cf.RSA(4096)]
        with inserted_card(card_reader) as card, shared(card.spec, card.environment, samples):
            yield card.spec
            assert len(card.chip.keys) == len(samples)


class TestRemoteToken(EngineContract):
    required = ON_EVERY_TOKEN

    @pytest.fixture(scope="class")
    @classmethod
    def engine_spec(cls):
        with throwaway_token() as token:
            remote = RemoteToken(token)
            remote.start()
            try:
                with shared(remote.spec, remote.environment) as spec:
                    yield spec
            finally:
                remote.kill()


class TestMetaslot(EngineContract):
    required = TestSoftware.required

    @pytest.fixture
    def engine_spec(self, monkeypatch, tmp_path):
        (tmp_path / "config.toml").write_text(
            f'engines.disk = "software:dir={tmp_path / "store"};plain=true"\n'
            'engines.unit = "mau:pace=false"\n'
            'metaslots.both = {engines = ["unit", "disk"], policy = "fastest"}'
        )
        monkeypatch.setenv("CRYPTOFRAME_CONFIG", str(tmp_path / "config.toml"))
        return "both"


class TestMetaslotOverAToken(EngineContract):
    required = ON_SOFTHSM

    @pytest.fixture
    def engine_spec(self, shared_softhsm, monkeypatch, tmp_path):
        (tmp_path / "config.toml").write_text(
            f'engines.hsm = "{shared_softhsm.spec}"\n'
            'metaslots.both = {engines = ["software", "hsm"], policy = "balance"}'
        )
        monkeypatch.setenv("CRYPTOFRAME_CONFIG", str(tmp_path / "config.toml"))
        return "both"
