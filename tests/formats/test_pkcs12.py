"""PKCS#12 files under each cipher, MAC and kind of password that `openssl` writes."""

import pytest
from asn1crypto import pem

import cryptoframe as cf
from cryptoframe._formats import keys
from support.certificates import LOOSE, certificate, new_key
from support.programs import openssl

KEY = new_key()
LEAF = certificate(KEY)


def exported(folder, options, password, leaf=LEAF, program=openssl):
    (file := folder / "both.pem").write_bytes(keys.dump(KEY, None) + pem.armor("CERTIFICATE", leaf))
    return program(
        "pkcs12", "-export", "-in", file, "-passout", f"pass:{password}", *options.split()
    )


def assert_whole(content, password, leaf=LEAF):
    key, chain = keys.load_with_certificates(content, password.encode() or None)
    assert (key.public_key(), [each.der for each in chain]) == (KEY.public_key(), [leaf])


@pytest.mark.parametrize("password", ["", "pässword 🔑 " * 5])
@pytest.mark.parametrize(
    "options",
    [
        "-macalg sha512",
        "-nomac -certpbe aes-128-cbc",
        "-keypbe NONE -certpbe NONE -nomaciter",
        "-keypbe camellia-256-cbc -certpbe camellia-256-cbc",
        "-legacy",
        "-legacy -descert",
        "-legacy -nomac -certpbe PBE-SHA1-RC2-40",
        "-legacy -keypbe PBE-SHA1-RC2-40 -certpbe PBE-SHA1-RC4-128 -macalg md5",
        "-legacy -keypbe PBE-SHA1-2DES -certpbe PBE-MD5-DES",
    ],
)
def test_each_cipher_gives_the_key_and_its_certificate(tmp_path, options, password):
    assert_whole(content := exported(tmp_path, options, password), password)
    if password:
        with pytest.raises(cf.AuthenticationFailed, match="wrong password"):
            keys.load(content, b"other")


def test_a_changed_certificate_fails_the_mac(tmp_path):
    content = exported(tmp_path, "-certpbe NONE", "pw")
    with pytest.raises(cf.AuthenticationFailed, match="damaged"):
        keys.load(content.replace(b"localhost", b"focalhost"), b"pw")


@pytest.mark.conda
def test_a_mac_under_pbmac1(tmp_path, openssl4):
    content = exported(tmp_path, "-pbmac1_pbkdf2 -certpbe NONE", "pw", program=openssl4)
    assert_whole(content, "pw")
    with pytest.raises(cf.AuthenticationFailed):
        keys.load(content.replace(b"localhost", b"focalhost"), b"pw")


def test_a_loose_certificate_is_kept_unless_only_pyca_can_decrypt_it(tmp_path):
    leaf = certificate(KEY, **LOOSE["signature algorithm"])
    for options in ("", "-legacy -descert"):
        assert_whole(exported(tmp_path, options, "pw", leaf), "pw", leaf)
    under_rc2 = exported(tmp_path, "-legacy", "pw", leaf)
    assert keys.load(under_rc2, b"pw").public_key() == KEY.public_key()
    with pytest.raises(cf.InvalidInput, match=r"signature algorithm.*again under AES"):
        keys.load_with_certificates(under_rc2, b"pw")
