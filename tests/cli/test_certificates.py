"""`certificate`, `list certificates`, and the chain of a PKCS#12 file."""

from argparse import ArgumentTypeError
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from cryptoframe.provider import Certificate
from cryptoframe_cli._certificates import names
from support import certificates as pki
from support.programs import openssl


def make_ca(cryptoframe, kind="p256", *flags):
    cryptoframe("generate", kind, "--label", "ca", "--usage", "sign")
    cryptoframe("certificate", "self-sign", "--label", "ca", "--ca", "-o", "ca.pem", *flags)


def openssl_request(*flags, subject="/O=Acme/CN=leaf"):
    key = "-newkey", "ec", "-pkeyopt", "group:P-256", "-nodes", "-keyout", "leaf.key"
    openssl("req", "-new", *key, "-subj", subject, "-out", "leaf.csr", *flags)


def read(name):
    return x509.load_pem_x509_certificates(Path(name).read_bytes())


ISSUE = "certificate", "issue", "leaf.csr", "--label", "ca"


@pytest.mark.parametrize(
    ("kind", "flags", "algorithm"),
    [
        ("rsa2048", [], b"sha256WithRSAEncryption"),
        ("rsa2048", ["--padding", "pss", "--hash", "sha384"], b"rsassaPss"),
        ("P-521", [], b"ecdsa-with-SHA512"),
        ("ED448", [], b"ED448"),
    ],
)
def test_openssl_accepts_what_each_kind_of_ca_signs(cryptoframe, kind, flags, algorithm):
    make_ca(cryptoframe, kind, *flags)
    openssl_request(
        "-addext", "subjectAltName=DNS:a.example", "-addext", "basicConstraints=CA:true"
    )
    [facts] = cryptoframe(*ISSUE, *flags, "-o", "leaf.pem", "--json")["certificates"]
    assert (facts["subject"], facts["ca"]) == ("CN=leaf,O=Acme", False)
    checks = "-x509_strict", "-check_ss_sig", "-purpose", "sslserver", "-verify_hostname"
    openssl("verify", *checks, "a.example", "-CAfile", "ca.pem", "leaf.pem")
    assert algorithm in openssl("x509", "-in", "leaf.pem", "-text")
    request = cryptoframe("certificate", "request", "--label", "ca", *flags).out.encode()
    assert x509.load_pem_x509_csr(request).is_signature_valid


@pytest.mark.conda
def test_an_ml_dsa_ca_on_a_token(cryptoframe, current_nss, openssl4, monkeypatch):
    monkeypatch.setenv("CRYPTOFRAME_ENGINE", current_nss)
    make_ca(cryptoframe, "ML-DSA-87")
    new = "req", "-new", "-newkey", "ml-dsa-44", "-nodes", "-keyout", "leaf.key", "-subj", "/CN=a"
    openssl4(*new, "-out", "leaf.csr")
    cryptoframe(*ISSUE, "-o", "leaf.pem")
    openssl4("verify", "-x509_strict", "-check_ss_sig", "-CAfile", "ca.pem", "leaf.pem")


def test_an_intermediate_issues_a_whole_chain_within_its_own_lifetime(anywhere):
    make_ca(anywhere, "p256", "--days", "30")
    anywhere("generate", "p256", "--label", "sub", "--usage", "sign")
    anywhere("certificate", "request", "--label", "sub", "-o", "leaf.csr")
    anywhere(*ISSUE, "--ca", "--path-length", "0", "-o", "sub.pem")
    store = "certificate", "import", "--label", "sub"
    assert "another key" in anywhere(*store, "ca.pem", status=1).err
    anywhere(*store, "sub.pem", "ca.pem")
    openssl_request()
    issue = *ISSUE[:-1], "sub", "-o", "leaf.pem"
    assert "path length" in anywhere(*issue, "--ca", status=1).err
    anywhere(*issue, "--san", "b.example", "--purpose", "client")
    verify = "verify", "-CAfile", "ca.pem", "-untrusted", "leaf.pem", "-purpose", "sslclient"
    openssl(*verify, "-verify_hostname", "b.example", "leaf.pem")
    assert read("leaf.pem")[0].not_valid_after_utc == read("ca.pem")[0].not_valid_after_utc

    assert "--replace" in anywhere("certificate", "self-sign", "--label", "sub", status=1).err
    listed = anywhere("list", "certificates", "--json")["certificates"]
    assert [(row["label"], row["subject"]) for row in listed] == [
        ("ca", "CN=ca"),
        ("sub", "CN=sub"),
        ("sub", "CN=ca"),
    ]
    anywhere("certificate", "delete", "--label", "sub", "--yes")
    assert "no certificate" in anywhere("certificate", "export", "--label", "sub", status=1).err
    assert anywhere("certificate", "export", "--label", "ca").out == Path("ca.pem").read_text()


