"""Small files that ask for absurd work. Without its limit, each would run into the timeout."""

import pytest
from asn1crypto import core, pem
from asn1crypto.keys import EncryptedPrivateKeyInfo, RSAPrivateKey
from asn1crypto.parser import emit
from asn1crypto.pkcs12 import Pfx
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519
from hypothesis import given, settings
from hypothesis import strategies as st

import cryptoframe as cf
from cryptoframe._formats import der, keys, limits, pkcs12_kdf
from cryptoframe.provider import PasswordKey
from support.certificates import octets, sequence
from support.programs import openssl

KEY = ed25519.Ed25519PrivateKey.from_private_bytes(bytes(32))
PEM = keys.dump(KEY, None)
PASSWORD_KEY = PasswordKey(b"pw", rounds=1)
PLAIN_KEY, SHROUDED_KEY, SAFE_CONTENTS = (f"1.2.840.113549.1.12.10.1.{n}" for n in (1, 2, 6))


def tagged(oid, value):
    return sequence(oid, emit(2, 1, 0, value))


def pfx(part):
    return sequence(3, tagged("1.2.840.113549.1.7.1", octets(sequence(part))))


def encrypted_part(scheme, ciphertext):
    content = sequence("1.2.840.113549.1.7.1", scheme, emit(2, 0, 0, ciphertext))
    return tagged("1.2.840.113549.1.7.6", sequence(0, content))


def pkcs12(*bags, encrypted=False):
    if encrypted:
        scheme, data = der.fields(PASSWORD_KEY.encrypt(sequence(*bags)))
        return pfx(encrypted_part(scheme, der.contents(data)))
    return pfx(tagged("1.2.840.113549.1.7.1", octets(sequence(*bags))))


def with_iterations(count):
    info = EncryptedPrivateKeyInfo.load(PASSWORD_KEY.encrypt(pem.unarmor(PEM)[2]))
    kdf = info["encryption_algorithm"]["parameters"]["key_derivation_func"]
    kdf["parameters"]["iteration_count"] = count
    return info.dump(force=True)


def scrypt(n, r, p):
    kdf = sequence("1.3.6.1.4.1.11591.4.11", sequence(octets(b"salt"), n, r, p))
    cipher = sequence("2.16.840.1.101.3.4.1.42", octets(bytes(16)))
    return sequence(sequence("1.2.840.113549.1.5.13", sequence(kdf, cipher)), octets(bytes(32)))


def rsa(p, q):
    names = "modulus", "prime1", "prime2", "public_exponent", "private_exponent"
    numbers = dict(zip(names, (p * q, p, q, 3, 1), strict=True))
    rest = {"version": 0, "exponent1": 1, "exponent2": 1, "coefficient": 1}
    pkcs1 = RSAPrivateKey(numbers | rest).dump()
    return sequence(0, sequence("1.2.840.113549.1.1.1", b"\5\0"), octets(pkcs1))


def slow_mac():
    pfx = Pfx.load(openssl("pkcs12", "-export", "-nocerts", "-passout", "pass:pw", input=PEM))
    pfx["mac_data"]["iterations"] = 2**31 - 1
    return pfx.dump()


def slow_openssh():
    form = serialization.PrivateFormat.OpenSSH
    encryption = form.encryption_builder().kdf_rounds(1).build(b"pw")
    blob = pem.unarmor(KEY.private_bytes(serialization.Encoding.PEM, form, encryption))[2]
    at = blob.index(b"bcrypt") + 30
    return pem.armor("OPENSSH PRIVATE KEY", blob[:at] + b"\x7f\xff\xff\xff" + blob[at + 4 :])


def nested(depth):
    return tagged(SAFE_CONTENTS, sequence(nested(depth - 1)) if depth else sequence())


