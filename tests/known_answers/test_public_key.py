"""NIST's and the RFCs' answers. Each test says how many cases it must meet on each engine."""

from collections import Counter
from functools import cache

import gmpy2
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa, x25519
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature

import cryptoframe as cf
from cryptoframe_engines._common import host_keys
from support.programs import openssl
from support.vectors import (
    CURRENT_NSS,
    hash_name,
    lines,
    nist,
    numbers,
    octets,
    on,
    rsa_labs,
    verdict,
)

TOKENS = ["softhsm", "nss", "remote"]
NIST_CURVES = {"P-256": ec.SECP256R1(), "P-384": ec.SECP384R1(), "P-521": ec.SECP521R1()}


@cache
def rsa_key(n, e, d):
    p, q = rsa.rsa_recover_prime_factors(gmpy2.mpz(n), e, d)  # Python's own pow is slow
    return host_keys.rsa_private_key(int(p), int(q), d, e)


def labs_key(record):
    return rsa_key(*numbers(record, "Modulus", "Public exponent", "Exponent"))


def size_limit(engine):
    return 2048 if engine.name == "mau" else 4096


@on("software", "mau", *TOKENS)
def test_rsa_v15_signatures_are_nists(engine):
    met = 0
    for record in nist("asymmetric/RSA/FIPS_186-2/SigGen15_186-2.txt", {"S"}):
        if int(record["mod"]) <= size_limit(engine):
            key = engine.import_key(rsa_key(*numbers(record, "n", "e", "d")))
            message, signature = octets(record, "Msg", "S")
            assert key.sign(message, cf.PKCS1v15(hash_name(record["SHAAlg"]))) == signature
            met += 1
    assert met >= 150


@on("software", "mau", *TOKENS)
@pytest.mark.parametrize(
    "file",
    ["FIPS_186-2/SigVer15_186-3.rsp", "FIPS_186-2/SigVerPSS_186-3.rsp", "SigVer15EMTest.txt"],
)
def test_rsa_verdicts_are_nists(engine, file):
    met = Counter()
    for record in nist(f"asymmetric/RSA/{file}", {"Result"}):
        if int(record["mod"]) > size_limit(engine):
            continue
        hash, (message, signature) = hash_name(record["SHAAlg"]), octets(record, "Msg", "S")
        salt = 0 if record["SaltVal"] == "00" else len(record["SaltVal"]) // 2
        mechanism = cf.PSS(hash, salt) if "PSS" in file else cf.PKCS1v15(hash)
        public = engine.import_key(rsa.RSAPublicNumbers(*numbers(record, "e", "n")).public_key())
        assert verdict(public, signature, message, mechanism) == record["Result"][0], record
        met[record["Result"][0]] += 1
    assert met["P"] >= (0 if "EMTest" in file else 15)  # that one has malformed encodings only
    assert met["F"] >= 75


@on("software", "mau", "softhsm")
@pytest.mark.parametrize(
    ("file", "mechanism"),
    [
        ("pkcs-1v2-1d2-vec/pss-vect.txt", cf.PSS("sha1")),
        ("pkcs1v15sign-vectors.txt", cf.PKCS1v15("sha1")),
    ],
)
def test_rsa_signatures_under_moduli_of_odd_lengths(engine, software, file, mechanism):
    sizes = set()
    for record in rsa_labs(f"asymmetric/RSA/{file}", "Signature"):
        key = engine.import_key(labs_key(record))
        message, signature = octets(record, "Message to be signed", "Signature")
        key.public_key().verify(signature, message, mechanism)
        other = software.import_key(key.public_key().der())
        other.verify(key.sign(message, mechanism), message, mechanism)
        sizes.add(key.spec.bits)
    assert sizes >= set(range(1024, 1032))


@pytest.mark.parametrize(
    ("engine", "file", "mechanism"),
    [
        *(
            (engine, file, mechanism)
            for engine in ("software", "mau", "softhsm")
            for file, mechanism in (
                ("pkcs-1v2-1d2-vec/oaep-vect.txt", cf.OAEP("sha1")),
                ("pkcs1v15crypt-vectors.txt", cf.PKCS1v15()),
            )
        ),
        *(
            (engine, f"oaep-custom/oaep-{hash}-{hash}.txt", cf.OAEP(hash))
            for engine in ("software", "mau", "nss")
            for hash in ("sha224", "sha256", "sha384", "sha512")
        ),
    ],
    indirect=["engine"],
)
def test_rsa_decryption(engine, file, mechanism):
    met = 0
    for record in rsa_labs(f"asymmetric/RSA/{file}", "Encryption"):
        if labs_key(record).key_size <= size_limit(engine):
            message, ciphertext = octets(record, "Message", "Encryption")
            assert engine.import_key(labs_key(record)).decrypt(ciphertext, mechanism) == message
            met += 1
    assert met >= 6


@on("software", "mau", *TOKENS)
def test_dsa_verdicts_are_nists(engine):
    met = Counter()
    for record in nist("asymmetric/DSA/FIPS_186-3/SigVer.rsp", {"Result"}):
        p, q, g, y, r, s = numbers(record, *"PQGYRS")
        if engine.name == "mau" and p.bit_length() > 1024:
            continue
        public = engine.import_key(host_keys.dsa_public_key(p, q, g, y))
        mechanism, [message] = cf.DSS(hash_name(record["heading"])), octets(record, "Msg")
        expected = record["Result"][0]
        assert verdict(public, encode_dss_signature(r, s), message, mechanism) == expected, record
        met[expected] += 1
    assert min(met["P"], met["F"]) >= 30


