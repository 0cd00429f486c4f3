"""PKCS#12 files under each scheme that OpenSSL writes."""

import pytest
from cryptography import x509

import cryptoframe as cf
from cryptoframe._formats import keys
from support.programs import openssl


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    file = tmp_path_factory.mktemp("pkcs12") / "identity.pem"
    new_key = "-newkey", "ed25519", "-nodes", "-keyout", "-"
    file.write_bytes(openssl("req", "-x509", *new_key, "-subj", "/CN=test"))
    return file


@pytest.mark.parametrize("password", ["", "pässword \N{KEY} that fills more than one block"])
@pytest.mark.parametrize(
    "options",
    [
        "",
        "-legacy",
        "-legacy -descert -nomaciter",
        "-legacy -nomac",
        "-legacy -keypbe PBE-SHA1-2DES -certpbe PBE-SHA1-RC2-128",
        "-legacy -keypbe des-cbc -certpbe aria-128-cbc",
        "-macalg sha512 -keypbe camellia-256-cbc",
        "-macalg sha512-256 -keypbe NONE -certpbe NONE",
    ],
)
def test_the_key_and_its_certificate_are_read(identity, options, password):
    export = "pkcs12", "-export", "-in", identity, "-passout", f"pass:{password}"
    content = openssl(*export, *options.split())
    key, chain = keys.load_with_chain(content, password.encode() or None)
    assert chain == [x509.load_pem_x509_certificate(identity.read_bytes())]
    assert key.public_key() == chain[0].public_key()
    for wrong in (None, b"wrong", b"\xff") if password else ():
        with pytest.raises(cf.AuthenticationFailed):
            keys.load(content, wrong)


def test_an_altered_certificate_fails_the_mac(identity):
    content = openssl(
        "pkcs12", "-export", "-in", identity, "-passout", "pass:pw", "-certpbe", "NONE"
    )
    with pytest.raises(cf.AuthenticationFailed):
        keys.load(content.replace(b"test", b"best"), b"pw")
