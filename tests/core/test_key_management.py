"""The framework's rules about usage, wrapping, copying, renaming and certificates."""

import datetime
import io
import logging

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, keywrap, serialization
from cryptography.hazmat.primitives.asymmetric import padding
from cryptography.hazmat.primitives.serialization import Encoding, pkcs12

import cryptoframe as cf
from cryptoframe._algorithms import family_of
from cryptoframe._config import registry
from cryptoframe._core.keys import transfer
from cryptoframe.provider import Provider, ProviderKey, algorithms
from support.samples import rsa_key

SECRET, P256 = bytes(range(32)), cf.EC("P-256")
OAEP = padding.OAEP(padding.MGF1(hashes.SHA256()), hashes.SHA256(), None)


def certificate(key):
    name, now = x509.Name.from_rfc4514_string("CN=test"), datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now)
    return builder.sign(key, hashes.SHA256())


def key_store(folder):
    return cf.open("software", dir=folder, plain=True)


@pytest.fixture(params=["software", "metaslot:engines=mau,software"])
def engine(request):
    with cf.open(request.param) as engine:
        yield engine


def test_usage_brings_its_public_operation_and_nothing_else(engine):
    key = engine.import_key(rsa_key(), usage={"sign"})
    public, secret = key.public_key(), engine.generate_key(cf.AES(128), wrappable=True)
    public.verify(key.sign(b"m"), b"m")
    for call in (
        lambda: key.decrypt(bytes(256)),
        lambda: key.as_cryptography().decrypt(bytes(256), OAEP),
        lambda: key.unwrap(bytes(256), cf.AES(128)),
        lambda: public.encrypt(b"m"),
        lambda: public.wrap(secret),
    ):
        with pytest.raises(cf.PermissionDenied, match="its usage is sign"):
            call()
    assert "its usage is sign" in str(engine.explain(key, cf.OAEP()))
    assert engine.import_key(rsa_key()).usage == {"sign", "decrypt"}
    assert engine.import_key(rsa_key(), usage=["wrap", "unwrap"]).usage == {"unwrap"}


@pytest.mark.parametrize(
    ("usage", "error"),
    [
        ("sign", TypeError),
        ([1], TypeError),
        *((u, cf.InvalidInput) for u in ([], ["decrypt"], ["Sign"])),
    ],
)
def test_a_usage_that_the_key_cannot_have_is_refused(software, usage, error):
    with pytest.raises(error, match="usage"):
        software.generate_key(P256, usage=usage)


def test_a_wrappable_key_leaves_wrapped_and_never_in_clear(engine):
    wrapping = engine.import_secret(cf.AES(256), SECRET, usage={"wrap"})
    key = engine.import_key(rsa_key(), wrappable=True)
    assert (key.wrappable, key.extractable, key.persistent) == (True, False, False)
    der = keywrap.aes_key_unwrap_with_padding(SECRET, wrapping.wrap(key))
    unwrapped = serialization.load_der_private_key(der, None)
    assert unwrapped.private_numbers() == rsa_key().private_numbers()
    for call in (key.export, lambda: wrapping.wrap(engine.import_key(rsa_key()))):
        with pytest.raises(cf.PermissionDenied, match="cannot leave its engine"):
            call()
    with pytest.raises(cf.Unsupported, match="is public"):
        wrapping.wrap(key.public_key())


def test_rsa_wraps_a_secret_key_of_any_engine(engine, software):
    secret = software.import_secret(cf.AES(256), SECRET, wrappable=True)
    private = engine.import_key(rsa_key(), usage={"unwrap"})
    blob = private.public_key().wrap(secret)
    assert rsa_key().decrypt(blob, OAEP) == SECRET
    assert private.unwrap(blob, cf.AES(256), extractable=True).export() == SECRET
    for damaged, spec in ((blob[1:], cf.AES(256)), (blob, cf.AES(128))):
        with pytest.raises(cf.DecryptionFailed):
            private.unwrap(damaged, spec)
    with pytest.raises(cf.InvalidInput, match="too long"):
        private.public_key().wrap(software.generate_key(cf.HMACKey(4096), wrappable=True))


