import pytest

import cryptoframe as cf
from cryptoframe.provider import Request
from cryptoframe_engines.mau import MauProvider
from support.programs import python
from support.vectors import nist, octets


@pytest.fixture
def mau():
    with cf.open("mau", device="t1", allow_weak=True) as engine:
        yield engine


@pytest.mark.parametrize(
    "spec", [cf.RSA(2112), cf.DSA(2048), cf.EC("P-256"), cf.DH("ffdhe2048"), cf.AES(128)], ids=str
)
def test_declines_what_the_t1_cannot_do(mau, spec):
    assert not mau.supports(spec)
    with pytest.raises(cf.Unsupported, match="RSA up to 2048 bits, DSA up to 1024"):
        mau.generate_key(spec)
    assert mau.stats() == []


def test_what_the_engine_does_not_know_is_refused():
    t2 = MauProvider(device="t2", pace=False)
    t2.check(Request(operation="sign", spec=cf.RSA(2048), mechanism=cf.PSS()))
    for operation, spec, mechanism in [
        ("generate", cf.Ed25519(), None),
        ("unwrap", cf.RSA(2048), cf.OAEP()),
        ("wrap", cf.AES(128), None),
        ("encapsulate", cf.EC("P-256"), None),
        ("sign", cf.RSA(2048), cf.EdDSA()),
    ]:
        with pytest.raises(cf.Unsupported):
            t2.check(Request(operation=operation, spec=spec, mechanism=mechanism))


def test_an_unknown_device_is_refused():
    with pytest.raises(cf.InvalidInput, match="no device 't9'; use t1"):
        cf.open("mau:device=t9")


@pytest.mark.parametrize(
    ("spec", "name", "concurrency"),
    [
        ("mau", "mau", 32),
        ("mau:device=t1;pace=false", "mau", 32),
        ("mau:units=4;clock-mhz=1000", "mau:clock_mhz=1000;units=4", 16),
        ("mau:device=t2;placement=bound", "mau:device=t2;placement=bound", 64),
        ("mau:device=bcm5820;crt=yes", "mau:device=bcm5820;crt=true", 8),
        ("mau:device=sca4000", "mau:device=sca4000", 32),
        ("mau:busy=0.5;seed=1", "mau:busy=0.5", 32),
    ],
)
def test_the_name_says_what_differs_and_the_concurrency_fills_the_device(spec, name, concurrency):
    engine = cf.open(spec, allow_weak=True)
    assert (engine.name, engine._backend.provider.concurrency) == (name, concurrency)
    filled = engine.predict(cf.RSA(1024), operation="sign", threads=concurrency)
    assert filled.unit_utilisation > 0.99
    assert filled.paced == ("pace=false" not in spec)


def test_the_t2_takes_the_default_mode(software):
    raw = bytes(range(16))
    key = cf.open("mau", device="t2").import_secret(cf.AES(128), raw)
    assert software.import_secret(key.spec, raw).decrypt(key.encrypt(b"secret")) == b"secret"


def test_a_device_without_gcm_says_what_it_has():
    key = cf.open("mau:device=t2;aes_modes=cbc,ctr").generate_key(cf.AES(128))
    with pytest.raises(cf.Unsupported, match=r"EC up to 521 bits, AES-CBC, AES-CTR\. .*: CBC, CTR"):
        key.encrypt(b"secret")


@pytest.mark.parametrize("file", ["CBC/CBCMMT128.rsp", "CBC/CBCMMT256.rsp", "CTR/aes-192-ctr.txt"])
def test_the_t2_gives_nists_answers(file):
    t2 = cf.open("mau", device="t2")
    records = nist(f"ciphers/AES/{file}", {"CIPHERTEXT"})
    records = [each for each in records if each["heading"] == "ENCRYPT"]
    for record in records:
        raw, iv, plaintext, ciphertext = octets(record, "KEY", "IV", "PLAINTEXT", "CIPHERTEXT")
        key = t2.import_secret(cf.AES(8 * len(raw)), raw)
        mechanism = cf.CBC(iv, padding=False) if "CBC" in file else cf.CTR(iv)
        assert key.encrypt(plaintext, mechanism) == ciphertext
        with key.decryptor(mechanism) as stream:
            pieces = stream.update(ciphertext[:7]), stream.update(ciphertext[7:]), stream.finalize()
        assert b"".join(pieces) == plaintext
    assert len(records) >= 3


def test_simpy_is_loaded_only_when_time_is_modelled():
    source = """
        import sys, cryptoframe as cf
        cf.open("mau", pace=False).generate_key(cf.RSA(2048)).sign(b"")
        print("simpy" in sys.modules, cf.open("mau") and "simpy" in sys.modules)
    """
    assert python(source).stdout == "False True\n"
