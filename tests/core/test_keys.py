"""The framework's own rules about keys, which hold whichever engine is below."""

import mmap

import pytest

import cryptoframe as cf
from cryptoframe._core import aes_modes
from support.programs import python
from support.samples import rsa_key

IV = bytes(16)


def test_a_new_key_wraps_only_if_it_was_asked_to(engines):
    for engine in engines["software"], engines["pkcs11"]:
        aes, rsa = engine.generate_key(cf.AES(128)), engine.import_key(rsa_key())
        assert (aes.usage, rsa.usage) == ({"encrypt", "decrypt", "sign"}, {"sign", "decrypt"})
        cargo, oaep = engine.generate_key(cf.AES(128), extractable=True), cf.OAEP("sha1")
        for wrap in (lambda: aes.wrap(cargo), lambda: rsa.public_key().wrap(cargo, oaep)):  # noqa: B023
            with pytest.raises(cf.PermissionDenied, match="wrap' in usage"):
                wrap()
        both = engine.import_key(rsa_key(), usage={"unwrap", "decrypt"})
        assert both.decrypt(both.public_key().wrap(cargo, oaep), oaep) == cargo.export()


def test_a_mechanism_that_does_not_fit_names_those_that_do(software):
    with pytest.raises(cf.Unsupported, match="sign with ECDSA, not PSS"):
        software.generate_key(cf.EC("P-256")).sign(b"", cf.PSS())
    with pytest.raises(cf.Unsupported, match=r"too small .* would work: .*PKCS1v15\('sha256'\)"):
        software.generate_key(cf.RSA(512)).sign(b"")
    with pytest.raises(cf.Unsupported, match="whole messages"):
        software.generate_key(cf.Ed25519()).sign_digest(bytes(64))
    with pytest.raises(cf.Unsupported, match="cannot encrypt"):
        software.generate_key(cf.HMACKey(256)).encrypt(b"")


@pytest.mark.parametrize("mechanism", ["sha256", cf.GCM, cf.CBC, IV])
def test_what_is_no_mechanism_is_a_type_error(software, mechanism):
    key = software.generate_key(cf.AES(128))
    key.encrypt(b"", cf.CBC(IV))
    with pytest.raises(TypeError):
        key.encrypt(b"", mechanism)


def test_old_sha1_signatures_verify_without_allow_weak(software):
    key, sha1 = software.generate_key(cf.EC("P-256")), cf.ECDSA("sha1")
    strict = cf.open("software")
    strict.import_key(key.public_key().pem()).verify(key.sign(b"old", sha1), b"old", sha1)
    assert strict.supports(cf.HMACKey(160), cf.HMAC("sha1"))
    with pytest.raises(cf.Unsupported, match="allow_weak"):
        strict.generate_key(cf.EC("P-256")).sign_digest(bytes(20), sha1)


def test_a_signature_plus_the_modulus_is_invalid(engines):
    for engine in engines.values():
        key = engine.import_key(
            engines["software"].generate_key(cf.RSA(1024), extractable=True).export()
        )
        n = key._key.public.public_numbers().n
        signatures = ((m, int.from_bytes(key.sign(m)) + n) for m in map(bytes, range(20000)))
        message, twin = next(each for each in signatures if each[1] < 1 << 1024)
        with pytest.raises(cf.InvalidSignature):
            key.public_key().verify(twin.to_bytes(128), message)


@pytest.mark.parametrize(
    "options",
    [{"label": ""}, {"label": "x" * 256}, {"label": "a\0"}, {"label": "\ud800"}, {"id": b""}],
)
def test_bad_names_are_refused(software, options):
    with pytest.raises(cf.InvalidInput):
        software.generate_key(cf.AES(128), **options)


def test_a_key_without_a_name_goes_with_its_last_reference(software):
    software.generate_key(cf.AES(128))
    software.generate_key(cf.AES(128), label="kept")
    public = software.generate_key(cf.Ed25519()).public_key()
    assert [key.label for key in software.keys()] == ["kept", None]
    del public
    assert [key.label for key in software.keys()] == ["kept"]


def test_a_pair_is_not_destroyed_through_its_public_half(software):
    key = software.generate_key(cf.Ed25519())
    with pytest.raises(cf.InvalidInput, match="half of a pair"):
        key.public_key().destroy()
    software.import_key(key.public_key()).verify(key.sign(b""), b"")


@pytest.mark.parametrize("name", ["software", "pkcs11"])
@pytest.mark.parametrize("spec", [cf.EC("P-256"), cf.AES(128)], ids=str)
def test_a_key_equals_itself_however_it_was_found(engines, name, spec):
    engine = engines[name]
    naming = {"label": "key", "id": b"1", "persistent": engine.holds_keys}
    key = engine.generate_key(spec, **naming)
    assert {key, engine.find_key(label="key"), *engine.keys()} == {key}
    key.destroy()
    assert engine.generate_key(spec, **naming) != key


def test_a_dropped_stream_ends(software):
    software.generate_key(cf.AES(128)).encryptor().update(b"data")
    assert [row["count"] for row in software.stats()] == [1]


