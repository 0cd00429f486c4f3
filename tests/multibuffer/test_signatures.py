"""The contract, NIST's and the RFC's answers, and agreement with the software engine."""

import hashlib
import random
from collections import Counter

import gmpy2
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.asymmetric.utils import (
    decode_dss_signature,
    encode_dss_signature,
)

import cryptoframe as cf
from cryptoframe.testing import EngineContract
from cryptoframe_engines._common import host_keys, rsa_padding
from cryptoframe_engines.multibuffer import MultibufferProvider, _ec
from support.crypto_mb import CURVES, ED25519_ORDER, RSA, SPECS, key, verdicts
from support.rsa_keys import from_primes, nist_key, rsa_key
from support.vectors import hash_name, lines, nist, numbers, octets

V15 = cf.PKCS1v15()
HASHES = "sha224", "sha256", "sha384", "sha512"
NIST_CURVES = {spec.curve: host_keys.CURVES[spec.curve] for spec in CURVES}


class TestMultibuffer(EngineContract):
    required = (
        *(
            (spec, scheme(hash), operation)
            for specs, scheme in ((RSA, cf.PSS), (RSA, cf.PKCS1v15), (CURVES, cf.ECDSA))
            for spec in specs
            for hash in HASHES
            for operation in ("sign", "sign_digest", "verify", "verify_digest")
        ),
        (cf.Ed25519(), cf.EdDSA()),
        *((spec, None, operation) for spec in SPECS for operation in ("generate", "import")),
    )

    @pytest.fixture
    def engine_spec(self, library):
        return "multibuffer"


@pytest.fixture
def by_library_alone(monkeypatch):
    """Makes the library's refusals final, so that pyca cannot hide a wrong one."""
    monkeypatch.setattr(MultibufferProvider, "uses_pyca", True)


def test_rsa_signatures_are_nists(engine, scale):
    met = Counter()
    for record in [*nist("asymmetric/RSA/FIPS_186-2/SigGen15_186-2.txt", {"S"})][:: scale(5, 1)]:
        if cf.RSA(int(record["mod"])) in RSA:
            private = engine.import_key(nist_key(*numbers(record, "n", "e", "d")))
            message, signature = octets(record, "Msg", "S")
            assert private.sign(message, cf.PKCS1v15(hash_name(record["SHAAlg"]))) == signature
            met[record["mod"]] += 1
    assert list(met.values()) == [scale(10, 50)] * 3


def test_nists_pss_signatures_verify(engine, scale):
    met = Counter()
    for record in [*nist("asymmetric/RSA/FIPS_186-2/SigGenPSS_186-2.txt", {"S"})][:: scale(5, 1)]:
        if cf.RSA(int(record["mod"])) in RSA:
            public = engine.import_key(
                rsa.RSAPublicNumbers(*numbers(record, "e", "n")).public_key()
            )
            message, signature, salt = octets(record, "Msg", "S", "SaltVal")
            mechanism = cf.PSS(hash_name(record["SHAAlg"]), len(salt))
            pairs = [(signature, message), (signature, message + b"!")]
            assert verdicts(public, pairs, mechanism) == [True, False]
            met[record["mod"]] += 1
    assert list(met.values()) == [scale(10, 50)] * 3


def test_ecdsa_signatures_are_nists(engine, monkeypatch):
    met = 0
    for record in nist("asymmetric/ECDSA/FIPS_186-3/SigGen.txt", {"S"}):
        if curve := NIST_CURVES.get(record["heading"].partition(",")[0]):
            d, k, r, s = numbers(record, "d", "k", "R", "S")
            monkeypatch.setattr(
                _ec, "draw_nonces", lambda _, __, size, k=k: bytearray(k.to_bytes(size, "little"))
            )
            private = engine.import_key(ec.derive_private_key(d, curve))
            signature = private.sign(*octets(record, "Msg"), cf.ECDSA(hash_name(record["heading"])))
            assert decode_dss_signature(signature) == (r, s)
            met += 1
    assert met == 225


def test_ecdsa_verdicts_are_nists(engine, by_library_alone):
    met = Counter()
    for record in nist("asymmetric/ECDSA/FIPS_186-3/SigVer.rsp", {"Result"}):
        if curve := NIST_CURVES.get(record["heading"].partition(",")[0]):
            x, y, r, s = numbers(record, "Qx", "Qy", "R", "S")
            public = engine.import_key(ec.EllipticCurvePublicNumbers(x, y, curve).public_key())
            pair = encode_dss_signature(r, s), *octets(record, "Msg")
            [valid] = verdicts(public, [pair], cf.ECDSA(hash_name(record["heading"])))
            assert valid == (record["Result"][0] == "P")
            met[valid] += 1
    assert met == {True: 45, False: 180}


