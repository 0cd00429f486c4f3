"""The contract, NIST's answers, and keys and messages at the edges."""

from collections import Counter

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

import cryptoframe as cf
from cryptoframe.testing import EngineContract
from cryptoframe_engines.cuda import _layout
from cryptoframe_engines.cuda._rsa import LONGEST_DEVICE_MESSAGE
from support import gpu
from support.rsa_keys import nist_key, rsa_key
from support.vectors import hash_name, nist, numbers, octets

SIZES = 2048, 3072, 4096
V15 = cf.PKCS1v15()


class TestCuda(EngineContract):
    required = (
        *(
            (cf.RSA(bits), scheme(hash), operation)
            for bits in SIZES
            for scheme in (cf.PSS, cf.PKCS1v15)
            for hash in ("sha256", "sha512")
            for operation in ("sign", "sign_digest", "verify", "verify_digest")
        ),
        *(
            (cf.RSA(2048), scheme(hash))
            for scheme in (cf.PSS, cf.PKCS1v15)
            for hash in _layout.HASHES
        ),
        *(
            (cf.RSA(bits), None, operation)
            for bits in SIZES
            for operation in ("generate", "import")
        ),
    )

    @pytest.fixture
    def engine_spec(self, device):
        return "cuda"


@pytest.mark.parametrize("file", ["SigGen15_186-2.txt", "SigGenPSS_186-2.txt"])
def test_signatures_are_nists(engine, file, monkeypatch, scale):
    records = nist(f"asymmetric/RSA/FIPS_186-2/{file}", {"S"})
    records, met = [record for record in records if int(record["mod"]) in SIZES], set()
    assert len(records) == 150
    for record in records[:: 1 if gpu.ON_GPU else scale(10, 1)]:
        key = engine.import_key(nist_key(*numbers(record, "n", "e", "d")))
        hash, (message, signature) = hash_name(record["SHAAlg"]), octets(record, "Msg", "S")
        salt = bytes.fromhex(record.get("SaltVal", ""))
        monkeypatch.setattr(_layout, "salts", lambda size, salt=salt: salt[:size])
        mechanism = cf.PSS(hash, len(salt)) if "PSS" in file else cf.PKCS1v15(hash)
        assert key.sign(message, mechanism) == signature
        key.public_key().verify(signature, message, mechanism)
        met.add((key.spec.bits, hash))
    assert len(met) == 15


@pytest.mark.parametrize("file", ["SigVer15_186-3.rsp", "SigVerPSS_186-3.rsp"])
def test_verdicts_are_nists(engine, file):
    met = Counter()
    for record in nist(f"asymmetric/RSA/FIPS_186-2/{file}", {"Result"}):
        if int(record["mod"]) not in SIZES:
            continue
        hash, (message, signature) = hash_name(record["SHAAlg"]), octets(record, "Msg", "S")
        salt = 0 if record["SaltVal"] == "00" else len(record["SaltVal"]) // 2
        mechanism = cf.PSS(hash, salt) if "PSS" in file else cf.PKCS1v15(hash)
        public = engine.import_key(rsa.RSAPublicNumbers(*numbers(record, "e", "n")).public_key())
        if record["Result"][0] == "P":
            public.verify(signature, message, mechanism)
        else:
            with pytest.raises(cf.InvalidSignature):
                public.verify(signature, message, mechanism)
        met[record["Result"][0]] += 1
    assert met["P"] >= 30
    assert met["F"] >= 150


@pytest.mark.parametrize(
    ("p_bits", "q_bits", "e"),
    [
        (1025, 1023, 3),
        (1014, 1034, 65537),
        (1538, 1534, 2**64 + 13),
        (2026, 2070, 65537),
    ],
)
def test_primes_of_unequal_length(engine, expected, p_bits, q_bits, e):
    private, messages = rsa_key(p_bits, q_bits, e), [b"", b"a", b"b"]
    assert engine.import_key(private).sign_many(messages, V15) == expected(messages, private)