def test_wrap_refuses_what_would_come_back_changed(engines):
    wrapping = engines["pkcs11"].generate_key(cf.AES(128), usage={"wrap"})
    with pytest.raises(cf.InvalidInput, match="steps of 64"):
        wrapping.wrap(engines["pkcs11"].generate_key(cf.HMACKey(160), extractable=True))
    with pytest.raises(cf.InvalidInput, match="another engine"):
        wrapping.wrap(engines["software"].generate_key(cf.AES(128), extractable=True))


def test_data_past_the_limit_is_refused_without_being_read(software):
    key = software.generate_key(cf.AES(128))
    with mmap.mmap(-1, 2**31) as huge, key.encryptor() as stream:
        for call in (key.encrypt, key.decrypt, stream.update):
            with pytest.raises(cf.InvalidInput, match="the limit is 1,073,741,8"):
                call(huge)
        assert key.decrypt(stream.update(b"it goes on") + stream.finalize()) == b"it goes on"


def test_a_gcm_stream_writes_no_more_than_can_be_read_back(software, monkeypatch):
    monkeypatch.setattr(aes_modes, "MAX_CALL_BYTES", 32)
    monkeypatch.setattr(aes_modes, "MAX_CIPHERTEXT_BYTES", 60)
    key = software.generate_key(cf.AES(128))
    for stream, fits in ((key.encryptor(), 32), (key.decryptor(), 60)):
        stream.update(bytes(fits))
        with pytest.raises(cf.InvalidInput, match="limit of a GCM message"):
            stream.update(b"!")
        with pytest.raises(cf.Closed):
            stream.finalize()


def test_a_stream_does_not_hide_the_error_that_left_its_block(software):
    with pytest.raises(ZeroDivisionError), software.generate_key(cf.AES(128)).encryptor():
        raise ZeroDivisionError


def test_a_stream_ends_with_its_key_or_its_engine(software):
    first, second = (software.generate_key(cf.AES(128)) for _ in range(2))
    streams = first.encryptor(), second.encryptor()
    first.destroy()
    with pytest.raises(cf.KeyNotFound):
        streams[0].update(b"")
    software.close()
    with pytest.raises(cf.Closed):
        streams[1].finalize()


def test_stats(software):
    ec, aes = software.generate_key(cf.EC("P-256")), software.generate_key(cf.AES(256))
    ec.exchange(ec.public_key())
    with pytest.raises(cf.InvalidSignature):
        ec.public_key().verify(ec.sign(b""), b"other")
    for _ in range(2000):
        aes.encrypt(b"")
    with aes.encryptor(cf.CTR(IV)) as stream:
        stream.update(b"one"), stream.update(b"stream"), stream.finalize()
    rows = software.stats()
    assert [(row["operation"], row["algorithm"], row["count"], row["errors"]) for row in rows] == [
        ("exchange", "ecdhp256", 1, 0),
        ("sign", "ecdsap256", 1, 0),
        ("verify", "ecdsap256", 1, 1),
        ("encrypt", "aes-256-gcm", 2000, 0),
        ("encrypt", "aes-256-ctr", 1, 0),
    ]
    assert {(row["engine"], row["fallback_reason"]) for row in rows} == {("software", None)}
    assert all(row["seconds"] > 0 for row in rows)


def test_stats_are_per_process():
    source = """
        import os, cryptoframe as cf
        engine = cf.open()
        engine.random(1)
        if not os.fork():
            print(engine.stats(), flush=True)
            os._exit(0)
        os.wait()
        print(engine.stats()[0]["count"])
    """
    assert python(source).stdout.split() == ["[]", "1"]


@pytest.mark.parametrize("size", [0, 7, 12, 27])
@pytest.mark.parametrize("spec", ["software", "mau:device=t2"])
def test_gcm_data_that_is_too_short_for_its_nonce_and_tag_fails_to_decrypt(spec, size):
    with cf.open(spec) as engine, pytest.raises(cf.DecryptionFailed):
        engine.generate_key(cf.AES(128)).decrypt(bytes(size))


@pytest.mark.parametrize("size", [0, 15, 16, 32, 33])
@pytest.mark.parametrize("piece", [1, 16, 17])
def test_a_padded_cbc_stream_agrees_with_a_single_call_however_it_is_cut(software, size, piece):
    def streamed(stream, data):
        pieces = [stream.update(data[at : at + piece]) for at in range(0, len(data), piece)]
        return b"".join(pieces) + stream.finalize()

    key, cbc, plaintext = software.generate_key(cf.AES(128)), cf.CBC(IV), bytes(range(size))
    ciphertext = key.encrypt(plaintext, cbc)
    assert streamed(key.encryptor(cbc), plaintext) == ciphertext
    assert streamed(key.decryptor(cbc), ciphertext) == plaintext
    for cut in (b"", ciphertext[:-1]):
        with pytest.raises(cf.DecryptionFailed):
            streamed(key.decryptor(cbc), cut)