@on("software", *TOKENS)
def test_ecdsa_verdicts_are_nists(engine):
    met = Counter()
    for record in nist("asymmetric/ECDSA/FIPS_186-3/SigVer.rsp", {"Result"}):
        if curve := NIST_CURVES.get(record["heading"].partition(",")[0]):
            x, y, r, s = numbers(record, "Qx", "Qy", "R", "S")
            public = engine.import_key(ec.EllipticCurvePublicNumbers(x, y, curve).public_key())
            mechanism, [message] = cf.ECDSA(hash_name(record["heading"])), octets(record, "Msg")
            expected = record["Result"][0]
            assert verdict(public, encode_dss_signature(r, s), message, mechanism) == expected
            met[expected] += 1
    assert met == {"P": 45, "F": 180}


@on("software", "softhsm", CURRENT_NSS)
def test_ed25519_signatures_are_the_rfcs(engine):
    cases = list(lines("asymmetric/Ed25519/sign.input"))[::8]
    for case in cases:
        secret, public, message, signed = map(bytes.fromhex, case.split(":")[:4])
        key = engine.import_key(ed25519.Ed25519PrivateKey.from_private_bytes(secret[:32]))
        assert key.public_key().der().endswith(public)
        assert key.sign(message) == signed[:64]
        assert verdict(key.public_key(), signed[:64], message, None) == "P"
        assert verdict(key.public_key(), signed[:64], message + b"!", None) == "F"
    assert len(cases) == 128


@on("software", "softhsm")
def test_ed448_signatures_are_the_rfcs(engine):
    met = 0
    for record in nist("asymmetric/Ed448/rfc8032.txt", {"SIGNATURE"}):
        if record["COUNT"] == "2":  # it has a context, which EdDSA() does not take
            continue
        secret, public, message, signature = octets(
            record, "SECRET", "PUBLIC", "MESSAGE", "SIGNATURE"
        )
        key = engine.import_key(ed448.Ed448PrivateKey.from_private_bytes(secret))
        assert key.public_key().der().endswith(public)
        assert key.sign(message) == signature
        assert verdict(key.public_key(), signature, message, None) == "P"
        assert verdict(key.public_key(), signature, message + b"!", None) == "F"
        met += 1
    assert met == 8


@on("software", "softhsm")
def test_secp256k1_signatures_from_another_implementation(engine, software):
    """NIST has no answers for this curve, so these are the ones that pyca made."""
    records = list(nist("asymmetric/ECDSA/SECP256K1/SigGen.txt", {"S"}))[::25]
    for record in records:
        d, x, y, r, s = numbers(record, "d", "Qx", "Qy", "R", "S")
        mechanism, [message] = cf.ECDSA(hash_name(record["heading"])), octets(record, "Msg")
        key = engine.import_key(ec.derive_private_key(d, ec.SECP256K1()))
        assert verdict(key.public_key(), encode_dss_signature(r, s), message, mechanism) == "P"
        assert verdict(key.public_key(), encode_dss_signature(s, r), message, mechanism) == "F"
        theirs = software.import_key(
            ec.EllipticCurvePublicNumbers(x, y, ec.SECP256K1()).public_key()
        )
        theirs.verify(key.sign(message, mechanism), message, mechanism)
    assert len(records) >= 40


@on("software", "softhsm")
def test_x25519_secrets_are_the_rfcs(engine):
    records = list(nist("asymmetric/X25519/rfc7748.txt", {"OUTPUT_U"}))
    for record in records:
        scalar, peer, secret = octets(record, "INPUT_SCALAR", "INPUT_U", "OUTPUT_U")
        key = engine.import_key(x25519.X25519PrivateKey.from_private_bytes(scalar))
        assert key.exchange(x25519.X25519PublicKey.from_public_bytes(peer)) == secret
    assert len(records) == 3


@on("software", "softhsm", "nss")
def test_ecdh_secrets_are_nists(engine):
    curves, met = {"EC": ec.SECP256R1(), "ED": ec.SECP384R1(), "EE": ec.SECP521R1()}, Counter()
    file = "asymmetric/ECDH/KASValidityTest_ECCStaticUnified_NOKC_ZZOnly_init.fax"
    for record in nist(file, {"Result"}):
        agrees, wrong_secret = record["Result"][0] == "P", "Z changed" in record["Result"]
        if (curve := curves.get(record["heading"][:2])) and (agrees or wrong_secret):
            d, x, y, z = numbers(record, "dsIUT", "QsCAVSx", "QsCAVSy", "Z")
            key = engine.import_key(ec.derive_private_key(d, curve))
            secret = key.exchange(ec.EllipticCurvePublicNumbers(x, y, curve).public_key())
            assert (int.from_bytes(secret) == z) == agrees
            met[agrees] += 1
    assert met[True] >= 40
    assert met[False] >= 3


@pytest.mark.parametrize("group", ["ffdhe2048", "ffdhe3072", "ffdhe4096"])
def test_dh_groups_are_openssls(group):
    pem = openssl("genpkey", "-genparam", "-algorithm", "DH", "-pkeyopt", f"group:{group}")
    assert f"{cf.DH(group).prime:X}".encode() in openssl("asn1parse", input=pem)


@on("software", "softhsm", "nss")
def test_a_dh_secret_keeps_its_leading_zeros(engine):
    p, x = cf.DH("ffdhe2048").prime, 3**140
    y = next(y for y in (pow(2, k, p) for k in range(3000, 9000)) if pow(y, x, p) >> 2040 == 0)
    key = engine.import_key(host_keys.dh_private_key(p, 2, x))
    assert key.exchange(host_keys.dh_public_key(p, 2, y)) == pow(y, x, p).to_bytes(256)
    for degenerate in (1, p - 1):
        with pytest.raises(cf.InvalidInput, match="out of range"):
            key.exchange(host_keys.dh_public_key(p, 2, degenerate))
