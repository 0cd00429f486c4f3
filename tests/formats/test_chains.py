"""Certificates as other tools write them, and choosing among them."""

from datetime import UTC, datetime
from itertools import permutations

import pytest
from asn1crypto import core, pem
from asn1crypto.parser import emit
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

import cryptoframe as cf
from cryptoframe._formats.certificates import load_certificates, load_request
from cryptoframe._formats.chains import CertificateIndex
from cryptoframe._formats.signed import Certificate
from support.certificates import (
    LOOSE,
    certificate,
    common_name,
    new_key,
    octets,
    request,
    sequence,
)
from support.programs import openssl

KEY, CA = new_key(), new_key()


def issued(*arguments, **options):
    return Certificate(certificate(*arguments, **options))


@pytest.mark.parametrize("field", LOOSE)
def test_a_loose_certificate_keeps_its_bytes(field, tmp_path):
    der = certificate(KEY, by=(CA, "CA"), **LOOSE[field])
    (file := tmp_path / "leaf").write_bytes(pem.armor("CERTIFICATE", der))
    bundle = openssl("crl2pkcs7", "-nocrl", "-certfile", file)
    for content in (der, der + bytes(9), der + b"\xff" * 9, file.read_bytes(), bundle):
        [read] = load_certificates(content)
        assert (read.der, read.pem()) == (der, file.read_bytes())
    assert read.public_key() == KEY.public_key()
    assert read.is_signed_by(CA.public_key())
    assert not read.is_signed_by(KEY.public_key())
    assert "CN=local" in read.readable().subject.rfc4514_string()
    with pytest.raises(cf.InvalidInput, match=f"the certificate's {field}"):
        read.as_cryptography()


@pytest.mark.parametrize("field", LOOSE)
def test_a_loose_request_is_verified_and_read(field):
    der = request(KEY, **LOOSE[field])
    read = load_request(pem.armor("NEW CERTIFICATE REQUEST", der))
    assert (read.is_signed_by(read.public_key()), read.signature_hash) == (True, "sha256")
    assert "CN=local" in read.readable().subject.rfc4514_string()
    names = [list(each.value) for each in read.readable().extensions]
    assert names == ([[x509.DNSName("localhost")]] if field == "extensions" else [])
    assert not load_request(der.replace(b"local", b"focal")).is_signed_by(KEY.public_key())


def test_a_request_and_a_certificate_are_not_taken_for_each_other():
    with pytest.raises(cf.InvalidInput, match="not a certificate request"):
        load_request(certificate(KEY))
    with pytest.raises(cf.InvalidInput, match="not a certificate"):
        load_certificates(request(KEY))


def test_a_revocation_list_is_not_taken_for_a_certificate():
    now, name = datetime.now(UTC), x509.Name.from_rfc4514_string("CN=CA")
    builder = x509.CertificateRevocationListBuilder(name, now, now)
    builder = builder.add_extension(x509.CRLNumber(1), critical=False)
    with pytest.raises(cf.InvalidInput, match="not a certificate"):
        load_certificates(builder.sign(CA, hashes.SHA256()).public_bytes(Encoding.DER))


def test_a_keys_certificate_is_the_valid_one_and_else_the_newest():
    expired, valid, future = (issued(KEY, days=days) for days in [(-9, -2), (-3, 3), (2, 9)])
    for order in permutations([expired, valid, future, issued(CA)]):
        index = CertificateIndex(order)
        assert index.for_key(KEY.public_key()) == [valid, future, expired]
    assert index.for_key(new_key().public_key()) == []


def test_issuers_are_followed_by_their_signatures():
    old, root_key = new_key(), new_key()
    root, by_root = issued(root_key, "root"), (root_key, "root")
    issuer, namesake = issued(CA, "CA", by=by_root), issued(old, "CA", by=by_root)
    expired = issued(CA, "CA", by=by_root, days=(-9, -2))
    leaf = issued(KEY, by=(CA, common_name("ca", core.PrintableString)))
    for order in permutations([issuer, namesake, expired, root]):
        assert CertificateIndex(order).chain_from(leaf) == [leaf, issuer, root]
    assert CertificateIndex([namesake, root]).chain_from(leaf) == [leaf]


def test_cas_that_certify_each_other_end_the_chain():
    first, second = issued(KEY, "a", by=(CA, "b")), issued(CA, "b", by=(KEY, "a"))
    assert CertificateIndex([first, second]).chain_from(first) == [first, second]


@pytest.mark.parametrize(
    "options",
    [
        "-newkey rsa:1024 -sha1",
        "-newkey rsa:1024 -sha384 -sigopt rsa_padding_mode:pss -sigopt rsa_mgf1_md:sha256",
        "-newkey ed448",
    ],
)
def test_signatures_of_each_kind_are_verified(options, tmp_path):
    new = "req", "-x509", "-nodes", "-subj", "/CN=a", "-keyout", tmp_path / "key"
    first, second = (load_certificates(openssl(*new, *options.split()))[0] for _ in range(2))
    assert (first.is_signed_by(first.public), first.is_signed_by(second.public)) == (True, False)


def test_many_cas_of_one_name_cost_one_verification_for_each_certificate(monkeypatch):
    chains = []
    for number in range(20):
        ca, identifier = new_key(), bytes([number])
        own = sequence("2.5.29.14", octets(octets(identifier)))
        authority = sequence("2.5.29.35", octets(sequence(emit(2, 0, 0, identifier))))
        leaf = issued(new_key(), by=(ca, "CA"), extensions=[authority])
        chains.append([leaf, issued(ca, "CA", extensions=[own])])
    verified, verify = [], Certificate.is_signed_by
    monkeypatch.setattr(Certificate, "is_signed_by", lambda *a: verified.append(a) or verify(*a))
    index = CertificateIndex(each for chain in chains for each in chain)
    assert [index.chain_from(leaf) for leaf, _ in chains] == chains
    assert len(verified) == 40