def test_ed25519_signatures_are_the_rfcs(engine, by_library_alone):
    cases = [*lines("asymmetric/Ed25519/sign.input")][::8]
    for case in cases:
        secret, _, message, signed = map(bytes.fromhex, case.split(":")[:4])
        private = engine.import_key(ed25519.Ed25519PrivateKey.from_private_bytes(secret[:32]))
        assert private.sign(message) == signed[:64]
        pairs = [(signed[:64], message), (signed[:64], message + b"!")]
        assert verdicts(private.public_key(), pairs) == [True, False]
    assert len(cases) == 128


@pytest.mark.parametrize(
    ("spec", "mechanism"), [*((spec, None) for spec in SPECS), (RSA[0], V15)], ids=str
)
def test_batches_of_every_shape_agree_with_software(
    engine, software, by_library_alone, spec, mechanism
):
    ours, theirs, chance = (
        engine.import_key(key(spec)),
        software.import_key(key(spec)),
        random.Random(1),
    )
    for count in (0, 1, 7, 8, 9, 17, *([] if spec in RSA else [300])):
        messages = [chance.randbytes(chance.choice([0, 1, 32, 111, 300])) for _ in range(count)]
        pairs = list(zip(ours.sign_many(messages, mechanism), messages, strict=True))
        assert all(verdicts(theirs.public_key(), pairs, mechanism))
        valid = [chance.random() < 0.7 for _ in pairs]
        mixed = [(s, m if ok else m + b"!") for (s, m), ok in zip(pairs, valid, strict=True)]
        assert verdicts(ours.public_key(), mixed, mechanism) == valid


@pytest.mark.parametrize(("spec", "mechanism"), [(RSA[0], V15), (cf.Ed25519(), None)], ids=str)
def test_deterministic_signatures_equal_pycas(engine, software, spec, mechanism, scale):
    messages = [number.to_bytes(4) for number in range(scale(140, 100_000))]
    ours, theirs = (each.import_key(key(spec)) for each in (engine, software))
    assert ours.sign_many(messages, mechanism) == theirs.sign_many(messages, mechanism)


def test_the_primes_may_come_in_either_order(engine, software):
    p, q = key(RSA[0]).private_numbers().p, key(RSA[0]).private_numbers().q
    messages = [bytes([number]) for number in range(16)]
    expected = software.import_key(key(RSA[0])).sign_many(messages, V15)
    for private in (from_primes(p, q), from_primes(q, p)):
        assert engine.import_key(private).sign_many(messages, V15) == expected


@pytest.fixture
def agreed(engine, software):
    """Returns the verdicts on some pairs, after checking that they equal software's."""

    def judge(public, pairs, mechanism=None):
        ours, theirs = (
            verdicts(e.import_key(public), pairs, mechanism) for e in (engine, software)
        )
        assert ours == theirs
        return ours

    return judge


def test_an_rsa_signature_plus_the_modulus_is_invalid(engine, agreed):
    private, messages = key(RSA[0]), [bytes([number]) for number in range(64)]
    n = private.public_key().public_numbers().n
    pairs = zip(engine.import_key(private).sign_many(messages, V15), messages, strict=True)
    good, message = next((s, m) for s, m in pairs if int.from_bytes(s) + n < 1 << 2048)
    wrong = (int.from_bytes(good) + n).to_bytes(256), b"", good[1:], b"\0" + good, bytes(256)
    pairs = [(each, message) for each in (good, *wrong)]
    assert agreed(private.public_key(), pairs, V15) == [True, *[False] * len(wrong)]


@pytest.mark.parametrize("hash", ["sha1", *HASHES])
def test_a_pss_block_with_a_wrong_bit_or_salt_length_is_invalid(agreed, hash):
    private, mechanism = key(RSA[0]), cf.PSS(hash, 20)
    d, n = private.private_numbers().d, private.public_key().public_numbers().n
    digest = hashlib.new(hash, b"m").digest()
    good, *salted = (
        int.from_bytes(rsa_padding.encode_signature(digest, cf.PSS(hash, length), 2048))
        for length in (20, 0, 19, 21)
    )
    blocks = good, *salted, *(good ^ 1 << bit for bit in (*range(0, 2048, 61), 2046, 2047))
    pairs = [(gmpy2.powmod(block, d, n).to_bytes(256), b"m") for block in blocks]
    assert agreed(private.public_key(), pairs, mechanism) == [True, *[False] * (len(blocks) - 1)]