def test_a_pkcs12_file_keeps_its_certificates(anywhere, monkeypatch):
    make_ca(anywhere)
    openssl_request()
    anywhere(*ISSUE, "-o", "leaf.pem")
    files = "-inkey", "leaf.key", "-in", "leaf.pem", "-certfile", "ca.pem", "-out", "leaf.p12"
    openssl("pkcs12", "-export", *files, "-passout", "pass:secret")
    monkeypatch.setenv("CRYPTOFRAME_PASSWORD", "secret")
    assert "with 2 certificates" in anywhere("import", "leaf.p12", "--label", "leaf").out
    anywhere("certificate", "export", "--label", "leaf", "-o", "out.pem")
    assert read("out.pem") == read("leaf.pem") + read("ca.pem")
    assert "not a CA's" in anywhere(*ISSUE[:-1], "leaf", status=1).err


def test_requests_as_people_save_them_and_ones_that_must_be_refused(cryptoframe):
    make_ca(cryptoframe)
    openssl_request()
    text, der = Path("leaf.csr").read_text(), openssl("req", "-in", "leaf.csr", "-outform", "der")
    windows = "Hello,\n" + text.replace(" CERT", " NEW CERT")
    for content in (der + b"\n", windows.replace("\n", "\r\n").encode("utf-16")):
        Path("leaf.csr").write_bytes(content)
        assert cryptoframe(*ISSUE, "--json")["certificates"][0]["subject"] == "CN=leaf,O=Acme"
    weak = "req", "-new", "-newkey", "rsa:1024", "-nodes", "-keyout", "k", "-subj", "/CN=a"
    for content, message in (
        (der.replace(b"Acme", b"Evil"), "not signed by its own key"),
        (der[:-9], "damaged"),
        (b"", "not a certificate request"),
        (Path("ca.pem").read_bytes(), "one certificate request, not 0"),
        (openssl(*weak), "--allow-weak"),
    ):
        Path("leaf.csr").write_bytes(content)
        assert message in cryptoframe(*ISSUE, status=1).err


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("www.example.com", "CN=www.example.com"),
        ("Acme, Inc.", r"CN=Acme\, Inc."),
        ("cn = a b, O=Zoë, c=DE", "CN=a b,O=Zoë,C=DE"),
        (r"CN=a,O=Acme\, Inc.", r"CN=a,O=Acme\, Inc."),
        (
            r"/C=DE/O=Acme, Inc./CN=a\/b/emailAddress=a@b",
            r"emailAddress=a@b,CN=a/b,O=Acme\, Inc.,C=DE",
        ),
    ],
)
def test_subjects(typed, meant):
    assert names.subject_text(names.parse_subject(typed)) == meant


def test_alternative_names():
    typed = "*.a.example, 192.0.2.1,2001:db8::1,a@b.example,spiffe://a/b,DNS:c,ip:::1,URI:urn:x"
    assert " ".join(map(names.alternative_name_text, names.parse_alternative_names(typed))) == (
        "DNS:*.a.example IP:192.0.2.1 IP:2001:db8::1 email:a@b.example URI:spiffe://a/b DNS:c"
        " IP:::1 URI:urn:x"
    )
    for wrong in ("", "a b", "192.0.2.999", "bücher.example", "a.example:443", "IP:a.example"):
        with pytest.raises(ArgumentTypeError):
            names.parse_alternative_names(wrong)
    for wrong in ("", "CN=a,O=Acme, Inc.", "C=Germany", "XX=a"):
        with pytest.raises(ArgumentTypeError):
            names.parse_subject(wrong)


def test_an_import_that_stopped_before_its_certificates_is_finished_by_the_next(anywhere):
    for name in "key", "other":
        curve = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"
        openssl("req", "-x509", "-nodes", *curve, "-subj", "/CN=a", "-keyout", name, "-out", "crt")
        Path(name).write_text(Path(name).read_text() + Path("crt").read_text())
    anywhere("import", "key", "--label", "k", "--no-certificates")
    assert "already" in anywhere("import", "other", "--label", "k", status=1).err
    assert "already" in anywhere("import", "key", "--label", "k", "--wrappable", status=1).err
    assert "with 1 certificate" in anywhere("import", "key", "--label", "k").out
    assert "already" in anywhere("import", "key", "--label", "k", status=1).err


@pytest.mark.parametrize("loose", pki.LOOSE.values(), ids=pki.LOOSE)
def test_loose_encodings_are_stored_and_issued_from_byte_for_byte(anywhere, loose):
    key, leaf_key = pki.new_key(), pki.new_key()
    extensions = [pki.IS_CA, *loose.get("extensions", ())]
    ca = Certificate(pki.certificate(key, **{"subject": "ca", **loose, "extensions": extensions}))
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    Path("ca.key").write_bytes(private + ca.pem())
    anywhere("import", "ca.key", "--label", "ca")
    anywhere("certificate", "export", "--label", "ca", "-o", "ca.pem")
    assert Path("ca.pem").read_bytes() == ca.pem()
    assert anywhere("list", "certificates", "--json")["certificates"][0]["ca"]

    Path("leaf.csr").write_bytes(request := pki.request(leaf_key, **loose))
    anywhere(*ISSUE, "--ca", "-o", "leaf.pem")
    leaf = Certificate(openssl("x509", "-in", "leaf.pem", "-outform", "der"))
    assert (leaf.issuer, leaf.subject in request) == (ca.subject, True)
    anywhere(*ISSUE, "--subject", "other", "-o", "other.pem")
    openssl("verify", "-CAfile", "ca.pem", "other.pem")
