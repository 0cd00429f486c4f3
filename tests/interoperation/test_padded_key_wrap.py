"""Secret keys wrapped as RFC 5649 says, against the RFC's examples and against pyca."""

import os

import pytest
from cryptography.hazmat.primitives.keywrap import aes_key_wrap_with_padding

import cryptoframe as cf

# RFC 5649, section 6.
KEK = bytes.fromhex("5840df6e29b02af1ab493b705bf16ea1ae8338f4dcc176a8")
VALUE = bytes.fromhex("c37b7e6492584340bed12207808941155068f738")
BLOB = bytes.fromhex("138bdeaa9b8fa7fc61f97742e72248ee5ae6ae5360d1ae6a5f54f373fa543b6a")


@pytest.fixture(params=["software", "token", pytest.param("current_nss", marks=pytest.mark.conda)])
def kek(request):
    engine = request.getfixturevalue(request.param)
    with cf.open(engine) if request.param == "current_nss" else engine as engine:
        yield engine.import_secret(cf.AES(192), KEK, usage={"wrap", "unwrap"})


def test_the_rfcs_example(kek, request):
    spec = cf.HMACKey(160)
    assert kek.engine.supports(kek.spec, cf.KWP())
    assert kek.unwrap(BLOB, spec, mechanism=cf.KWP(), extractable=True).export() == VALUE
    key = kek.engine.import_secret(spec, VALUE, wrappable=True)
    if request.node.callspec.params["kek"] == "token":
        # SoftHSM would wrap the key with four zeros added.
        with pytest.raises(cf.Unsupported, match="multiple of 64"):
            kek.wrap(key, cf.KWP())
    else:
        assert kek.wrap(key, cf.KWP()) == BLOB


@pytest.mark.parametrize("spec", [cf.AES(128), cf.AES(256), cf.HMACKey(512)], ids=str)
def test_the_blob_is_pycas(kek, spec):
    value = os.urandom(spec.bits // 8)
    blob = kek.wrap(kek.engine.import_secret(spec, value, wrappable=True), cf.KWP())
    assert blob == aes_key_wrap_with_padding(KEK, value)
    assert kek.unwrap(blob, spec, mechanism=cf.KWP(), extractable=True).export() == value
    with pytest.raises(cf.DecryptionFailed):
        kek.unwrap(blob, spec)


def test_a_damaged_blob_or_another_size_is_refused(kek):
    damaged = BLOB[:-1] + b"\0"
    for blob, spec in ((damaged, cf.HMACKey(160)), (BLOB, cf.HMACKey(192))):
        with pytest.raises(cf.DecryptionFailed):
            kek.unwrap(blob, spec, mechanism=cf.KWP(), label="refused")
    with pytest.raises((cf.DecryptionFailed, cf.Unsupported)):  # NSS blames the key's size
        kek.unwrap(BLOB, cf.AES(192), mechanism=cf.KWP(), label="refused")
    assert "refused" not in [key.label for key in kek.engine.keys()]


def test_no_other_mechanism_wraps(software):
    key = software.generate_key(cf.AES(256), usage={"wrap"}, wrappable=True)
    with pytest.raises(cf.Unsupported, match="KWP, not GCM"):
        key.wrap(key, cf.GCM())
