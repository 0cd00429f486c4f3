"""Certificate chains, alone and beside a key."""

import textwrap

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

import cryptoframe as cf
from cryptoframe._formats.certificates import load_certificates
from cryptoframe._formats.keys import load, load_with_certificates
from support.programs import openssl

ORDER = ["leaf", "issuer", "root"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, issued_by = tmp_path_factory.mktemp("chain"), []
    for name in reversed(ORDER):
        key, certificate = folder / f"{name}.key", folder / name
        new = "-newkey", "ed25519", "-nodes", "-keyout", key, "-subj", f"/CN={name}"
        openssl("req", "-x509", *new, *issued_by, "-out", certificate)
        issued_by = ["-CA", certificate, "-CAkey", key]
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    (shuffled := folder / "all").write_bytes(files["root"] + files["leaf"] + files["issuer"])
    bundle = "pkcs12", "-export", "-in", shuffled, "-inkey", key, "-passout", "pass:pw"
    return files | {
        "shuffled": shuffled.read_bytes(),
        "p12": openssl(*bundle),
        "legacy p12": openssl(*bundle, "-legacy"),
        "p7b": openssl("crl2pkcs7", "-nocrl", "-certfile", shuffled),
        "p7b der": openssl("crl2pkcs7", "-nocrl", "-certfile", shuffled, "-outform", "DER"),
    }


def names(chain):
    return [each.as_cryptography().subject.rfc4514_string().removeprefix("CN=") for each in chain]


def test_a_keys_chain_comes_in_issuing_order(files):
    pem = files["shuffled"] + files["leaf.key"] + files["root"]
    for content in (pem, files["p12"], files["legacy p12"]):
        key, chain = load_with_certificates(content, b"pw")
        assert (names(chain), key.public_key()) == (ORDER, chain[0].public_key())
    assert load_with_certificates(files["leaf.key"], None)[1] == []
    assert names(
        load_with_certificates(files["root"] + files["leaf.key"] + files["leaf"], None)[1]
    ) == [
        "leaf",
        "root",
    ]


def test_certificates_of_other_keys_are_left_out_with_a_warning(files, caplog):
    assert load_with_certificates(files["leaf.key"] + files["root"], None)[1] == []
    assert "none of them is for its key" in caplog.text


def test_a_damaged_certificate_matters_only_if_it_is_wanted(files):
    content = files["leaf.key"] + files["leaf"][:100] + files["leaf"][165:]
    assert load(content, None).public_key() == load(files["leaf"], None)
    with pytest.raises(cf.InvalidInput, match="CERTIFICATE is damaged"):
        load_with_certificates(content, None)


def test_a_chain_keeps_the_order_given(files):
    objects, text = x509.load_pem_x509_certificates(files["shuffled"]), files["shuffled"].decode()
    ders = [each.public_bytes(Encoding.DER) for each in objects]
    for chain in (
        objects,
        (objects[0], bytearray(ders[1]), files["issuer"] + files["leaf.key"]),
        b"".join(ders) + b"\r\n",
        text.replace("\n", "\r\n").encode("utf-16"),
        f"subject=x\n{textwrap.indent(text, '  ')}bye".encode("utf-8-sig"),
    ):
        assert [each.der for each in load_certificates(chain)] == ders
    assert (load_certificates([]), load_certificates(objects[0])[0].der) == ([], ders[0])


@pytest.mark.parametrize("name", ["p12", "p7b", "p7b der"])
def test_bundles_without_an_order_get_the_issuing_order(files, name):
    assert names(load_certificates(files[name], b"pw")) == ORDER


def test_what_is_no_chain_says_why(files):
    for chain, message in (
        (b"", "no certificate"),
        (b"chain.pem", "not a certificate"),
        (files["leaf.key"], "only PRIVATE KEY"),
        (files["leaf"][:-30], "cut short"),
        ([files["leaf"]] * 1001, "limit is 1,000"),
        ([files["leaf"] + bytes(600_000)] * 2, "limit is 1,048,576"),
    ):
        with pytest.raises(cf.InvalidInput, match=message):
            load_certificates(chain)
    with pytest.raises(TypeError, match="encode it first"):
        load_certificates(files["leaf"].decode())
