"""Every engine, and every module, against the one contract."""

import pytest

import cryptoframe as cf
from cryptoframe.provider import algorithms
from cryptoframe.testing import EngineContract
from cryptoframe_engines._common.softhsm import environment
from support.card import inserted_card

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
    def engine_spec(self, softhsm):
        return softhsm.spec


class TestNSS(EngineContract):
    required = (*ON_LOCAL_TOKENS, *EVERY_OAEP)
    required_features = FEATURES

    @pytest.fixture
    def engine_spec(self, nss):
        return nss


@pytest.mark.conda
class TestCurrentNSS(EngineContract):
    required = (
        (cf.MLDSA(65), cf.PureMLDSA()),
        *POST_QUANTUM,
        *TestNSS.required,
        *all_of("ed25519"),
    )
    required_features = FEATURES

    @pytest.fixture
    def engine_spec(self, current_nss):
        return current_nss


@pytest.fixture(scope="session")
def tpm_samples(running_tpm, tmp_path_factory):
    """A database with a key of each spec that the TPM is slow to generate."""
    token = running_tpm.copied_to(tmp_path_factory.mktemp("tpm"))
    with environment(token.environment), cf.open(token.spec) as engine:
        for spec in (RSA, cf.RSA(3072)):
            engine.generate_key(spec, label=f"contract sample {spec}", persistent=True)
    return token


class TestTPM(EngineContract):
    required = (
        *signatures(CURVES[:2], cf.ECDSA, hashes=["sha256"]),
        *signatures([RSA], cf.PKCS1v15, hashes=["sha256"]),
        *((spec, None, "generate") for spec in (RSA, *CURVES[:2])),
    )
    required_features = ("persistent", "usage")

    @pytest.fixture
    def engine_spec(self, tpm_samples, tpm):
        tpm_samples.copied_to(tpm.directory)
        yield tpm.spec
        with cf.open(tpm.spec) as engine:
            assert len(engine.keys()) == 2


@pytest.fixture(scope="session")
def card_samples(card_reader):
    """A card with a key of each spec that is slow to generate."""
    with (
        inserted_card(card_reader) as card,
        environment(card.environment),
        cf.open(card.spec) as engine,
    ):
        for spec in map(cf.RSA, (2048, 3072, 4096)):
            engine.generate_key(spec, label=f"contract sample {spec}", persistent=True)
    return card.chip


class TestOpenSC(EngineContract):
    required = (
        *signatures(CURVES, cf.ECDSA, hashes=["sha256", "sha384", "sha512"]),
        *signatures([RSA], cf.PKCS1v15, cf.PSS, hashes=["sha256", "sha384", "sha512"]),
        *((spec, None, "generate") for spec in (RSA, *CURVES, cf.EC("secp256k1"))),
        *((spec, None, "exchange") for spec in CURVES),
        (RSA, cf.OAEP(), "decrypt"),
    )
    required_features = ("persistent", "usage", "rename", "certificates")

    @pytest.fixture
    def engine_spec(self, card_samples, card):
        card.chip.files |= card_samples.files
        card.chip.keys |= card_samples.keys
        yield card.spec
        assert card.chip.keys == card_samples.keys


class TestRemoteToken(EngineContract):
    required = ON_EVERY_TOKEN

    @pytest.fixture
    def engine_spec(self, remote):
        return remote.spec


class TestMetaslot(EngineContract):
    required = TestSoftware.required

    @pytest.fixture
    def engine_spec(self, tmp_path):
        return f"metaslot:engines=mau:pace=false,software:dir={tmp_path};plain=true;policy=fastest"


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