def test_a_key_that_is_not_the_given_public_keys_other_half_is_not_kept(engine):
    wrapping = engine.generate_key(cf.AES(256), usage={"wrap", "unwrap"})
    blob = wrapping.wrap(engine.generate_key(P256, wrappable=True))
    other = engine.generate_key(P256)
    with pytest.raises(cf.InvalidInput, match=r"public.key"):
        wrapping.unwrap(blob, P256, other.public_key(), label="restored")
    assert "restored" not in [key.label for key in engine.keys()]


USAGES = [
    (spec, usage)
    for spec in {each.spec: None for each in algorithms() if not each.weak}
    if getattr(spec, "bits", 0) <= 2048 and not isinstance(spec, cf.DSA)
    for usage in sorted(family_of(spec).full_usage)
    if not isinstance(spec, cf.AES | cf.EC) or spec.bits == 256
]


@pytest.fixture
def quick_transport(monkeypatch):
    monkeypatch.setattr(transfer, "_TRANSPORT_PAIR", cf.RSA(1024))


@pytest.mark.parametrize(("spec", "usage"), USAGES, ids=str)
@pytest.mark.usefixtures("quick_transport")
def test_a_copy_is_the_same_key_whatever_it_may_do(software, spec, usage):
    key = software.generate_key(spec, label="k", wrappable=True, usage={usage})
    with cf.open("software", allow_weak=True) as other:
        copy = key.copy_to(other)
        assert (copy.label, copy.id, copy.usage) == ("k", key.id, {usage})
        assert (copy.wrappable, copy.extractable) == (True, False)
        assert (software.keys(), other.keys()) == ([key], [copy])
        if usage != "unwrap" or isinstance(key, cf.PrivateKey):
            assert len(cf.Metaslot([software, other]).keys()) == 1


def test_only_what_may_leave_is_copied(engine, software):
    key = engine.import_key(rsa_key(), label="k")
    with pytest.raises(cf.PermissionDenied):
        key.copy_to(software)
    assert isinstance(key.public_key().copy_to(software), cf.PublicKey)


def test_a_copy_keeps_its_certificates_and_is_stored(tmp_path):
    with key_store(tmp_path / "a") as a, key_store(tmp_path / "b") as b:
        key = a.import_key(rsa_key(), label="k", persistent=True, extractable=True)
        key.store_certificates(leaf := certificate(rsa_key()))
        key.copy_to(b)
        with pytest.raises(cf.KeyExists):
            key.copy_to(b)
    assert cf.open("software", dir=tmp_path / "b").find_key(label="k").certificates() == [leaf]


def test_a_copy_that_lacks_its_chain_is_finished_only_if_it_is_the_same_key(tmp_path):
    options = {"label": "k", "id": b"1", "persistent": True, "extractable": True}
    key = key_store(tmp_path / "source").import_key(rsa_key(), **options)
    key.store_certificates(leaf := certificate(rsa_key()))
    same, other, narrower = (key_store(tmp_path / name) for name in "abc")
    same.import_key(rsa_key(), **options)
    other.import_key(rsa_key(2048, 1), **options)
    narrower.import_key(rsa_key(), usage={"sign"}, **options)
    assert key.copy_to(same).certificates() == [leaf]
    for store in (other, narrower):
        with pytest.raises(cf.KeyExists):
            key.copy_to(store)
        assert store.certificates() == []


def test_certificates_are_replaced_checked_and_removed(engine):
    key, leaf, other = (
        engine.import_key(rsa_key()),
        *map(certificate, (rsa_key(), rsa_key(2048, 1))),
    )
    key.store_certificates(b"".join(each.public_bytes(Encoding.PEM) for each in (leaf, other)))
    with pytest.raises(cf.InvalidInput, match="another key"):
        key.store_certificates([other, leaf])
    assert key.public_key().certificates() == [leaf, other]
    assert len(engine.certificates()) == 2
    key.store_certificates([])
    assert key.certificates() == []


def test_a_files_chain_is_kept_only_when_asked(software):
    leaf, plain = certificate(rsa_key()), serialization.NoEncryption()
    bundle = pkcs12.serialize_key_and_certificates(None, rsa_key(), leaf, None, plain)
    assert software.import_key(bundle).certificates() == []
    assert software.import_key(bundle, certificates=True).certificates() == [leaf]


