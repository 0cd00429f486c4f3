"""Moving keys into Vault, from a token and from memory."""

import os

import pytest

import cryptoframe as cf
from cryptoframe.provider import ProviderKey
from cryptoframe_engines.pkcs11.keys import TokenKey
from cryptoframe_engines.vault._client import TransitClient
from support.programs import openssl

pytestmark = pytest.mark.conda

P256, AES, RSA = cf.EC("P-256"), cf.AES(256), cf.RSA(2048)


@pytest.fixture
def vault(importing_mount):
    with cf.open("vault", mount=importing_mount) as engine:
        yield engine


@pytest.fixture(params=["softhsm", "current_nss"])
def hsm(request, monkeypatch):
    """A token, from which any export in clear fails the test."""
    monkeypatch.setattr(TokenKey, "export", ProviderKey.export)
    token = request.getfixturevalue(request.param)
    with cf.open(token.spec if request.param == "softhsm" else token) as engine:
        yield engine


@pytest.fixture
def store(tmp_path):
    with cf.open("software", dir=tmp_path / "keys", plain=True) as engine:
        yield engine


def make(engine, spec, **options):
    usual = {"label": os.urandom(8).hex(), "persistent": True, "wrappable": True}
    return engine.generate_key(spec, **usual | options)


def assert_same_key(original, copy):
    if original.spec == AES:
        assert original.decrypt(copy.encrypt(b"m")) == b"m"
    else:
        verifier = original.public_key() if isinstance(original, cf.PrivateKey) else original
        verifier.verify(copy.sign(b"m"), b"m")


@pytest.mark.parametrize("spec", [P256, RSA, AES, cf.HMACKey(256)], ids=str)
def test_a_key_moves_from_a_token(hsm, vault, spec):
    key = make(hsm, spec)
    copy = key.copy_to(vault)
    assert copy == vault.find_key(label=key.label)
    assert (copy.spec, copy.extractable, copy.wrappable) == (spec, False, False)
    assert_same_key(key, copy)
    assert key.copy_to(vault) == copy
    assert hsm.keys() == [key]


@pytest.mark.parametrize("extractable", [False, True])
@pytest.mark.parametrize("spec", [cf.Ed25519(), cf.HMACKey(264)], ids=str)
def test_a_key_moves_from_a_store(store, vault, spec, extractable):
    key = make(store, spec, extractable=extractable)
    copy = key.copy_to(vault)
    assert copy.extractable == extractable
    assert_same_key(key, copy)


def test_what_vault_cannot_keep_is_reported(store, vault, tmp_path, caplog):
    new_key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"
    certificate = openssl("req", "-x509", *new_key, "-keyout", tmp_path / "k", "-subj", "/CN=x")
    pem = (tmp_path / "k").read_bytes() + certificate
    key = store.import_key(pem, label="web", persistent=True, wrappable=True, certificates=True)
    copy = key.copy_to(vault)
    assert (copy.label, copy.usage, copy.certificates()) == ("web", {"sign"}, [])
    assert caplog.messages[-1].endswith(
        "without its id, its certificates, its permission to be wrapped, its usage 'exchange'"
    )


def test_a_key_gains_no_freedom_by_moving(store, vault):
    signer, kept = make(store, RSA, usage={"sign"}), make(store, P256, wrappable=False)
    with pytest.raises(cf.Unsupported, match="policy"):
        signer.copy_to(vault)
    with pytest.raises(cf.PermissionDenied, match="wrappable"):
        kept.copy_to(vault)
    for key in (signer, kept):
        with pytest.raises(cf.KeyNotFound):
            vault.find_key(label=key.label)


@pytest.mark.parametrize("spec", [P256, AES], ids=str)
def test_another_key_with_the_label_is_left_alone(store, vault, spec):
    other = make(vault, spec, wrappable=False)
    with pytest.raises(cf.KeyExists):
        make(store, spec, label=other.label).copy_to(vault)
    assert vault.find_key(label=other.label) == other


@pytest.mark.parametrize("label", ["interrupted", None])
def test_an_interrupted_copy_is_finished_by_running_it_again(store, vault, monkeypatch, label):
    def stopping_after_the_import(self, method, path, **body):
        answer = request(self, method, path, **body)
        if path.endswith("/import"):
            raise KeyboardInterrupt
        return answer

    key, request = make(store, AES, label=label), TransitClient.request
    monkeypatch.setattr(TransitClient, "request", stopping_after_the_import)
    with pytest.raises(KeyboardInterrupt):
        key.copy_to(vault)
    monkeypatch.setattr(TransitClient, "request", request)
    copy = key.copy_to(vault)
    assert [each for each in vault.keys() if each.label == label] == [copy]
    assert_same_key(key, copy)


def test_the_least_policy_for_importing(server, importing_mount, store, monkeypatch):
    policy = {"wrapping_key": "read", "keys/least/import": "update", "keys/least": "read"}
    paths = {f"{importing_mount}/{path}": allowed for path, allowed in policy.items()}
    monkeypatch.setenv("VAULT_TOKEN", server.new_token(paths))
    key = make(store, P256, label="least")
    copy = key.copy_to(cf.open("vault", mount=importing_mount))
    assert copy.public_key().der() == key.public_key().der()