PRIME = 2**19937 - 1
LARGE_RSA, SLOW_KEY = rsa(PRIME, 2**9689 - 1), tagged(SHROUDED_KEY, with_iterations(2**31 - 1))
OLD_SCHEME = sequence("1.2.840.113549.1.12.1.3", sequence(octets(b"salt"), 2**31 - 1))
DH = sequence("1.2.840.113549.1.3.1", sequence(2**9941 - 1, 2))
DSA = sequence("1.2.840.10040.4.1", sequence(2**44497 - 1, 2**127 - 1, 2))
CASES = {
    "PBKDF2": (lambda: with_iterations(2**31 - 1), "iterations.*limit is 10,000,000"),
    "PBKDF2 past 64 bits": (lambda: with_iterations(2**20000), "iterations"),
    "old scheme": (lambda: sequence(OLD_SCHEME, octets(bytes(8))), "iterations"),
    "scrypt memory": (lambda: scrypt(2**30, 8, 1), "scrypt cost"),
    "scrypt time": (lambda: scrypt(2**14, 8, 2**20), "scrypt cost"),
    "unknown KDF": (
        lambda: scrypt(2, 1, 1).replace(b"\x04\x0b", b"\x04\x0c", 1),
        "not one that can",
    ),
    "bcrypt": (slow_openssh, "rounds of bcrypt"),
    "PKCS#12 MAC": (slow_mac, "iterations"),
    "PKCS#12 key": (lambda: pkcs12(SLOW_KEY), "iterations"),
    "PKCS#12 hidden key": (lambda: pkcs12(SLOW_KEY, encrypted=True), "iterations"),
    "PKCS#12 sum": (
        lambda: pkcs12(*[tagged(SHROUDED_KEY, with_iterations(9_000_000))] * 900),
        "iterations",
    ),
    "PKCS#12 nesting": (lambda: pkcs12(nested(9)), "levels of nesting"),
    "PKCS#12 items": (lambda: pkcs12(*[nested(0)] * 2000), "keys and certificates"),
    "RSA": (lambda: LARGE_RSA, "512 to 16384 bits"),
    "RSA encrypted": (lambda: PASSWORD_KEY.encrypt(LARGE_RSA), "512 to 16384 bits"),
    "RSA in PKCS#12": (
        lambda: pkcs12(tagged(SHROUDED_KEY, PASSWORD_KEY.encrypt(LARGE_RSA))),
        "512 to 16384 bits",
    ),
    "RSA prime": (lambda: rsa(2**11213 - 1, 2**127 - 1), "bits in a prime"),
    "RSA bytes": (lambda: rsa(2**86243 - 1, PRIME), "bytes in one key"),
    "DSA": (lambda: sequence(0, DSA, octets(core.Integer(PRIME).dump())), "DSA takes"),
    "DH": (lambda: sequence(0, DH, octets(b"\2\1\5")), "DH group"),
    "DH public": (lambda: sequence(DH, emit(0, 0, 3, b"\0\2\1\5")), "DH group"),
    "PEM blocks": (lambda: PEM * 5000, "PEM blocks"),
    "ASN.1 nesting": (lambda: b"\x30\x80" * 200_000, "levels of nesting"),
    "ASN.1 elements": (lambda: pkcs12(sequence() * 400_000), "limit of 50,000"),
    "ASN.1 identifier": (lambda: pkcs12(sequence(emit(0, 0, 6, b"\xff" * 900_000))), "damaged"),
    "ASN.1 tag": (lambda: sequence(b"\x1f" + b"\xff" * 900_000), "not a private key"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_file_past_a_limit_is_refused(case):
    content, message = CASES[case]
    with pytest.raises((cf.InvalidInput, cf.Unsupported), match=message):
        keys.load(content(), b"pw")


@pytest.mark.parametrize(
    ("number", "cipher", "size", "message"),
    [(3, "-des-ede3-cbc", 24, "iterations"), (6, "-rc2-40-cbc", 5, "no key or certificate")],
)
def test_a_slow_key_that_a_legacy_part_hides_is_never_decrypted(number, cipher, size, message):
    def derived(purpose, size):
        return pkcs12_kdf.derive("sha1", b"\0p\0w\0\0", b"salt", 1, purpose, size).hex()

    secrets = "-K", derived(pkcs12_kdf.KEY, size), "-iv", derived(pkcs12_kdf.IV, 8)
    providers = "-provider", "legacy", "-provider", "default"
    hidden = openssl("enc", cipher, *secrets, *providers, input=sequence(SLOW_KEY))
    scheme = sequence(f"1.2.840.113549.1.12.1.{number}", sequence(octets(b"salt"), 1))
    with pytest.raises(cf.InvalidInput, match=message):
        keys.load(pfx(encrypted_part(scheme, hidden)), b"pw")


def test_a_pkcs12_file_with_two_keys_is_refused():
    plain, shrouded = (
        tagged(PLAIN_KEY, pem.unarmor(PEM)[2]),
        tagged(SHROUDED_KEY, with_iterations(1)),
    )
    assert keys.load(pkcs12(plain), None).private_bytes_raw() == bytes(32)
    for encrypted in (False, True):
        with pytest.raises(cf.InvalidInput, match="has 2 private keys"):
            keys.load(pkcs12(plain, shrouded, encrypted=encrypted), b"pw")


def test_a_panic_in_pyca_does_not_escape():
    with pytest.raises(cf.InvalidInput), limits.parsing(cf.InvalidInput("damaged")):
        raise type("PanicException", (BaseException,), {})
    with pytest.raises(KeyboardInterrupt), limits.parsing(cf.InvalidInput("damaged")):
        raise KeyboardInterrupt


@pytest.fixture(scope="module")
def samples():
    ec_key = openssl("ecparam", "-genkey", "-noout", "-name", "prime256v1", "-outform", "DER")
    encrypted = PASSWORD_KEY.encrypt(pem.unarmor(PEM)[2])
    bundle = pkcs12(tagged(SHROUDED_KEY, encrypted))
    return [ec_key, pem.unarmor(PEM)[2], encrypted, bundle, scrypt(2, 1, 1)]


@settings(max_examples=500)
@given(st.integers(0, 4), st.integers(0, 300), st.integers(1, 255))
def test_a_changed_byte_gives_a_key_or_one_of_the_librarys_errors(samples, which, at, change):
    content = bytearray(samples[which])
    content[at % len(content)] ^= change
    try:
        key, _ = keys.load_with_certificates(content, b"pw")
    except (cf.InvalidInput, cf.Unsupported, cf.AuthenticationFailed):
        return
    assert type(key).__name__.endswith("Key")