def test_a_renamed_key_lasts_and_is_found_by_its_new_name_only(engine):
    engine.generate_key(P256).rename("first")
    key = engine.find_key(label="first")
    key.rename("second")
    assert (key.label, key.public_key().label, key.uri) == ("second", "second", None)
    assert engine.find_key(label="second") == key
    with pytest.raises(cf.KeyNotFound):
        engine.find_key(label="first")


def test_a_metaslot_renames_every_replica_or_none(tmp_path):
    stores = [key_store(tmp_path / name) for name in "ab"]
    for store in stores:
        store.import_key(rsa_key(), label="k", persistent=True)
    stores[1].generate_key(P256, label="taken", persistent=True)
    key = cf.Metaslot(stores).find_key(label="k")
    with pytest.raises(cf.KeyExists):
        key.rename("taken")
    key.rename("new")
    assert [store.find_key(label="new").spec for store in stores] == [key.spec] * 2


def test_a_seed_needs_its_spec_and_its_length(software):
    key = software.import_key(SECRET, spec=cf.MLDSA(44), extractable=True)
    assert serialization.load_pem_private_key(key.export(), None).private_bytes_raw() == SECRET
    with pytest.raises(cf.InvalidInput, match="32 bytes are not the seed"):
        software.import_key(SECRET, spec=cf.MLKEM(768))


def test_a_short_hmac_key_is_warned_of(software, caplog):
    software.generate_key(cf.HMACKey(112))
    software.generate_key(cf.HMACKey(32))
    [record] = caplog.records
    assert (record.levelno, "HMACKey(256)" in record.message) == (logging.WARNING, True)


@pytest.fixture
def silent_engine(monkeypatch):
    """An engine that does not say whether it holds keys."""

    class Silent(Provider):
        def check(self, request):
            pass

        def import_key(self, key, options):
            return ProviderKey(cf.RSA(2048), options, key.public_key())

    monkeypatch.setattr(registry, "_registered", {"silent": Silent})
    return cf.open("silent")


def test_a_metaslot_warns_once_of_an_engine_that_does_not_say_where_keys_go(silent_engine, caplog):
    slot = cf.Metaslot([silent_engine, "software"])
    for _ in range(2):
        slot.import_key(rsa_key())
    [message] = caplog.messages
    assert "silent was given a private or secret key" in message


def test_explain_answers_for_a_key_that_cannot_be_used(engine):
    key = engine.generate_key(P256)
    assert not engine.explain(key, operation="generate")
    assert engine.explain(key, operation="verify_many")
    key.destroy()
    assert "has been destroyed" in str(engine.explain(key))


def test_a_weak_key_does_not_come_in_by_unwrapping_or_copying(software):
    weak = software.import_key(rsa_key(1024), wrappable=True)
    blob = software.import_secret(cf.AES(256), SECRET, usage={"wrap"}).wrap(weak)
    with cf.open("software") as strict:
        unwrapping = strict.import_secret(cf.AES(256), SECRET, usage={"unwrap"})
        for call in (lambda: unwrapping.unwrap(blob, weak.spec), lambda: weak.copy_to(strict)):
            with pytest.raises(cf.Unsupported, match="allow_weak"):
                call()


def test_copying_keeps_to_both_engines_lists(software):
    slot = cf.open("metaslot:engines=software;deny-mechanisms=oaep")
    with pytest.raises(cf.Unsupported, match="lists oaep"):
        slot.generate_key(cf.AES(128), wrappable=True).copy_to(software)
    with pytest.raises(cf.Unsupported, match="lists import"):
        software.generate_key(P256, wrappable=True).copy_to(
            cf.open("software:deny-mechanisms=import")
        )


def test_a_wrappable_key_is_not_copied_off_a_token_into_memory(token, software):
    with pytest.raises(cf.PermissionDenied, match="would be in clear"):
        token.generate_key(P256, wrappable=True).copy_to(software)
    assert software.keys() == []


def test_secret_keys_are_compared_by_an_operation_that_both_may_do(software):
    other = cf.open("software:deny-mechanisms=gcm")
    software.generate_key(cf.AES(128), label="k", extractable=True).copy_to(other)
    assert len(cf.Metaslot([software, other]).keys()) == 1


def test_a_file_is_not_encrypted_to_a_key_that_may_only_verify(software):
    public = software.import_key(software.generate_key(P256).public_key(), usage={"sign"})
    with pytest.raises(cf.PermissionDenied):
        cf.encrypt_file(public, io.BytesIO(), io.BytesIO())