def test_a_longer_prime_gets_more_limbs(engine, expected, scale):
    shapes = {(1035, 1013): (64, 55), (510, 1538): (64, 55), (1539, 509): (64, 74)}
    shapes |= {(2070, 1002): (96, 74)}
    for lengths, shape in shapes.items():
        assert _layout.Shape.of(sum(lengths), max(lengths)) == _layout.Shape(*shape)
    for lengths in shapes if gpu.ON_GPU else scale((), shapes):  # each takes seconds to build
        private = rsa_key(*lengths)
        assert [engine.import_key(private).sign(b"m", V15)] == expected([b"m"], private)


@pytest.mark.parametrize("lengths", [(2071, 2025), (1920, 128)])
def test_primes_that_are_too_unequal_go_to_software(engine, software, expected, lengths):
    private = rsa_key(*lengths)
    with pytest.raises(cf.Unsupported, match="primes of 256 to 2070 bits"):
        engine.import_key(private)
    with cf.Metaslot([engine, software]) as both:
        assert [both.import_key(private).sign(b"m", V15)] == expected([b"m"], private)


def test_messages_of_every_kind_of_length_share_a_batch(key, expected):
    short = [b"m" * length for length in (0, 1, 55, 56, 0, 64, 1000, LONGEST_DEVICE_MESSAGE, 0)]
    for messages in (short, [*short, b"m" * (LONGEST_DEVICE_MESSAGE + 1)], [b"", b""], []):
        assert key.sign_many(messages, V15) == expected(messages)


@pytest.mark.parametrize("bits", SIZES)
@pytest.mark.parametrize(("hash", "size"), [("sha1", 20), ("sha512", 64)])
def test_pss_draws_a_salt_for_each_message_up_to_the_longest(engine, software, bits, hash, size):
    key, mechanism = engine.import_key(rsa_key(bits // 2)), cf.PSS(hash, bits // 8 - size - 2)
    first, second = key.sign_many([b"m", b"m"], mechanism)
    assert first != second
    for signature in (first, second):
        software.import_key(key.public_key().der()).verify(signature, b"m", mechanism)


def test_a_batch_of_more_than_one_block(device, expected):
    messages = [number.to_bytes(4) for number in range(_layout.THREADS + 2)]
    with cf.open("cuda:batch_size=1000") as engine:
        assert engine.import_key(rsa_key(1024)).sign_many(messages, V15) == expected(messages)


def test_all_else_is_unsupported_and_a_metaslot_fills_it_in(engine, software, expected):
    for spec in (cf.RSA(1024), cf.RSA(2560), cf.RSA(8192), cf.EC("P-256"), cf.AES(128)):
        assert not engine.supports(spec)
    with cf.Metaslot([engine, software]) as both:
        key, messages = both.import_key(rsa_key(1024)), [b"a", b"b", b"c"]
        assert key.sign_many(messages, V15) == expected(messages)
        assert key.decrypt(key.public_key().encrypt(b"secret")) == b"secret"
        both.generate_key(cf.EC("P-256")).sign(b"m")
        rows = {(row["operation"], row["algorithm"]): row for row in both.stats()}
    assert (rows["sign", "rsa2048"]["engine"], rows["sign", "rsa2048"]["count"]) == ("cuda", 3)
    for served in (("decrypt", "rsa2048"), ("sign", "ecdsap256")):
        assert rows[served]["engine"] == "software"
        assert "only signs and verifies" in rows[served]["fallback_reason"]


def test_fastest_sends_small_jobs_to_the_cpu(device, software):
    served = Counter()
    with cf.Metaslot(["cuda:gather_ms=50", software], policy="fastest") as both:
        key = both.import_key(rsa_key(1024))
        for _ in range(40):
            key.sign(b"m")
            key.sign_many([b"m"] * 2)
        for row in both.stats():
            served[row["engine"]] += row["count"]
    assert 0 < served["cuda"] < served["software"] / 3
