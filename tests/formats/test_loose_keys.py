"""Key files that OpenSSL reads and pyca alone does not, and true reasons for the unusable ones."""

import base64

import pytest
from asn1crypto import core, parser, pem

import cryptoframe as cf
from cryptoframe._formats import der, keys
from support.programs import openssl
from support.samples import rsa_key

P256 = bytes.fromhex("06082a8648ce3d030107")
RSA_PEM = keys.dump(rsa_key(), None)


def tlv(tag, *parts):
    return parser.emit(tag >> 6, tag >> 5 & 1, tag & 31, b"".join(parts))


def assert_read_as_openssl_does(content, password=None, program=openssl):
    given = ["-passin", f"pass:{password}"] if password is not None else []
    expected = program("pkey", *given, "-pubout", "-outform", "DER", input=content)
    key = cf.open("software", allow_weak=True).import_key(content, password=password)
    assert key.public_key().der() == expected


@pytest.mark.parametrize(("scalar", "size"), [(2**255 + 5, 33), (2**240 + 5, 31)])
def test_an_ec_scalar_with_a_sign_byte_or_without_its_zeros(scalar, size):
    sec1 = tlv(0x30, b"\2\1\1", tlv(4, scalar.to_bytes(size)), tlv(0xA0, P256))
    algorithm = tlv(0x30, core.ObjectIdentifier("1.2.840.10045.2.1").dump(), P256)
    assert_read_as_openssl_does(pem.armor("EC PRIVATE KEY", sec1))
    assert_read_as_openssl_does(
        pem.armor("PRIVATE KEY", tlv(0x30, b"\2\1\0", algorithm, tlv(4, sec1)))
    )
    # PuTTY encrypts such a key in OpenSSL's traditional way.
    derive = "enc", "-des-ede3-cbc", "-md", "md5", "-S", (iv := "0011223344556677"), "-k", "pw"
    key = openssl(*derive, "-P").split(b"key=")[1].split()[0].decode()
    encrypted = openssl("enc", "-des-ede3-cbc", "-K", key, "-iv", iv, input=sec1)
    headers = {"Proc-Type": "4,ENCRYPTED", "DEK-Info": f"DES-EDE3-CBC,{iv}"}
    assert_read_as_openssl_does(pem.armor("EC PRIVATE KEY", encrypted, headers), "pw")


@pytest.mark.parametrize(
    "label", ["RSA PRIVATE KEY", "EC PRIVATE KEY", "PRIVATE KEY", "PUBLIC KEY"]
)
def test_the_content_decides_and_not_the_label(label):
    private = [RSA_PEM, openssl("rsa", "-traditional", input=RSA_PEM)]
    private += [openssl("pkcs8", "-topk8", "-passout", "pass:pw", input=RSA_PEM)]
    public = [openssl("rsa", form, input=RSA_PEM) for form in ("-pubout", "-RSAPublicKey_out")]
    for content in private + public:
        key = keys.load(pem.armor(label, pem.unarmor(content)[2]), b"pw")
        assert (key.public_key() if content in private else key) == rsa_key().public_key()


@pytest.mark.parametrize("password", ["", None])
def test_the_empty_password(password):
    for command in (("pkcs8", "-topk8"), ("pkcs8", "-topk8", "-scrypt")):
        content = openssl(*command, "-passout", "pass:", input=RSA_PEM)
        key = cf.open().import_key(content, password=password)
        assert key.public_key().as_cryptography() == rsa_key().public_key()


@pytest.mark.parametrize(
    "scheme",
    [
        "-v2 des3 -v2prf hmacWithSHA1",
        "-v2 aes192 -v2prf hmacWithSHA512",
        "-scrypt",
        "-v1 PBE-SHA1-3DES",
    ],
)
def test_each_scheme_of_encryption(scheme):
    content = openssl("pkcs8", "-topk8", *scheme.split(), "-passout", "pass:é", input=RSA_PEM)
    assert_read_as_openssl_does(content, "é")
    with pytest.raises(cf.AuthenticationFailed, match="wrong password"):
        keys.load(content, b"other")
    with pytest.raises(cf.AuthenticationFailed) as failure:
        keys.load(content, None)
    assert failure.value.needs == "password"