@pytest.mark.parametrize("spec", CURVES, ids=str)
def test_ecdsa_signatures_out_of_range_or_not_in_der_are_invalid(engine, agreed, spec):
    good, n = engine.import_key(key(spec)).sign(b"m"), key(spec).curve.group_order
    r, s = decode_dss_signature(good)
    halves = (r + n, s), (r, s + n), (0, s), (r, 0), (n, s), (r, n), (r, s << 600), (s, r)
    wrong = [encode_dss_signature(*each) for each in halves]
    wrong += [b"", good[:-1], good + b"\0", b"\x30\x06\x02\x01\xff\x02\x01\x01"]
    wrong += [b"\x30\x82\0" + good[1 + (good[1] > 127) :]]
    pairs = [(each, b"m") for each in (good, encode_dss_signature(r, n - s), *wrong)]
    assert agreed(key(spec).public_key(), pairs) == [True, True, *[False] * len(wrong)]


@pytest.mark.parametrize("spec", CURVES, ids=str)
@pytest.mark.parametrize(("hash", "size"), [("sha256", 32), ("sha384", 48), ("sha512", 64)])
def test_digests_of_zero_and_of_the_order_or_more(engine, software, spec, hash, size):
    keys, mechanism = [each.import_key(key(spec)) for each in (engine, software)], cf.ECDSA(hash)
    order = key(spec).curve.group_order.to_bytes((spec.bits + 7) // 8)
    for digest in (bytes(size), b"\xff" * size, order.ljust(size, b"\1")[:size]):
        for signer, verifier in (keys, keys[::-1]):
            signature = signer.sign_digest(digest, mechanism)
            verifier.public_key().verify_digest(signature, digest, mechanism)
        with pytest.raises(cf.InvalidSignature):
            keys[0].public_key().verify_digest(encode_dss_signature(1, 1), digest, mechanism)


@pytest.mark.parametrize("spec", CURVES, ids=str)
def test_a_verification_that_adds_a_point_to_itself_or_its_negative(engine, spec):
    """With d = ±e/r, the two products that a verifier adds are equal or opposite."""
    curve, digest, mechanism = key(spec).curve, bytes(31) + b"\7", cf.ECDSA("sha256")
    n, k = curve.group_order, 12345
    r = ec.derive_private_key(k, curve).public_key().public_numbers().x % n
    d, signature = 7 * pow(r, -1, n) % n, encode_dss_signature(r, 14 * pow(k, -1, n) % n)
    equal, opposite = (engine.import_key(ec.derive_private_key(x, curve)) for x in (d, n - d))
    equal.public_key().verify_digest(signature, digest, mechanism)
    with pytest.raises(cf.InvalidSignature):
        opposite.public_key().verify_digest(signature, digest, mechanism)


def test_an_ed25519_signature_with_s_plus_the_order_is_invalid(agreed):
    private = key(cf.Ed25519())
    good = private.sign(b"m")
    sums = (int.from_bytes(good[32:], "little") + times * ED25519_ORDER for times in (1, 2, 14))
    wrong = [good[:32] + each.to_bytes(32, "little") for each in sums]
    wrong += [b"", good[:-1], good + b"\0", bytes(64), b"\xff" * 64]
    pairs = [(each, b"m") for each in (good, *wrong)]
    assert agreed(private.public_key(), pairs) == [True, *[False] * len(wrong)]


def test_ed25519_points_of_small_order_or_unreduced_get_softwares_verdicts(agreed):
    p = 2**255 - 19
    order_8 = 0x05FC536D880238B13933C6D305ACDFD5F098EFF289F4C345B027B2C28F95E826
    ys = 0, 1, 2, p - 1, p, p + 1, order_8, p - order_8  # 2 is on no point
    points = [(y | sign << 255).to_bytes(32, "little") for y in ys for sign in (0, 1)]
    pairs = [(r + bytes(32), bytes([message])) for r in points for message in range(2)]
    found = Counter()
    for point in points:
        found.update(agreed(ed25519.Ed25519PublicKey.from_public_bytes(point), pairs))
    assert min(found[True], found[False]) > 10


def point_with_x_of_zero():
    return ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), b"\2" + bytes(32))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: rsa_key(1025, 1023), "two primes of the same length"),
        (lambda: rsa_key(1023, 1025), "two primes of the same length"),
        (lambda: rsa_key(1024, e=3), "exponent 65537"),
        (lambda: rsa_key(1024, e=3).public_key(), "exponent 65537"),
        (lambda: rsa_key(1024, 1023), "only signs and verifies"),
        (point_with_x_of_zero, "x coordinate is 0"),
    ],
)
def test_a_key_that_the_library_would_get_wrong_is_unsupported(engine, make, reason):
    with pytest.raises(cf.Unsupported, match=reason):
        engine.import_key(make())
