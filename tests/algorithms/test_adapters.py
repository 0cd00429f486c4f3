"""`as_cryptography`, with pyca's builders and PyJWT, checked by openssl and by pyca itself."""

import copy
from datetime import UTC, datetime, timedelta

import jwt
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import Prehashed

import cryptoframe as cf
from cryptoframe._algorithms.pyca_adapter import Adapter
from support.programs import openssl, run
from support.samples import rsa_key, served

SHA256, SHA1 = hashes.SHA256(), hashes.SHA1()
PEM = serialization.Encoding.PEM
NAME = x509.Name.from_rfc4514_string("CN=test")


@pytest.fixture(params=["software", "token"])
def engine(request):
    return request.getfixturevalue(request.param)


def key_on(engine, spec):
    return engine.import_key(rsa_key()) if spec == cf.RSA(2048) else engine.generate_key(spec)


@pytest.mark.parametrize(
    ("spec", "hash", "scheme"),
    [
        (cf.RSA(2048), SHA256, None),
        (cf.RSA(2048), SHA256, padding.PSS(padding.MGF1(SHA256), padding.PSS.MAX_LENGTH)),
        (cf.RSA(2048), SHA256, padding.PSS(padding.MGF1(SHA256), padding.PSS.DIGEST_LENGTH)),
        (cf.EC("P-521"), hashes.SHA384(), None),
        (cf.Ed25519(), None, None),
    ],
)
def test_certificates_requests_and_revocation_lists(engine, spec, hash, scheme, tmp_path):
    key, now = key_on(engine, spec).as_cryptography(), datetime.now(UTC)
    period = now - timedelta(days=1), now + timedelta(days=1)
    builders = {
        "root": x509.CertificateBuilder(NAME, NAME, key.public_key(), 1, *period),
        "csr": x509.CertificateSigningRequestBuilder(NAME),
        "crl": x509.CertificateRevocationListBuilder(NAME, *period),
    }
    for name, builder in builders.items():
        (tmp_path / name).write_bytes(builder.sign(key, hash, rsa_padding=scheme).public_bytes(PEM))
    checks = "-check_ss_sig", "-crl_check", "-CAfile", "root", "-CRLfile", "crl"
    assert openssl("verify", *checks, "root", cwd=tmp_path) == b"root: OK\n"
    checked = run("openssl", "req", "-verify", "-noout", "-in", tmp_path / "csr")
    assert "verify OK" in checked.stdout + checked.stderr
    assert served(engine) == {(engine.name, None): 3}


@pytest.mark.parametrize("salt", [padding.PSS.DIGEST_LENGTH, padding.PSS.MAX_LENGTH])
def test_a_copied_pss_padding_signs_as_the_original_does(software, salt):
    scheme = padding.PSS(padding.MGF1(SHA256), salt)
    key = software.import_key(rsa_key()).as_cryptography()
    signature = key.sign(b"m", copy.deepcopy(scheme), SHA256)
    length = 32 if salt is padding.PSS.DIGEST_LENGTH else 256 - 32 - 2
    rsa_key().public_key().verify(signature, b"m", padding.PSS(scheme.mgf, length), SHA256)


def test_pyjwt(engine):
    for spec, algorithms in (
        (cf.RSA(2048), ["RS256", "PS384"]),
        (cf.EC("P-256"), ["ES256"]),
        (cf.EC("P-521"), ["ES512"]),
        (cf.Ed25519(), ["EdDSA"]),
    ):
        key = key_on(engine, spec)
        for algorithm in algorithms:
            token = jwt.encode({"sub": "x"}, key.as_cryptography(), algorithm)
            assert jwt.decode(token, key.public_key().pem(), [algorithm]) == {"sub": "x"}
        with pytest.raises(cf.PermissionDenied):
            jwt.get_algorithm_by_name(algorithm).to_jwk(key.as_cryptography())


def test_digests_decryption_and_exchange(engine):
    key, v15 = engine.import_key(rsa_key()).as_cryptography(), padding.PKCS1v15()
    prehashed = bytes(32), v15, Prehashed(SHA256)
    assert key.sign(*prehashed) == rsa_key().sign(*prehashed)
    oaep = padding.OAEP(padding.MGF1(SHA1), SHA1, None)
    assert key.decrypt(rsa_key().public_key().encrypt(b"m", oaep), oaep) == b"m"
    with pytest.raises(ValueError, match="decryption failed"):
        key.decrypt(bytes(256), oaep)
    ours = engine.generate_key(cf.EC("P-384")).as_cryptography()
    peer = ec.generate_private_key(ours.curve)
    shared = peer.exchange(ec.ECDH(), ours.public_key())
    assert ours.exchange(ec.ECDH(), peer.public_key()) == shared


def test_nothing_is_exported_or_done_otherwise_than_asked(software):
    key = software.import_key(rsa_key(), extractable=True).as_cryptography()
    assert copy.deepcopy(key) is key
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    for leak in (lambda: key.private_bytes(PEM, *plain), lambda: software.import_key(key)):
        with pytest.raises(cf.PermissionDenied):
            leak()
    deterministic = ec.ECDSA(SHA256, deterministic_signing=True)
    for call in (
        lambda: key.sign(b"m", padding.PSS(padding.MGF1(SHA1), 20), SHA256),
        lambda: key.sign(b"m", padding.PKCS1v15(), hashes.SHA3_256()),
        lambda: software.generate_key(cf.EC("P-256")).as_cryptography().sign(b"m", deterministic),
        lambda: software.generate_key(cf.DH("ffdhe2048")).as_cryptography(),
    ):
        with pytest.raises(cf.Unsupported):
            call()


def test_a_method_that_pyca_adds_breaks_nothing_else(software):
    class Incomplete(Adapter, rsa.RSAPrivateKey):
        pass

    key = Incomplete(software.import_key(rsa_key()))
    assert key.public_key() == rsa_key().public_key()
    with pytest.raises(cf.Unsupported):
        key.decrypt()