def test_ber_and_integers_without_their_sign_byte():
    fields = der.fields(pem.unarmor(openssl("rsa", "-traditional", input=RSA_PEM))[2])
    unsigned = [tlv(2, der.contents(each).lstrip(b"\0") or b"\0") for each in fields]
    for loose in (tlv(0x30, *unsigned), b"\x30\x80" + b"".join(fields) + b"\0\0"):
        assert_read_as_openssl_does(pem.armor("RSA PRIVATE KEY", loose))


def test_pkcs8_that_carries_its_public_key():
    key = keys.load(content := openssl("genpkey", "-algorithm", "ed25519"), None)
    _, algorithm, value = der.fields(pem.unarmor(content)[2])
    public = tlv(0x81, b"\0", key.public_key().public_bytes_raw())
    loaded = keys.load(tlv(0x30, b"\2\1\1", algorithm, value, public), None)
    assert loaded.private_bytes_raw() == key.private_bytes_raw()


def test_an_ssh_dss_line(software):
    key = software.generate_key(cf.DSA(1024)).public_key()
    numbers = key.as_cryptography().public_numbers()
    group = numbers.parameter_numbers
    strings = [
        b"ssh-dss",
        *(core.Integer(n).contents for n in (group.p, group.q, group.g, numbers.y)),
    ]
    blob = b"".join(len(each).to_bytes(4) + each for each in strings)
    assert software.import_key(b"ssh-dss %s me\n" % base64.b64encode(blob)).der() == key.der()


@pytest.mark.conda
@pytest.mark.parametrize("algorithm", ["ML-DSA-65", "ML-KEM-768"])
def test_openssls_post_quantum_keys(openssl4, algorithm):
    def generate(form):
        forms = f"{algorithm[:6].lower()}.output_formats={form}"
        return openssl4("genpkey", "-algorithm", algorithm, "-provparam", forms)

    for form in ("seed-priv", "seed-only", "bare-seed"):
        assert_read_as_openssl_does(generate(form), program=openssl4)
    both = openssl4("genpkey", "-algorithm", algorithm)
    bundle = openssl4("pkcs12", "-export", "-nocerts", "-passout", "pass:pw", input=both)
    assert keys.load(bundle, b"pw").public_key() == keys.load(both, None).public_key()
    with pytest.raises(cf.AuthenticationFailed):
        keys.load(bundle[:-20] + bytes([bundle[-20] ^ 1]) + bundle[-19:], b"pw")  # its MAC's salt
    with pytest.raises(cf.Unsupported, match="only the expanded key"):
        keys.load(generate("priv-only"), None)
    seed = keys.load(both, None).private_bytes_raw()
    with pytest.raises(cf.InvalidInput, match="seed does not give"):
        keys.load(pem.unarmor(both)[2].replace(seed, bytes(len(seed))), None)


def test_what_cannot_be_used_gets_its_true_reason():
    three_primes = openssl("genrsa", "-primes", "3", "2048")
    fields = der.fields(pem.unarmor(openssl("rsa", "-traditional", input=RSA_PEM))[2])
    for content, error, message in (
        (three_primes, cf.Unsupported, "more than two primes"),
        (keys_under_password(three_primes), cf.Unsupported, "more than two primes"),
        (bundled(three_primes), cf.Unsupported, "more than two primes"),
        (tlv(0x30, *fields[:8], b"\2\1\1"), cf.InvalidInput, "numbers do not fit"),
        (tlv(0x30, b"\2\1\1", tlv(4, bytes(32))), cf.InvalidInput, "does not name its curve"),
        (b"PuTTY-User-Key-File-3: ssh-ed25519\n", cf.Unsupported, "PuTTY's own format"),
    ):
        with pytest.raises(error, match=message):
            keys.load(content, b"pw")


def keys_under_password(content):
    return openssl("pkcs8", "-topk8", "-passout", "pass:pw", input=content)


def bundled(content):
    return openssl("pkcs12", "-export", "-nocerts", "-passout", "pass:pw", input=content)
