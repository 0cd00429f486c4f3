"""What the engine has, and its wrapped keys against pyca's."""

import cryptography
import pytest
from cryptography.hazmat.primitives import hashes, keywrap
from cryptography.hazmat.primitives.asymmetric import padding, x25519

import cryptoframe as cf
from cryptoframe.provider import Request, algorithms
from cryptoframe_engines._common import host_keys
from cryptoframe_engines.software import SoftwareProvider, _provider
from support.samples import rsa_key

KEK = bytes(range(32))


def test_it_has_everything_in_the_catalogue(software):
    for each in algorithms():
        for operation in each.operations:
            for mechanism in each.mechanisms(operation):
                answer = software.explain(each.spec, mechanism, operation=operation)
                assert answer or "too small" in str(answer), (each.name, operation, answer)


def test_what_it_does_not_know_is_refused(monkeypatch):
    monkeypatch.delitem(_provider._KINDS, cf.X25519)
    provider = SoftwareProvider()
    for attempt in (
        lambda: provider.check(Request(operation="generate", spec=cf.X25519())),
        lambda: provider.check(Request(operation="derive", spec=cf.AES(128))),
        lambda: provider.check(Request(operation="sign", spec=cf.AES(128), mechanism=cf.HMAC())),
        lambda: host_keys.generate(object()),
    ):
        with pytest.raises(cf.Unsupported):
            attempt()


@pytest.mark.parametrize("spec", [cf.EC("P-521"), cf.DSA(512), cf.X25519(), cf.MLKEM(768)], ids=str)
def test_a_wrapped_private_key_is_rfc_5649_over_pkcs8(software, spec):
    kek = software.import_secret(cf.AES(256), KEK, usage={"wrap", "unwrap"})
    key = software.generate_key(spec, wrappable=True)
    pkcs8 = keywrap.aes_key_unwrap_with_padding(KEK, kek.wrap(key))
    assert host_keys.to_spki(host_keys.from_pkcs8(pkcs8).public_key()) == key.public_key().der()
    for plaintext in (pkcs8, pkcs8 + bytes(7)):  # SoftHSM adds zeros
        restored = kek.unwrap(keywrap.aes_key_wrap_with_padding(KEK, plaintext), spec)
        assert restored.public_key().der() == key.public_key().der()


def test_a_bad_blob_stores_nothing(tmp_path):
    engine = cf.open("software", dir=tmp_path, plain=True)
    kek, spec = engine.import_secret(cf.AES(256), KEK, usage={"wrap", "unwrap"}), cf.EC("P-256")
    key, other = (engine.generate_key(spec, wrappable=True) for _ in range(2))
    blob = kek.wrap(key)
    not_keys = bytes(64), key.public_key().der(), host_keys.to_pkcs8(rsa_key())
    for bad in (blob[:-8], *(keywrap.aes_key_wrap_with_padding(KEK, each) for each in not_keys)):
        with pytest.raises(cf.DecryptionFailed):
            kek.unwrap(bad, spec, persistent=True)
    with pytest.raises(cf.InvalidInput, match="other half"):
        kek.unwrap(blob, spec, public_key=other.public_key(), persistent=True)
    assert not list(tmp_path.iterdir())


def test_an_x25519_peer_of_low_order_is_refused(software):
    with pytest.raises(cf.InvalidInput, match="low order"):
        software.generate_key(cf.X25519()).exchange(
            x25519.X25519PublicKey.from_public_bytes(bytes(32))
        )


def test_a_secret_key_travels_under_oaep(software):
    oaep = padding.OAEP(padding.MGF1(hashes.SHA384()), hashes.SHA384(), b"label")
    private, mechanism = (
        software.import_key(rsa_key(), usage={"unwrap"}),
        cf.OAEP("sha384", b"label"),
    )
    secret = software.import_secret(cf.AES(256), KEK, wrappable=True)
    assert rsa_key().decrypt(private.public_key().wrap(secret, mechanism), oaep) == KEK
    blob = rsa_key().public_key().encrypt(KEK, oaep)
    assert private.unwrap(blob, cf.AES(256), mechanism=mechanism, extractable=True).export() == KEK
    with pytest.raises(cf.DecryptionFailed):
        private.unwrap(blob, cf.AES(128), mechanism=mechanism)


def test_it_names_the_library_that_does_the_work(software):
    assert f"cryptography {cryptography.__version__} with " in software.device_info()["module"]
    assert cf.Metaslot([software]).device_info() == {}
